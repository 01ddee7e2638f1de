"""The request that a tool sends to a view, and the view's response, for any framework."""

import io
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple
from urllib.parse import SplitResult, urlsplit

from mcp_asgi.expose import rows
from mcp_asgi.handlers.call import Call
from mcp_asgi.http.opener import PRINCIPAL
from mcp_asgi.protocol.errors import NotFound, ToolError
from mcp_asgi.protocol.jsonrpc import Json
from mcp_asgi.runtime.job import Stopped
from mcp_asgi.runtime.loggers import get_logger

logger = get_logger()


_MAX_ERROR = 2**16
# Headers about the MCP request itself. The others say who is calling, and the view gets them.
_NOT_FORWARDED = re.compile(
    r"(content-|mcp-|if-|x-http-method|x-method-override|accept$|accept-encoding$|range$"
    r"|transfer-encoding$|expect$|last-event-id$|idempotency-key$)"
)


class WrongUser(ToolError):
    """The caller is logged in, but the view would take them for anonymous."""

    def __init__(self) -> None:
        super().__init__(
            "The view was not run, because its authentication does not accept your login and it "
            "would have run as an anonymous user. The site must give its MCP endpoint the same "
            "authentication as the view, or pass act_as= to OAuth."
        )


class PathValue(NamedTuple):
    value: Any
    text: str
    is_fixed: bool

    def is_read_as(self, found: Any) -> bool:
        """In "/{a}-{b}" or "/{a}/{b:path}", one value can spill over into another."""
        if self.is_fixed:
            return bool(found == self.value) or str(found) == self.text
        return not isinstance(found, str) or found.casefold() == self.text.casefold()


class Message(NamedTuple):
    """What a view has left for the user's next page, by `django.contrib.messages` or `flash`."""

    level: str  # "error", "success", or another of the framework's words.
    text: str


@dataclass(slots=True)
class ViewResponse:
    """A view's response. Header names are in lower case."""

    status: int = 500
    headers: dict[str, str] = field(default_factory=dict)
    cookies: list[str] = field(default_factory=list)
    body: bytearray = field(default_factory=bytearray)
    error: BaseException | None = None  # What the view raised, if the host made a page of it.
    message: str | None = None  # The text of an HTTP error, if the host made a page of that.
    user: Any = None  # Whom the view's own authentication found, if the host can tell.
    login_url: str | None = None
    messages: list[Message] = field(default_factory=list)
    media_type: str = ""
    is_partial: bool = False  # Whether we stopped reading before the body's end.
    rolled_back: bool = False
    form_fields: str = ""  # The HTML of the fields that the view gave to its template.

    def start(self, status: int, headers: Iterable[tuple[str, str]]) -> None:
        pairs = [(name.lower(), value) for name, value in headers]
        self.status, self.headers = status, dict(pairs)
        self.cookies = [value for name, value in pairs if name == "set-cookie"]
        self.media_type = self.headers.get("content-type", "").partition(";")[0].strip().lower()

    @property
    def location(self) -> SplitResult:
        """Where it redirects to. This is empty if the header is missing, or is not a URL."""
        try:
            return urlsplit(self.headers.get("location", ""))
        except ValueError:
            return urlsplit("")


@dataclass(slots=True)
class SubRequest:
    """A request to a view. An adapter sends it through its framework, and fills `response` in."""

    call: Call
    method: str
    path: str  # Decoded, and with no prefix.
    values: dict[str, PathValue]
    query: str
    headers: dict[str, str]  # To add to those that are forwarded.
    body: bytes
    max_size: int
    skip_rows: int = 0
    sent: Collection[str] = ()  # The names of the fields in its body.
    wants_form: bool = False  # Whether this fetches a page only for the values in its form.
    response: ViewResponse = field(default_factory=ViewResponse)
    is_success: Callable[[], bool] = bool  # Whether `response` counts as a success so far.
    next_call: Callable[[], str] = str  # A sentence on how to follow its redirect, if one can.
    _confirmed: object = None

    def caller[T](self, kind: type[T]) -> T:
        if isinstance(self.call.caller, kind):
            return self.call.caller
        raise ToolError("This tool is a view, which runs only where its app serves the request.")

    def environ(self, outer: Mapping[str, Any]) -> Json:
        """The WSGI environ of the caller's request, changed to that of this one."""
        environ = {key: value for key, value in outer.items() if _keeps(key)}
        for name, value in self.headers.items():
            if name not in ("content-type", "content-length"):
                environ["HTTP_" + name.upper().replace("-", "_")] = value
        return environ | {
            "REQUEST_METHOD": self.method,
            "PATH_INFO": self.path.encode().decode("latin-1"),
            "QUERY_STRING": self.query,
            "CONTENT_TYPE": self.headers.get("content-type", ""),
            "CONTENT_LENGTH": self.headers.get("content-length", ""),
            "wsgi.input": io.BytesIO(self.body),
        }

    def confirm(self, where: object, resolve: Callable[[], Mapping[str, Any] | None]) -> None:
        """Raise unless the host's router leads to the exposed view, with the values we gave.

        Adapters ask before middleware, as some serve paths themselves, and after it, as some
        rewrite them. `where` is all that the router goes by, so an untouched path is resolved
        once. `resolve` returns the path's parameters, or None if it leads elsewhere.
        """
        if where == self._confirmed:
            return
        found, values = resolve(), self.values.items()
        if found is not None and all(each.is_read_as(found.get(name)) for name, each in values):
            self._confirmed = where
        elif names := [name for name, each in values if not each.is_fixed]:
            raise NotFound(f"Not found: this tool has no URL for that {' and '.join(names)}.")
        else:
            raise LookupError(f"{self.method} {self.path!r} does not lead to the exposed view.")

    def read(self, chunks: Iterable[bytes]) -> None:
        self.collect(b"")  # Check the headers now, because a first chunk may never come.
        for chunk in chunks:
            if not self.collect(chunk):
                break

    def collect(self, chunk: bytes) -> bool:
        """Add to the body, and return whether more is wanted. Raise if the response is unusable."""
        response = self.response
        if self.call.job.cancelled:
            raise Stopped
        if response.media_type == "text/event-stream":
            raise self.unusable("The response is a stream of events, which a tool cannot return.")
        if response.status >= 300:
            response.body += chunk[: _MAX_ERROR - len(response.body)]
            return len(response.body) < _MAX_ERROR
        if len(response.body) + len(chunk) > self.max_size:
            return self._collect_rows(chunk)
        response.body += chunk
        return True

    def _collect_rows(self, chunk: bytes) -> bool:
        """Go past the limit only for a response that can be cut at a row afterwards."""
        response = self.response
        has_lines = response.media_type in rows.LINE_TYPES
        # JSON can be read only as a whole, and skipped lines have to be read too.
        limit = self.max_size if has_lines and not self.skip_rows else rows.MAX_READ
        fits = len(response.body) + len(chunk) <= limit
        if not has_lines and not (fits and rows.is_json(response.media_type)):
            raise self.too_large()
        response.body += chunk[: max(limit - len(response.body), 0)]
        response.is_partial = not fits
        return fits

    def too_large(self) -> ToolError:
        limit = f"the limit of {self.max_size} bytes"
        return self.unusable(f"The response is over {limit}. Ask for less.")

    def unusable(self, reason: str) -> ToolError:
        """The error for a view that has run, but whose response cannot be a result."""
        caveat = "" if self.method == "GET" else " The action may have taken effect."
        return ToolError(reason + caveat)


def is_forwarded(header: str) -> bool:
    return not _NOT_FORWARDED.match(header)


@lru_cache(1024)
def _keeps(key: str) -> bool:
    if key.startswith("HTTP_"):
        return is_forwarded(key[5:].lower().replace("_", "-"))
    if key == PRINCIPAL:  # The app's middleware runs again, and may choose the tenant by it.
        return True
    # Keys such as REQUEST_URI hold the endpoint's own path, and hosts prefer them to PATH_INFO.
    return not (key.startswith(("mcp_asgi.", "werkzeug.request")) or key.endswith(("_URI", "_URL")))
