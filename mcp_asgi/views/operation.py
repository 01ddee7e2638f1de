"""What an adapter and the core say to each other about a view."""

import logging
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from mcp_asgi.protocol.errors import NotFound, ToolError
from mcp_asgi.protocol.jsonrpc import Json
from mcp_asgi.runtime.job import Stopped
from mcp_asgi.server.call import Call

logger = logging.getLogger("mcp_asgi")

METHODS = ("GET", "POST", "PUT", "PATCH", "DELETE")
JSON, FORM, MULTIPART = (
    "application/json",
    "application/x-www-form-urlencoded",
    "multipart/form-data",
)

# The three hosts give their URL converters much the same names.
_CONVERTERS: dict[str, Json] = {
    "int": {"type": "integer"},
    "float": {"type": "number"},
    "uuid": {"type": "string", "format": "uuid"},
    "slug": {"type": "string", "pattern": "^[-a-zA-Z0-9_]+$"},
}
# Headers about the MCP request itself. The others say who is calling, and the view gets them.
_NOT_FORWARDED = re.compile(
    r"(content-|mcp-|if-|x-http-method|x-method-override|accept$|accept-encoding$|range$"
    r"|transfer-encoding$|expect$|last-event-id$|idempotency-key$)"
)


@dataclass
class Segment:
    """A parameter in a URL."""

    schema: Json
    to_text: Callable[[Any], str] = str  # For a value that a mount's converter has made.

    @classmethod
    def of(cls, converter: object, to_text: Callable[[Any], str] = str) -> "Segment":
        kind = type(converter).__name__.lower()
        known = (
            schema for name, schema in _CONVERTERS.items() if re.match(f"{name}(eger)?c", kind)
        )
        return cls(next(known, {"type": "string"}), to_text)


@dataclass
class Operation:
    """One view at one URL, with one method."""

    name: str
    method: str
    path: str  # As in "/orders/{id}".
    segments: dict[str, Segment]
    send: Callable[["Call", "Outgoing"], Any]  # Of either kind. It returns an Answer.
    description: str | None = None
    action: str | None = None  # Of a viewset.
    guessed: bool = False  # The view does not say which methods it takes.
    site: object = None  # The app that routes it.
    # Returns the OpenAPI operation and the schemas that it refers to. Called only if chosen.
    openapi: Callable[[], tuple[Json, Json]] | None = None
    keeps_to_schema: bool = False  # Whether the framework holds responses to their description.


@dataclass(slots=True)
class Outgoing:
    """A sub-request. `path` is decoded, and has no prefix."""

    method: str
    path: str
    query: str
    body: bytes
    headers: dict[str, str]  # To add to those that are forwarded.
    values: dict[str, tuple[Any, str, bool]]  # Per segment: value, text, and "is fixed".
    max_size: int

    def confirm(self, found: Mapping[str, Any] | None) -> None:
        """Take what the host's router makes of the path, or None if it leads elsewhere."""
        if found is not None and all(
            _same(found.get(name), *each) for name, each in self.values.items()
        ):
            return
        if names := [name for name, (_, _, fixed) in self.values.items() if not fixed]:
            raise NotFound(f"Not found: this tool has no URL for that {' and '.join(names)}.")
        raise LookupError(f"{self.method} {self.path!r} does not lead to the exposed view.")

    def collect(self, answer: "Answer", chunk: bytes, call: Call) -> None:
        """Add to a response's body. Raise if there is no point in reading on."""
        if call.cancelled:
            raise Stopped
        if answer.headers.get("content-type", "").startswith("text/event-stream"):
            raise self._unfit("is a stream of events, which a tool cannot return.")
        if answer.status >= 300:
            answer.body += chunk[: max(0, 2**16 - len(answer.body))]
            return
        if len(answer.body) + len(chunk) > self.max_size:
            raise self._unfit(f"is over the limit of {self.max_size} bytes. Ask for less.")
        answer.body += chunk

    def _unfit(self, reason: str) -> ToolError:
        return ToolError(f"The response {reason}{self.caveat}")

    @property
    def caveat(self) -> str:
        return "" if self.method == "GET" else " The action may have taken effect."


def _same(found: Any, value: Any, text: str, fixed: bool) -> bool:
    """In "/{a}-{b}" or "/{a}/{b:path}", one value can spill over into another."""
    if fixed:
        return bool(found == value) or str(found) == text
    return not isinstance(found, str) or found.casefold() == text.casefold()


@dataclass(slots=True)
class Answer:
    """A view's response. Header names are in lower case."""

    status: int = 500
    headers: dict[str, str] = field(default_factory=dict)
    body: bytearray = field(default_factory=bytearray)
    error: BaseException | None = None  # What the view raised, if the host made a page of it.
    user: Any = None  # Whom the view's own authentication found, if the host can tell.
    login_url: str | None = None


def is_forwarded(header: str) -> bool:
    return not _NOT_FORWARDED.match(header)


def sub_environ(environ: Mapping[str, Any], outgoing: Outgoing) -> Json:
    """The CGI keys of the caller's request, changed to those of the sub-request."""
    new = {key: value for key, value in environ.items() if _keeps(key)}
    new.update(
        REQUEST_METHOD=outgoing.method,
        PATH_INFO=outgoing.path.encode().decode("latin-1"),
        QUERY_STRING=outgoing.query,
        HTTP_ACCEPT=outgoing.headers["accept"],
        CONTENT_TYPE=outgoing.headers.get("content-type", ""),
        CONTENT_LENGTH=outgoing.headers.get("content-length", ""),
    )
    return new


@lru_cache(1024)
def _keeps(key: str) -> bool:
    if key.startswith("HTTP_"):
        return is_forwarded(key[5:].lower().replace("_", "-"))
    # The keys that end so hold the endpoint's own path, and hosts prefer them to PATH_INFO.
    return not (key.startswith(("mcp_asgi.", "werkzeug.request")) or key.endswith(("_URI", "_URL")))


def cookies_can_go(call: Call, names: Iterable[str]) -> bool:
    """Whether a view's cookies can still join the response. If not, say so in the log."""
    if call.caller.answered:
        logger.warning(
            "Too late to send the cookies of %s (%s): the response has started.",
            call.params.name,
            ", ".join(names),
        )
    return not call.caller.answered
