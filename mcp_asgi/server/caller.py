"""Who is asking: the core's whole view of the host. Each adapter subclasses `Caller`."""

import copy
import hashlib
from collections.abc import Awaitable, Callable, Mapping
from http import HTTPStatus
from typing import TYPE_CHECKING, Any, TypeVar
from uuid import UUID

import msgspec

from mcp_asgi.protocol.errors import (
    ConfigurationError,
    McpError,
    NotFound,
    Refusal,
    ToolError,
)
from mcp_asgi.protocol.jsonrpc import Json
from mcp_asgi.runtime.job import Home, Job

if TYPE_CHECKING:
    from mcp_asgi.server.signature import Signature

T = TypeVar("T")

_ID_NAMES = ("pk", "id", "sub", "identity", "user_id", "username", "email", "name")
_PASSED_HEADERS = ("WWW-Authenticate", "Retry-After")


class Caller(Home):
    """A caller that no host stands behind. Every guard refuses it."""

    given_user: Any = None
    path_params: Mapping[str, Any] = {}
    scopes: frozenset[str] = frozenset()
    place = ""  # The mount as this request reached it, tenant included.
    identify: Callable[[Any], object] | None = None
    answered = False  # Whether the response's headers have gone.
    job: Job | None = None  # The call that is running for it.
    _owner: str | None = None
    _session_sent: Any = None

    def __init__(self, request: Any = None, user: Any = None) -> None:
        self.request = request
        self.given_user = user

    # What an adapter may override

    @property
    def user(self) -> Any:
        return self.given_user

    def log_in(self, user: Any) -> None:
        """Make `user` this request's user, for the host's own guards too."""
        self.given_user = user

    @property
    def secret(self) -> str | bytes | None:
        """The host's secret key."""
        return None

    @property
    def session(self) -> Any:
        """The host's session: a mapping with a `modified` flag."""
        return None

    def save_session(self) -> bool:
        """Save the session without a cookie, and return whether that was possible."""
        return False

    async def check(self, guard: Any, job: Job) -> None:
        """Return if the guard lets this caller through. Else raise."""
        raise Refusal(403, "This needs a logged-in user, and this connection has none.")

    def around(self, signature: "Signature", work: Callable[[Json], Awaitable[T]]) -> Awaitable[T]:
        """Run one handler as the host would run a view. `work` takes injected dependencies."""
        if signature.dependencies:
            raise ConfigurationError(
                f"{signature.name} has FastAPI dependencies, which run only in a FastAPI app."
            )
        return work({})

    def is_response(self, value: object, signature: "Signature") -> bool:
        """Whether a handler's return value is the host's response, and not data."""
        return False

    async def explain(self, outcome: object) -> McpError | None:
        """Translate the host's exception or response, or return None for one it doesn't know."""
        return None

    # What the core builds on that

    def pack(self) -> None:
        getattr(self.user, "is_authenticated", None)

    async def identity(self, job: Job | None = None) -> str:
        """A name for the user that is the same on every worker. It is empty for nobody."""
        if self._owner is None:
            if self.identify is None:
                self._owner = _name_of(self.user)
            else:
                self._owner = _name_of(await (job or Job(self)).run(self.identify, self.request))
        return self._owner

    async def owner(self) -> str:
        """Whom sessions, streams and signed state belong to: this user at this mount."""
        return f"{len(self.place)}:{self.place}{await self.identity()}"

    async def log_name(self) -> str | None:
        """The user for a log. A bare string may be an API key, so only its digest is shown."""
        name = await self.identity()
        if self.identify is None and not isinstance(self.user, str | tuple):
            return name or None
        return "sha256:" + hashlib.sha256(name.encode()).hexdigest()[:12] if name else None

    def http_error(self, status: int, detail: object, headers: Mapping[str, str]) -> McpError:
        """Translate an HTTP status with which the host ended the request."""
        text = readable(detail)
        # A host that can tell gives an anonymous user object. None only means "unknown".
        known = getattr(self.user, "is_authenticated", None if self.user is None else True)
        if 300 <= status < 400:
            status, text = (403 if known else 401), ""
        elif status == 403 and known is False:
            status, text = 401, ""
        passed = {name: headers[name] for name in _PASSED_HEADERS if name in headers}
        if status == 401:
            return Refusal(401, text or "Authentication required.", passed)
        if status == 403:
            return Refusal(403, text or "Permission denied.", passed)
        if status == 404:
            return NotFound(text or "Not found.")
        phrase = next((known.phrase for known in HTTPStatus if known == status), "Error")
        if status >= 500:
            return Refusal(status, f"{status} {phrase}", passed)
        return Refusal(status, text or f"{status} {phrase}", passed)

    def note_answered(self) -> None:
        """The headers go now, with the session as it stands."""
        self.answered = True
        session = self.session
        if session is not None and session.modified:
            self._session_sent = copy.deepcopy(dict(session.items()))

    def keep_session(self) -> None:
        """Save what a handler wrote to the session after the headers went, or fail."""
        session = self.session
        if session is None or not session.modified or dict(session.items()) == self._session_sent:
            return
        if not self.save_session():
            raise ToolError(
                "The session changed after the response had started, and the change needs a "
                "cookie. Write to it before reporting progress, or store sessions on the server."
            )


def _name_of(user: Any) -> str:
    if user is None or not getattr(user, "is_authenticated", True):
        return ""
    if isinstance(user, str | int | UUID | tuple):
        return str(user)
    if callable(getattr(user, "get_id", None)):
        return str(user.get_id())
    for name in _ID_NAMES:
        try:
            value = user.get(name) if isinstance(user, Mapping) else getattr(user, name, None)
        except NotImplementedError:  # Starlette's BaseUser.identity
            continue
        if value is not None and value != "" and not callable(value):
            return str(value)
    raise ConfigurationError(
        f"Cannot tell one {type(user).__name__} user from another. "
        "Pass identify=, a function from the request to the user's id, when mounting."
    )


def readable(detail: object) -> str:
    """Return an error's body as short text, or nothing if it is a web page."""
    if isinstance(detail, bytes):
        text = detail[:20_000].decode(errors="replace")
        try:
            detail = msgspec.json.decode(text)
        except (msgspec.DecodeError, RecursionError):
            detail = text
    if isinstance(detail, Mapping) and len(detail) == 1:
        [(key, value)] = detail.items()
        detail = value if key in ("detail", "error", "message", "msg") else detail
    if isinstance(detail, Mapping | list):
        detail = msgspec.json.encode(detail, enc_hook=str).decode()
    text = "" if detail is None else str(detail).strip()
    return "" if "</" in text or text.startswith("<") else text[:2000]
