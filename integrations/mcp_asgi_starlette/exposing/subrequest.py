"""Send a request through the app's middleware to an endpoint, as the caller."""

import asyncio
from typing import Any, NoReturn
from urllib.parse import quote

from starlette.applications import Starlette
from starlette.routing import Match

from mcp_asgi import ConfigurationError
from mcp_asgi.expose import SubRequest, is_forwarded
from mcp_asgi.host import PRINCIPAL, Json, Scope, get_logger
from mcp_asgi_starlette.caller import StarletteCaller
from mcp_asgi_starlette.exposing.middleware import STATE, MiddlewareState
from mcp_asgi_starlette.exposing.routes import ExposedRoute, flatten

logger = get_logger()

_CONNECTION = ("type", "asgi", "http_version", "scheme", "server", "client")
_IDENTITY = ("session", "user", "auth", PRINCIPAL)


def _scope(app: Starlette, caller: StarletteCaller, sub: SubRequest) -> Scope:
    outer = caller.request.scope
    scope = {key: outer[key] for key in _CONNECTION + _IDENTITY if key in outer}
    if caller.has_app_credentials:
        scope.pop("session", None)  # The client's own may be another user's.
    root, outside = _root(app, outer)
    # `FastAPI(root_path=...)` leaves the prefix out of the path, and guards go by what they see.
    path = (root if outer["path"].startswith(root + "/") else "") + sub.path
    headers = [each for each in outer["headers"] if is_forwarded(each[0].decode("latin-1"))]
    headers += [(name.encode(), value.encode()) for name, value in sub.headers.items()]
    scope.update(
        outside,
        method=sub.method,
        root_path=root,
        path=path,
        raw_path=quote(path).encode(),
        query_string=sub.query.encode(),
        headers=headers,
        state=dict(outer.get("state", {})),
    )
    return scope


def _root(app: Starlette, outer: Scope) -> tuple[str, Json]:
    """Return the prefix at which this request found the app, and what outer apps told it."""
    root = outer.get("app_root_path", outer.get("root_path", ""))
    router = outer["router"]
    if router is app.router:
        return root, {}
    # The app is mounted in another. That is safe only if the caller came in the same way.
    scope = {key: outer[key] for key in ("type", "method", "path", "headers")} | {"root_path": root}
    routes = router.routes
    while routes is not app.routes:
        matches = ((route, *route.matches(scope)) for route in flatten(routes))
        mount, child = next(((r, c) for r, match, c in matches if match is Match.FULL), (None, {}))
        if mount is None or not hasattr(mount, "routes"):
            raise ConfigurationError(
                "expose() was given an app that this server is not mounted in."
            )
        scope, routes = scope | child, mount.routes
    outside = {"path_params": scope["path_params"], "app_root_path": root, "router": router}
    return scope["root_path"], outside


async def send(app: Starlette, targets: dict[Starlette, ExposedRoute], sub: SubRequest) -> None:
    caller = sub.caller(StarletteCaller)
    scope, channel = _scope(app, caller, sub), _AsgiChannel(sub)
    state = MiddlewareState(sub, caller, app, dict(targets))
    state.check_route(app, targets[app], scope)
    scope[STATE] = state
    async with caller.second_request():
        try:
            await app(scope, channel.receive, channel.send)
        except Exception as error:
            channel.failed(error)
        finally:
            channel.finished.set()
    # The cookies of an `act_as=` login are not the client's to have.
    if not caller.has_app_credentials:
        caller.view_cookies = [*caller.view_cookies, *sub.response.cookies]
    if state.refusal is not None:
        raise state.refusal
    if channel.error is not None:
        raise channel.error
    if not channel.complete:
        sub.response.status = 500
    sub.response.user = scope.get("user")


class _AsgiChannel:
    """The `receive` and `send` that an ASGI server would give the app."""

    complete = False
    error: BaseException | None = None
    _body_sent = _hung_up = False

    def __init__(self, sub: SubRequest) -> None:
        self._sub = sub
        self.finished = asyncio.Event()

    async def receive(self) -> Scope:
        if not self._body_sent:
            self._body_sent = True
            return {"type": "http.request", "body": self._sub.body}
        await self.finished.wait()
        return {"type": "http.disconnect"}

    async def send(self, message: Any) -> None:
        if message["type"] == "http.response.start":
            raw = message.get("headers", ())
            headers = ((name.decode("latin-1"), value.decode("latin-1")) for name, value in raw)
            self._sub.response.start(message["status"], headers)
        try:
            wants_more = self._sub.collect(message.get("body", b""))
        except BaseException as problem:
            self.error = problem
            self._hang_up()
        if message["type"] == "http.response.body" and not message.get("more_body"):
            self.complete = True
            self.finished.set()
        elif not wants_more:
            self.complete = True
            self._hang_up()
        elif message.get("more_body"):
            await asyncio.sleep(0)  # A stream that never waits must not hold the loop.

    def _hang_up(self) -> NoReturn:
        self._hung_up = True
        self.finished.set()
        raise OSError("The tool has stopped reading.") from None  # As at a disconnect.

    def failed(self, error: Exception) -> None:
        """After a response, a failed commit and a failed background task look the same."""
        sub = self._sub
        if self._hung_up:
            return
        if self.complete and sub.response.status < 400:
            logger.error("%s failed after its response", sub.call.params.name, exc_info=error)
            self.error = sub.unusable("The view failed after it had responded.")
        else:
            sub.response.status, sub.response.error = 500, error
