"""`Caller`: the user and the request behind a call. Each adapter subclasses it."""

import hashlib
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from http import HTTPStatus
from typing import Any
from uuid import UUID

import msgspec

from mcp_asgi.handlers import foreign
from mcp_asgi.handlers.failures import Failure
from mcp_asgi.handlers.handler import Handler
from mcp_asgi.handlers.token import Token
from mcp_asgi.protocol.errors import (
    ConfigurationError,
    McpError,
    NotFound,
    Redirected,
    Refusal,
    ToolError,
)
from mcp_asgi.protocol.jsonrpc import Json
from mcp_asgi.runtime.job import AsyncBridge, Job

# Writes a call's response to its log or connection, or the given error in its place.
Delivery = Callable[[McpError | None], Awaitable[None]]

NO_USER_LOADER = "SiteLogin needs load_user= here, a function from a user's id to the user."
_ID_NAMES = ("pk", "id", "sub", "identity", "user_id", "username", "email", "name")
_PLAIN_IDS = (str, int, UUID, tuple)
_PASSED_HEADERS = ("WWW-Authenticate", "Retry-After")


class Caller(AsyncBridge):
    """The base class serves calls that come through no web framework. Every guard refuses it."""

    given_user: Any = None  # The user whom `log_in` was given.
    has_app_credentials = False  # Whether `act_as` has put the app's own headers on the request.
    path_params: Mapping[str, Any] = {}
    scopes: frozenset[str] = frozenset()
    client_id: str | None = None  # The OAuth client that the request's token was issued to.
    token: Token | None = None
    is_read_only = False  # Whether only the tools that are marked `read_only` may be used.
    is_audited = False
    host_name: str | None = None  # The host that the request was sent to, with any port.
    mount_path: str | None = None  # The endpoint's path as this request reached it.
    mount_key = ""  # The mount as this request reached it, tenant included.
    credential: str | None = None  # The request's `Authorization` header.
    passed_guard = False  # Whether the mount has a guard, which has let this caller in.
    # Whether the host commits or rolls back the whole request, and not each run by itself.
    commits_per_request = False
    headers_sent = False
    holds_events = False  # Whether the head must wait for the end, as when cookies may be set.
    runs_more = False  # Whether more of the app's code will run after this handler.
    failure: Failure | None = None
    deliveries: tuple[Delivery, ...] = ()  # The callbacks that `after_commit` has been given.
    _replaced_headers: Mapping[str, str | None] = {}
    _late_error: McpError | None = None
    _identified: Any = None  # What the mount's `identify=` returned.
    _identity: str | None = None

    def __init__(self, request: Any = None, user: Any = None) -> None:
        self.request = request
        self.given_user = user

    # What an adapter may override

    @property
    def host_user(self) -> Any:
        """The user, as the host's own authentication has found them."""
        return self.given_user

    def log_in(self, user: Any) -> None:
        """Make `user` this request's user, for the host's own guards too."""
        self.given_user = user

    async def load_user(self, user_id: str) -> Any:
        """Find a user by id, as the host's own login would."""
        raise ConfigurationError(NO_USER_LOADER)

    @property
    def is_debug(self) -> bool:
        """Whether the app runs in its debug mode."""
        return False

    def set_headers(self, headers: Mapping[str, str | None]) -> None:
        """Change the host's request's headers. Names are in lower case, and None removes one."""
        raise ConfigurationError(f"act_as= needs {type(self).__name__} to define set_headers().")

    @property
    def secret(self) -> str | bytes | None:
        """The host's secret key."""
        return None

    @property
    def session(self) -> Any:
        """The host's session: a mapping with a `modified` flag."""
        return None

    def session_needs_cookie(self) -> bool:
        """Whether the session, which has been modified, can be kept only with a new cookie."""
        return True

    def response_headers(self) -> Sequence[tuple[str, str]]:
        """Headers that the view has set, and that no response of the host's has taken yet."""
        return ()

    def render_template(self, name: str) -> str:
        """Render one of the app's templates for this request."""
        raise ConfigurationError(f"There is no web framework here to render {name!r}.")

    def release_connections(self) -> None:
        """Close database connections, because a stream is about to idle on this thread."""

    def second_request(self) -> AbstractAsyncContextManager[None]:
        """Goes around the wait for another request to the app, as an exposed view's or a task's."""
        return nullcontext()

    def remember_user(self) -> None:
        """The guards have run. A host may note who the user is before a handler changes that."""

    def refuse_orm(self) -> None:
        """From now on, fail any use of the app's ORM by code that runs outside its request."""

    async def check(self, guard: Any, job: Job) -> None:
        """Return if the guard lets this caller through. Else raise."""
        raise Refusal(403, "This needs a logged-in user, and this connection has none.")

    def around[T](self, handler: Handler, work: Callable[[Json], Awaitable[T]]) -> Awaitable[T]:
        """Run one handler as the host would run a view. `work` takes injected dependencies."""
        if handler.dependencies:
            raise _needs_fastapi(handler)
        return work({})

    async def solve_dependencies(self, handler: Handler) -> Json:
        """Return a function's injected dependencies, which stay open until the view ends."""
        if handler.dependencies:
            raise _needs_fastapi(handler)
        return {}

    def is_response(self, value: object, handler: Handler) -> bool:
        """Whether a handler's return value is the host's response, and not data."""
        return False

    async def explain(self, outcome: object) -> McpError | None:
        """Translate the host's exception or response, or return None for one it doesn't know."""
        return None

    # Who the caller is

    @property
    def user(self) -> Any:
        identified = self._identified
        if identified is not None and not isinstance(identified, _PLAIN_IDS):
            return identified
        # `identify=` gave only an id, so prefer the host's user object.
        own = self.host_user
        return own if identified is None or is_logged_in(own) else identified

    def identify_as(self, user: Any) -> None:
        self._identified, self._identity = user, None

    def act_as(self, headers: Mapping[str, str]) -> None:
        """Replace the client's credentials by these, so that the app's auth sees only one user."""
        changes = {"authorization": None, "cookie": None, **headers}
        self._replaced_headers = {name: self.client_header(name) for name in changes}
        self.set_headers(changes)
        self.has_app_credentials = True

    def client_header(self, name: str) -> str | None:
        """A header as the client sent it. What `act_as` has added must not leave the app."""
        if name in self._replaced_headers:
            return self._replaced_headers[name]
        return getattr(self.request, "headers", {}).get(name)

    def preload(self) -> None:
        is_logged_in(self.host_user)

    def identity(self) -> str:
        """A name for the user that is the same on every worker. It is empty if none is known."""
        if self._identity is None:
            self._identity = user_id_of(self._identified) or user_id_of(self.host_user)
        return self._identity

    def is_known(self) -> bool:
        """Whether something tells this caller's requests from everybody else's."""
        return bool(self.identity() or self.credential)

    def owner(self) -> str:
        """Whom sessions, streams and signed state belong to: this caller at this mount."""
        name = self.identity()
        if not name and self.credential:
            name = "\0" + _digest(self.credential)
        return f"{len(self.mount_key)}:{self.mount_key}{name}"

    def log_name(self) -> str | None:
        """The user for a log. A bare string may be an API key, so only its digest is shown."""
        name = self.identity()
        user = self.host_user if self._identified is None else self._identified
        if name and isinstance(user, str | tuple):
            return "sha256:" + _digest(name)[:12]
        return name or None

    def display_name(self) -> str | None:
        """What the user knows themselves as, for a page."""
        user = self.user
        if callable(getattr(user, "get_username", None)):
            return str(user.get_username())
        names = (user_field(user, name) for name in ("username", "email", "name"))
        return next((str(name) for name in names if name), None) or self.log_name()

    def http_error(self, status: int, detail: object, headers: Mapping[str, str]) -> McpError:
        """Translate an HTTP status with which the host ended the request."""
        text = readable(detail)
        # A host that can tell gives an anonymous user object. None only means "unknown".
        user = self.user
        known = self.passed_guard or (None if user is None else is_logged_in(user))
        if 300 <= status < 400:
            return Redirected(403 if known else 401)
        if status == 403 and known is False:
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

    # Cookies, when events go out ahead of the response

    def release_headers(self) -> bool:
        """Return whether the response's head may go now, without waiting for a cookie."""
        session = self.session
        self.headers_sent = not self.holds_events and (session is None or not session.modified)
        return self.headers_sent

    def check_session(self) -> None:
        """Fail the run if the head has gone, and a write to the session would be lost."""
        session = self.session
        if session is not None and session.modified and self.session_needs_cookie():
            raise ToolError(
                "The session changed after the response had started, and the change needs a "
                "cookie. Write to it before reporting progress, or store sessions on the server."
            )

    # How the request ends

    def fail(self, failure: Failure) -> None:
        """Have the host treat this request as a view that failed. The first failure counts."""
        if self.failure is None:
            self.failure = failure
        else:
            failure.log()

    def fail_late(self, failure: Failure) -> None:
        """Something around the handler has failed, and that takes the place of the result."""
        if self.failure is not None:
            self.failure.log()
        self.failure, self._late_error = failure, failure.error

    def is_rolled_back(self) -> bool:
        """Whether a failure undoes the whole request, and so the other calls of a batch too."""
        return self.commits_per_request and self.failure is not None

    def after_commit(self, deliver: Delivery) -> None:
        """Call `deliver` when the host has finished the request, with its error if it failed."""
        self.deliveries += (deliver,)

    async def finish(self, error: McpError | None = None) -> None:
        """The host has committed or rolled back. With `error`, it has failed at that."""
        if self.failure is not None:
            self.failure.log()  # Only now, so that the host's own report is the first.
        deliveries, self.deliveries = self.deliveries, ()
        for deliver in deliveries:
            await deliver(error or self._late_error)


def _needs_fastapi(handler: Handler) -> ConfigurationError:
    return ConfigurationError(
        f"{handler.name} has FastAPI dependencies, which run only in a FastAPI app."
    )


def user_field(user: Any, name: str, default: Any = None) -> Any:
    """An app's user may be an object or a dict."""
    return user.get(name, default) if isinstance(user, Mapping) else getattr(user, name, default)


def is_logged_in(user: Any) -> bool:
    return user is not None and bool(getattr(user, "is_authenticated", True))


def is_active(user: Any) -> bool:
    """Whether a user who has just been loaded may be logged in."""

    def flag(name: str) -> bool:
        value = user_field(user, name, True)
        return bool(value() if callable(value) else value)

    return bool(user) and flag("is_active") and flag("is_authenticated")


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()


def user_id_of(user: Any) -> str:
    if not is_logged_in(user):
        return ""
    if isinstance(user, _PLAIN_IDS):
        return str(user)
    if callable(getattr(user, "get_id", None)):
        return str(user.get_id())
    for name in _ID_NAMES:
        try:
            value = user.get(name) if isinstance(user, Mapping) else foreign.attribute(user, name)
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
        except msgspec.DecodeError, RecursionError:
            detail = text
    if isinstance(detail, Mapping) and len(detail) == 1:
        [(key, value)] = detail.items()
        detail = value if key in ("detail", "error", "message", "msg") else detail
    if isinstance(detail, Mapping | list):
        detail = msgspec.json.encode(detail, enc_hook=str).decode()
    text = "" if detail is None else str(detail).strip()
    return "" if "</" in text or text.startswith("<") else text[:2000]
