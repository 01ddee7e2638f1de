"""The middleware that `expose` adds to an app. It acts only on a request to an exposed view."""

from collections.abc import Awaitable, Iterator
from dataclasses import dataclass
from typing import Any

from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.authentication import AuthenticationMiddleware
from starlette.responses import Response
from starlette.routing import Router

from mcp_asgi.expose import SubRequest, WrongUser
from mcp_asgi.host import AsgiApp, Json, Receive, Scope, Send, is_logged_in
from mcp_asgi_starlette.caller import StarletteCaller
from mcp_asgi_starlette.exposing.routes import Chain, ExposedRoute, path_part, resolve

STATE = "mcp_asgi.subrequest"  # A key of the scope.
_SESSIONS = "SessionMiddleware"  # By name, because other packages have one that works alike.


@dataclass(slots=True)
class MiddlewareState:
    """What the middleware shares with the sender."""

    sub: SubRequest
    caller: StarletteCaller
    app: Starlette
    targets: dict[Starlette, ExposedRoute]  # What each app on the way has yet to be checked for.
    refusal: Exception | None = None  # Why the view was not run.

    def check_route(self, app: Starlette, target: ExposedRoute, scope: Scope) -> None:
        def parameters() -> Json | None:
            found = resolve(app.routes, dict(scope))
            return found[1] if found and found[0] == target else None

        self.sub.confirm((app, scope["method"], scope.get("root_path"), scope["path"]), parameters)


class RestoreCaller:
    """Puts back the session and a token's user, after the app's middleware has set them anew."""

    def __init__(self, app: AsgiApp, owner: Starlette) -> None:
        self.app, self._owner = app, owner

    def __call__(self, scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        state = scope.get(STATE)
        if state is not None and state.app is self._owner:
            _restore(state.caller, self._owner, scope)
        return self.app(scope, receive, send)


class CheckRequest:
    """Runs last in an app. Stops a request that would reach another view, or run as anonymous."""

    def __init__(self, app: AsgiApp, owner: Starlette) -> None:
        self.app, self._owner = app, owner

    def __call__(self, scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        state = scope.get(STATE)
        # Each target is checked once, because the view may call the app itself.
        if state is not None and (target := state.targets.pop(self._owner, None)):
            try:
                self._check(state, target, scope)
            except Exception as refusal:
                state.refusal = refusal
                return Response(status_code=404)(scope, receive, send)
        return self.app(scope, receive, send)

    def _check(self, state: MiddlewareState, target: ExposedRoute, scope: Scope) -> None:
        state.check_route(self._owner, target, scope)
        if state.app is self._owner:
            _restore(state.caller, self._owner, scope)
        was_logged_in = is_logged_in(state.caller.request.scope.get("user"))
        if was_logged_in and not is_logged_in(scope.get("user")):
            raise WrongUser


def _restore(caller: StarletteCaller, app: Starlette, scope: Scope) -> None:
    outer = caller.request.scope
    # With two sessions, the outer response would save a stale copy over the view's writes.
    shares_session = "session" in outer and not caller.has_app_credentials
    if shares_session and any(_is_sessions(each.cls) for each in app.user_middleware):
        scope["session"] = outer["session"]
    found_by_app = caller.has_app_credentials and is_logged_in(scope.get("user"))
    if caller.given_user is not None and not found_by_app:
        scope["user"], scope["auth"] = outer["user"], outer["auth"]


def install(app: Starlette, chain: Chain) -> dict[Starlette, ExposedRoute]:
    """Add the middleware to each app on the way to a route. Return what each must route to."""
    targets = {app: _target(chain)}
    for depth, mount in enumerate(chain[:-1], 1):
        *layers, inner = _layers(mount.app)
        if isinstance(inner, Starlette):
            targets[inner] = _target(chain[depth:])
        elif not isinstance(inner, Router) or not all(map(_keeps_path, layers)):
            raise ValueError(
                f"the middleware at {path_part(mount) or '/'!r} could send a request to another "
                "view, unchecked. Mount an app there: Starlette(routes=..., middleware=...)"
            )
    for each in targets:
        add_to(each)
    return targets


def has_inner_login(chain: Chain) -> bool:
    """Whether a mount on the way to a route authenticates requests by itself."""
    for mount in chain[:-1]:
        for layer in _layers(mount.app):
            own = (each.cls for each in getattr(layer, "user_middleware", ()))
            if any(map(_is_authentication, (type(layer), *own))):
                return True
    return False


def add_to(app: Starlette) -> None:
    if any(each.cls is CheckRequest for each in app.user_middleware):  # type: ignore[comparison-overlap]
        return
    if app.middleware_stack is not None:
        raise ValueError("its app has started. Call expose() before that, and not in a lifespan")
    for is_wanted in (_is_sessions, _is_authentication):
        found = (at for at, each in enumerate(app.user_middleware) if is_wanted(each.cls))
        if (at := next(found, None)) is not None:
            app.user_middleware.insert(at + 1, Middleware(RestoreCaller, app))
    # `add_middleware` inserts at the front, so this one stays next to the router.
    app.user_middleware.append(Middleware(CheckRequest, app))


def _target(chain: Chain) -> ExposedRoute:
    return chain[-1].endpoint, "".join(map(path_part, chain))


def _layers(app: Any) -> Iterator[Any]:
    """Yield what is mounted, from the outermost middleware down to the app or the router."""
    while app is not None:
        if isinstance(app, Router):
            if app.middleware_stack == app.app:
                yield app
                return
            app = app.middleware_stack
        elif isinstance(getattr(app, "__self__", None), Router):  # The end of its own middleware.
            yield app.__self__
            return
        else:
            yield app
            app = None if isinstance(app, Starlette) else getattr(app, "app", None)


def _keeps_path(middleware: object) -> bool:
    """Starlette's own middleware changes no path, except the kind that runs the app's code."""
    package, _, module = type(middleware).__module__.rpartition(".")
    return package == "starlette.middleware" and module != "base"


def _is_sessions(cls: object) -> bool:
    return getattr(cls, "__name__", "") == _SESSIONS


def _is_authentication(cls: object) -> bool:
    return isinstance(cls, type) and issubclass(cls, AuthenticationMiddleware)
