"""`expose`: Starlette endpoints and FastAPI routes as tools."""

import asyncio
import copy
import inspect
import sys
import traceback
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NoReturn, Unpack
from urllib.parse import quote

from starlette.applications import Starlette
from starlette.background import BackgroundTask
from starlette.routing import Match, Router

from mcp_asgi import ConfigurationError, Server
from mcp_asgi.expose import (
    METHODS,
    ExposeOptions,
    Operation,
    Segment,
    SubRequest,
    doc_of,
    is_forwarded,
    is_view,
    name_of,
    register,
)
from mcp_asgi.host import Json, Scope, get_logger
from mcp_asgi_starlette.caller import StarletteCaller

logger = get_logger()

_CONNECTION = ("type", "asgi", "http_version", "scheme", "server", "client")
_IDENTITY = ("session", "user", "auth")
_CONFIRM = "mcp_asgi.confirm"
_SESSIONS = "SessionMiddleware"
_TRIMS = ("include", "exclude", "exclude_unset", "exclude_defaults", "exclude_none")


def expose(
    app: Starlette, server: Server, /, *views: Any, **options: Unpack[ExposeOptions]
) -> None:
    """Offer some of the app's endpoints as tools, after they have been routed.

    A view is the endpoint itself, its route's name, or its path as in "/orders/{id}".
    """
    if not isinstance(app, Starlette):
        raise ConfigurationError(
            f"expose() takes the app first, not {app!r}. Include a router in its app before."
        )
    register(server, views, options, partial(_operations, app), partial(_routes, app))


def _flat(routes: Sequence[Any]) -> Sequence[Any]:
    """Newer FastAPI keeps an included router whole, and has this to look inside."""
    flatten = getattr(sys.modules.get("fastapi.routing"), "iter_route_contexts", None)
    return list(flatten(routes)) if flatten else routes


def _chains(routes: Sequence[Any], mounts: tuple[Any, ...] = ()) -> Iterator[tuple[Any, ...]]:
    """Yield each HTTP route, after the mounts that lead to it."""
    for route in _flat(routes):
        if hasattr(route, "routes"):
            yield from _chains(route.routes, (*mounts, route))
        elif hasattr(getattr(route, "route", route), "methods"):
            yield (*mounts, route)


def _part(route: Any) -> str:
    """What a route or a mount adds to the path. A `Host` adds nothing."""
    path: str = getattr(route, "path_format", None) or ""
    return path.removesuffix("/{path}") if hasattr(route, "routes") else path


def _routes(app: Starlette) -> Iterator[tuple[str, Any, Any]]:
    for chain in _chains(app.routes):
        yield "".join(map(_part, chain)), chain[-1].endpoint, chain


def _operations(app: Starlette, view: Any) -> Iterator[Operation]:
    for path, endpoint, chain in _routes(app):
        if not is_view(view, endpoint, ":".join(each.name for each in chain if each.name), path):
            continue
        route, targets = chain[-1], _watch_routers(app, chain)
        segments = {
            key: Segment.of(converter, converter.to_string)
            for each in chain
            for key, converter in each.param_convertors.items()
            if f"{{{key}}}" in _part(each)
        }
        is_api = hasattr(route, "dependant")
        for method in METHODS:
            handler = getattr(endpoint, method.lower(), None) if inspect.isclass(endpoint) else None
            if method in route.methods if route.methods else handler:
                yield Operation(
                    name_of(endpoint, route.name),
                    method,
                    path,
                    segments,
                    partial(_send, app, targets),
                    description=None if is_api else doc_of(handler, endpoint),
                    site=app,
                    openapi=partial(_openapi, route, method) if is_api else None,
                    keeps_to_schema=is_api
                    and route.response_model_by_alias
                    and not any(getattr(route, f"response_model_{each}") for each in _TRIMS),
                )


def _openapi(route: Any, method: str) -> tuple[Json, Json]:
    from fastapi.openapi.utils import get_openapi

    # A route that the API's documentation leaves out can still be named here.
    route = copy.copy(route) if not hasattr(route, "original_route") else _listed(route)
    vars(route)["include_in_schema"] = True
    document = get_openapi(title="-", version="0", routes=[route])
    operation = document["paths"][route.path_format][method.lower()]
    return operation, document.get("components", {}).get("schemas", {})


def _listed(context: Any) -> Any:
    return type("Listed", (type(context),), {})(context.route, context._route_context)


def _watch_routers(app: Starlette, chain: tuple[Any, ...]) -> dict[int, Any]:
    """Hook each router on the way, as any app or mount may have middleware that rewrites paths.

    Return what `_resolve` must find at each, by the router's id.
    """
    targets = {}
    mounted = (getattr(mount, "_base_app", mount.app) for mount in chain[:-1])
    for depth, each in enumerate([app, *mounted]):
        if isinstance(router := getattr(each, "router", each), Router):
            targets[id(router)] = (chain[-1].endpoint, "".join(map(_part, chain[depth:])))
            if getattr(router.middleware_stack, "func", None) is not _at_router:
                router.middleware_stack = partial(_at_router, router, router.middleware_stack)
    return targets


async def _at_router(router: Router, inner: Any, scope: Scope, receive: Any, send: Any) -> None:
    if _CONFIRM in scope:
        sub, targets = scope[_CONFIRM]
        if target := targets.pop(id(router), None):  # Once: the view may call the app itself.
            _confirm(sub, target, router, scope)
    await inner(scope, receive, send)


def _confirm(sub: SubRequest, target: Any, router: Router, scope: Scope) -> None:
    def resolve() -> Json | None:
        found = _resolve(router.routes, dict(scope))
        return found[1] if found and found[0] == target else None

    sub.confirm((id(router), scope["method"], scope.get("root_path"), scope["path"]), resolve)


def _resolve(routes: Sequence[Any], scope: Scope, path: str = "") -> tuple[Any, Json] | None:
    """Choose a route as the router will. Return its endpoint and path, and the parameters."""
    for route in routes:
        match, child = route.matches(scope)
        if match is not Match.FULL:
            continue
        if "endpoint" not in child:  # One of FastAPI's included routers.
            inner = [each for each in _flat([route]) if getattr(each, "route", each) is not route]
            return _resolve(inner, scope, path)
        if hasattr(route, "routes"):
            return _resolve(route.routes, scope | child, path + _part(route))
        return (child["endpoint"], path + _part(route)), child["path_params"]
    return None


class _Scope(dict[str, Any]):
    """Keeps the caller's session, and a token's user, when the app's middleware sets them again.

    Only once each: further middleware is that of a part of the site with logins of its own.
    """

    kept: set[str]

    def __setitem__(self, key: str, value: Any) -> None:
        if key in self.kept:
            self.kept.remove(key)
        else:
            super().__setitem__(key, value)


def _scope(app: Starlette, caller: StarletteCaller, sub: SubRequest) -> _Scope:
    outer = caller.request.scope
    scope = _Scope({key: outer[key] for key in _CONNECTION + _IDENTITY if key in outer})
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
    vouched = caller.given_user is not None and caller.given_user is outer.get("user")
    scope.kept = outer.keys() & (_IDENTITY if vouched else ("session",))
    if not any(getattr(each.cls, "__name__", "") == _SESSIONS for each in app.user_middleware):
        scope.kept.discard("session")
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
        matches = ((route, *route.matches(scope)) for route in _flat(routes))
        mount, child = next(((r, c) for r, match, c in matches if match is Match.FULL), (None, {}))
        if mount is None or not hasattr(mount, "routes"):
            raise ConfigurationError(
                "expose() was given an app that this server is not mounted in."
            )
        scope, routes = scope | child, mount.routes
    outside = {"path_params": scope["path_params"], "app_root_path": root, "router": router}
    return scope["root_path"], outside


async def _send(app: Starlette, targets: dict[int, Any], sub: SubRequest) -> None:
    caller = sub.caller(StarletteCaller)
    scope, client = _scope(app, caller, sub), _Client(sub)
    _confirm(sub, targets[id(app.router)], app.router, scope)
    scope[_CONFIRM] = (sub, dict(targets))
    async with caller.second_request():
        try:
            await app(scope, client.receive, client.send)
        except Exception as error:
            client.failed(error)
        finally:
            client.over.set()
    caller.view_cookies = [*caller.view_cookies, *sub.answer.cookies]
    if client.unfit is not None:
        raise client.unfit
    if not client.complete:
        sub.answer.status = 500
    sub.answer.user = scope.get("user")


class _Client:
    """The server's side of one ASGI request."""

    complete = False
    unfit: BaseException | None = None
    _asked = _hung_up = False

    def __init__(self, sub: SubRequest) -> None:
        self._sub = sub
        self.over = asyncio.Event()

    async def receive(self) -> Scope:
        if not self._asked:
            self._asked = True
            return {"type": "http.request", "body": self._sub.body}
        await self.over.wait()
        return {"type": "http.disconnect"}

    async def send(self, message: Any) -> None:
        if message["type"] == "http.response.start":
            raw = message.get("headers", ())
            headers = ((name.decode("latin-1"), value.decode("latin-1")) for name, value in raw)
            self._sub.answer.start(message["status"], headers)
        try:
            wants_more = self._sub.collect(message.get("body", b""))
        except BaseException as problem:
            self.unfit = problem
            self._hang_up()
        if message["type"] == "http.response.body" and not message.get("more_body"):
            self.complete = True
            self.over.set()
        elif not wants_more:
            self.complete = True
            self._hang_up()
        elif message.get("more_body"):
            await asyncio.sleep(0)  # A stream that never waits must not hold the loop.

    def _hang_up(self) -> NoReturn:
        self._hung_up = True
        self.over.set()
        raise OSError("The tool has stopped reading.") from None  # As at a disconnect.

    def failed(self, error: Exception) -> None:
        """A background task's failure undoes nothing. A dependency's may be that of a commit."""
        frames = traceback.walk_tb(error.__traceback__)
        if any(frame.f_code is BackgroundTask.__call__.__code__ for frame, _ in frames):
            logger.error("%s failed after its response", self._sub.call.params.name, exc_info=error)
        elif not self._hung_up:
            self._sub.answer.status, self._sub.answer.error = 500, error
