"""Tell whether a view has failed, and say why in words that a model can act on."""

import re
from contextlib import suppress
from urllib.parse import parse_qsl, unquote

import msgspec

from mcp_asgi.expose import rows
from mcp_asgi.expose.fields import Fields
from mcp_asgi.expose.pages import Page
from mcp_asgi.expose.subrequest import SubRequest, ViewResponse
from mcp_asgi.handlers.caller import is_logged_in, readable
from mcp_asgi.handlers.failures import AlreadyReported
from mcp_asgi.handlers.repair import InvalidArguments
from mcp_asgi.protocol.errors import McpError, Refusal, ToolError

MAX_MESSAGE = 2000

_LOGIN = re.compile(r"\b(log|sign)[-_]?(in|on)\b", re.IGNORECASE)
_ERROR_LEVEL = re.compile(r"error|danger|critical|fail", re.IGNORECASE)
# Other redirects ask for the request to be sent again, so it has not been acted on.
_AFTER_A_FORM = (301, 302, 303)


class ViewFailed(AlreadyReported):
    """It goes to the log, and the client gets a reference to that."""


def require_no_crash(sub: SubRequest) -> None:
    status, error = sub.response.status, sub.response.error
    if error is not None and (status < 500 or isinstance(error, ToolError)):
        raise error  # The host's page for it may be a debugging one.
    if error is not None or status == 500:
        raise ViewFailed(f"{sub.method} {sub.path!r}: {status}") from error


def require_success(sub: SubRequest, fields: Fields, success_redirect: bool | None) -> None:
    """`success_redirect` is None for a view that may or may not be a form's."""
    require_no_crash(sub)
    try:
        _require_success(sub, fields, False if sub.method == "GET" else success_redirect)
    except McpError as error:
        if said := messages_of(sub.response):
            # One of the messages may report a change that has since been undone.
            undone = ["All changes were rolled back."] if sub.response.rolled_back else []
            error.message = "\n".join([error.message, said, *undone])
        raise


def _require_success(sub: SubRequest, fields: Fields, success_redirect: bool | None) -> None:
    response, status = sub.response, sub.response.status
    if status >= 400 or (status >= 300 and _asks_for_login(sub)):
        raise _failure(sub, fields)
    has_error = any(_ERROR_LEVEL.search(each.level) for each in response.messages)
    if has_error and (status >= 300 or sub.method != "GET"):
        raise ToolError("The view reported an error.")
    if status >= 300 and (success_redirect is False or status not in _AFTER_A_FORM):
        raise sub.unusable("The view redirected, and tools do not follow." + sub.next_call())
    if status < 300 and success_redirect is not False and response.media_type == "text/html":
        _require_accepted(sub, bool(success_redirect))
    if "x-sendfile" in response.headers or "x-accel-redirect" in response.headers:
        raise sub.unusable("The view leaves its file to the web server, where no tool can get it.")


def _require_accepted(sub: SubRequest, must_redirect: bool) -> None:
    response, page = sub.response, Page.of(sub.response)
    errors = [f"- {each}" for each in page.errors if each]
    says_success = any("success" in each.level for each in response.messages)
    shows_form = bool(page.form_with(sub.sent).values) and not says_success
    if errors or must_redirect or shows_form:
        heading = "The view did not accept these values, and showed its page again."
        raise ToolError("\n".join([heading, *errors])[:MAX_MESSAGE])


def messages_of(response: ViewResponse) -> str:
    lines = (f"{each.level.capitalize()}: {each.text}" for each in response.messages)
    return "\n".join(lines)[:MAX_MESSAGE]


def _failure(sub: SubRequest, fields: Fields) -> McpError:
    response, caller, status = sub.response, sub.call.caller, sub.response.status
    if status == 422 and (invalid := _invalid(bytes(response.body), fields)):
        return invalid
    written = _json_message(response)
    text = written or readable(response.message or bytes(response.body))
    # A challenge would send a client that has logged in round in circles.
    is_known = caller.passed_guard or is_logged_in(response.user) or is_logged_in(caller.user)
    if status in (401, 403) and is_known:
        return Refusal(403, text or "Permission denied.")
    headers = {
        name: response.headers[name.lower()]
        for name in ("WWW-Authenticate", "Retry-After")
        if name.lower() in response.headers
    }
    error = caller.http_error(status, text, headers)
    if written and status >= 400 and written != error.message:
        is_vague = status >= 500 or error.status == 401
        error.message = f"{error.message.rstrip('.')}: {written}" if is_vague else written
    if status in (412, 428) and fields.described.takes_etag:
        error.message += " Read the item, and pass the ETag that comes with it as etag."
    if (wait := headers.get("Retry-After", "")).isdecimal():
        error.message += f" (Retry after {wait[:9]} seconds.)"
    return error


def _json_message(response: ViewResponse) -> str:
    """An API writes its errors for its clients, so they are kept even if they quote HTML."""
    if not rows.is_json(response.media_type):
        return ""
    with suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        detail = msgspec.json.decode(response.body)
        if isinstance(detail, dict) and len(detail) == 1:
            [(key, value)] = detail.items()
            detail = value if key in ("detail", "error", "message", "msg") else detail
        text = detail if isinstance(detail, str) else msgspec.json.encode(detail).decode()
        return text.strip()[:MAX_MESSAGE] if detail else ""
    return ""


def _invalid(body: bytes, fields: Fields) -> InvalidArguments | None:
    """Read pydantic's errors, in the form that FastAPI and Ninja give them."""
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        problems = []
        for each in msgspec.json.decode(body)["detail"]:
            place, *location = each["loc"]
            if place not in ("path", "query", "body", "form", "file"):
                location.insert(0, place)  # A header, say, which only the client's request has.
            place = "body" if place in ("form", "file") else place
            problems.append((fields.argument_at(place, (*location,)), str(each["msg"])))
        return InvalidArguments(problems) if problems else None
    return None


def _asks_for_login(sub: SubRequest) -> bool:
    """A guard's redirect goes to the login page, or carries the way back to the view."""
    target = sub.response.location
    if _LOGIN.search(target.path) or target.path == sub.response.login_url:
        return True
    ways_back = (unquote(value.partition("?")[0]) for _, value in parse_qsl(target.query))
    return any(each.endswith(sub.path) for each in ways_back)
