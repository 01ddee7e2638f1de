"""A view's response as a tool's result, or as an error that a model can act on."""

import re
from contextlib import suppress
from urllib.parse import parse_qsl, unquote, urlsplit

import msgspec

from mcp_asgi.expose.inputs import Inputs
from mcp_asgi.expose.subrequest import SubRequest
from mcp_asgi.handlers.call import Call
from mcp_asgi.handlers.caller import is_logged_in, readable
from mcp_asgi.handlers.failures import AlreadyReported
from mcp_asgi.handlers.output import as_object, structured
from mcp_asgi.handlers.repair import InvalidArguments
from mcp_asgi.protocol import jsonrpc
from mcp_asgi.protocol.content import Audio, Content, Contents, EmbeddedResource, Image, Text, block
from mcp_asgi.protocol.errors import McpError, Refusal, ToolError
from mcp_asgi.protocol.jsonrpc import Json

_LOGIN = re.compile(r"\b(log|sign)[-_]?(in|on)\b", re.IGNORECASE)
_TEXT = re.compile(r"text/|application/(x-)?(nd)?json|.*(xml|yaml|javascript|\+json)$")
_CHARSET = re.compile(r"charset=\"?([\w-]+)")
# Other redirects ask for the request to be sent again, so it has not been acted on.
_AFTER_A_FORM = (301, 302, 303)


class ViewFailed(AlreadyReported):
    """It goes to the log, and the client gets a reference to that."""


class Results:
    def __init__(self, inputs: Inputs, output: Json | None, success_redirect: bool) -> None:
        self._inputs = inputs
        self._success_redirect = success_redirect
        self._wrap = None if output is None else output.get("type") != "object"
        self.schema = None if output is None else as_object(output)

    def render(self, sub: SubRequest) -> Json:
        """Errors are raised, so that the host sees a view that has failed."""
        response, call = sub.response, sub.call
        kind = response.headers.get("content-type", "").lower()
        self._require_success(sub, kind)
        body = b"" if response.status >= 300 else bytes(response.body)
        media_type = kind.partition(";")[0].strip()
        if media_type.endswith(("/json", "+json")):
            with suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError):
                return structured(msgspec.json.format(body, indent=-1), self._wrap)
        if self.schema is not None:
            raise ViewFailed(f"{sub.path!r} did not answer in JSON. Pass output_schema=None.")
        content = _content(body, media_type, kind, call) if body else Text("Done.")
        return {"content": jsonrpc.raw([block(content, call.version)])}

    def is_success(self, sub: SubRequest) -> bool:
        try:
            self._require_success(sub, sub.response.headers.get("content-type", "").lower())
        except (McpError, ViewFailed):
            return False
        return True

    def _require_success(self, sub: SubRequest, kind: str) -> None:
        status, error = sub.response.status, sub.response.error
        if error is not None and (status < 500 or isinstance(error, ToolError)):
            raise error  # The host's page for it may be a debugging one.
        if error is not None or status == 500:
            raise ViewFailed(f"{sub.method} {sub.path!r}: {status}") from error
        if status >= 400 or (status >= 300 and _asks_for_login(sub)):
            raise self._failure(sub)
        expects_redirect = self._success_redirect and sub.method != "GET"
        if status >= 300 and not (expects_redirect and status in _AFTER_A_FORM):
            raise sub.unusable("The view redirected, and tools do not follow.")
        if status < 300 and expects_redirect and kind.startswith("text/html"):
            raise ToolError("The view did not accept these values, and showed its page again.")
        if "x-sendfile" in sub.response.headers or "x-accel-redirect" in sub.response.headers:
            raise sub.unusable(
                "The view leaves its file to the web server, where no tool can get it."
            )

    def _failure(self, sub: SubRequest) -> McpError:
        response, caller = sub.response, sub.call.caller
        status, detail = response.status, response.message or bytes(response.body)
        if status == 422 and (invalid := self._invalid(bytes(response.body))):
            return invalid
        headers = {
            name: response.headers[name.lower()]
            for name in ("WWW-Authenticate", "Retry-After")
            if name.lower() in response.headers
        }
        # A challenge would send a client that has logged in round in circles.
        is_known = caller.passed_guard or is_logged_in(response.user) or is_logged_in(caller.user)
        if status in (401, 403) and is_known:
            return Refusal(403, readable(detail) or "Permission denied.")
        error = caller.http_error(status, detail, headers)
        if (wait := headers.get("Retry-After", "")).isdecimal():
            error.message += f" (Retry after {wait[:9]} seconds.)"
        return error

    def _invalid(self, body: bytes) -> InvalidArguments | None:
        """Read pydantic's errors, in the form that FastAPI and Ninja give them."""
        with suppress(msgspec.DecodeError, ValueError, LookupError, TypeError, RecursionError):
            problems = []
            for each in msgspec.json.decode(body)["detail"]:
                place, *location = each["loc"]
                if place in ("header", "cookie"):  # Only the client's own request can have it.
                    location.insert(0, place)
                place = "body" if place == "form" else place
                problems.append((self._inputs.argument_at(place, (*location,)), str(each["msg"])))
            return InvalidArguments(problems)
        return None


def _asks_for_login(sub: SubRequest) -> bool:
    """A guard's redirect goes to the login page, or carries the way back to the view."""
    target = urlsplit(sub.response.headers.get("location", ""))
    if _LOGIN.search(target.path) or target.path == sub.response.login_url:
        return True
    ways_back = (unquote(value.partition("?")[0]) for _, value in parse_qsl(target.query))
    return any(each.endswith(sub.path) for each in ways_back)


def _content(body: bytes, media_type: str, kind: str, call: Call) -> Content:
    if _TEXT.match(media_type) or not media_type:
        charset = _CHARSET.search(kind)
        with suppress(UnicodeError, LookupError):
            return Text(body.decode(charset[1] if charset else "utf-8"))
    if media_type.startswith("image/"):
        return Image(body, media_type)
    if media_type.startswith("audio/"):
        return Audio(body, media_type)
    uri = f"view://{call.params.name}"
    return EmbeddedResource(Contents(uri, blob=body, mime_type=media_type or None))
