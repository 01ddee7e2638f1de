"""`expose`: Starlette endpoints and FastAPI routes as tools."""

import asyncio
import copy
import inspect
import sys
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, Unpack
from urllib.parse import quote

from starlette.applications import Starlette
from starlette.routing import Match

from mcp_asgi.asgi import Scope
from mcp_asgi.protocol.errors import ConfigurationError, ToolError
from mcp_asgi.protocol.jsonrpc import Json
from mcp_asgi.server.call import Call
from mcp_asgi.server.server import Server
from mcp_asgi.views.naming import doc_of, is_view, name_of
from mcp_asgi.views.operation import (
    METHODS,
    Answer,
    Operation,
    Outgoing,
    Segment,
    cookies_can_go,
    is_forwarded,
    logger,
)
from mcp_asgi.views.tools import ExposeOptions, register
from mcp_asgi_starlette.caller import StarletteCaller
from mcp_asgi_starlette.exchange import EXCHANGE

_CONNECTION = ("type", "asgi", "http_version", "scheme", "server", "client")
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
    register(server, views, options, lambda view: list(_operations(app, view)))
    if getattr(app.router.middleware_stack, "func", None) is not _at_router:
        app.router.middleware_stack = partial(_at_router, app.router.middleware_stack)


async def _at_router(router: Any, scope: Scope, receive: Any, send: Any) -> None:
    """Middleware may have rewritten a sub-request's path, so that it leads elsewhere now."""
    if confirm := scope.pop(_CONFIRM, None):
        confirm(scope)
    await router(scope, receive, send)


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


def _operations(app: Starlette, view: Any) -> Iterator[Operation]:
    for chain in _chains(app.routes):
        route, path = chain[-1], "".join(map(_part, chain))
        endpoint = route.endpoint
        name = ":".join(each.name for each in chain if each.name)
        if not is_view(view, endpoint, name, path):
            continue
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
                    partial(_send, app, (endpoint, path)),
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


def _scope(app: Starlette, caller: StarletteCaller, outgoing: Outgoing) -> _Scope:
    outer = caller.request.scope
    scope = _Scope({key: outer[key] for key in _CONNECTION if key in outer})
    root, outside = _root(app, outer)
    # `FastAPI(root_path=...)` leaves the prefix out of the path, and guards go by what they see.
    path = (root if outer["path"].startswith(root + "/") else "") + outgoing.path
    headers = [each for each in outer["headers"] if is_forwarded(each[0].decode("latin-1"))]
    headers += [(name.encode(), value.encode()) for name, value in outgoing.headers.items()]
    scope.update(
        outside,
        method=outgoing.method,
        root_path=root,
        path=path,
        raw_path=quote(path).encode(),
        query_string=outgoing.query.encode(),
        headers=headers,
        state=dict(outer.get("state", {})),
    )
    vouched = caller.given_user is not None and caller.given_user is outer.get("user")
    shared = ("session", "user", "auth") if vouched else ("session",)
    scope.kept = outer.keys() & shared
    scope.update({key: outer[key] for key in scope.kept})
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


async def _send(app: Starlette, target: Any, call: Call, outgoing: Outgoing) -> Answer:
    caller = call.caller
    if not isinstance(caller, StarletteCaller):
        raise ToolError("This tool is a view, which runs only where its app serves the request.")
    scope = _scope(app, caller, outgoing)
    confirmed = None

    def confirm(current: Scope) -> None:
        nonlocal confirmed
        if confirmed != (where := (current["method"], current.get("root_path"), current["path"])):
            found = _resolve(app.routes, dict(current))
            outgoing.confirm(found[1] if found and found[0] == target else None)
            confirmed = where

    confirm(scope)  # Before any middleware, as some serve paths themselves.
    scope[_CONFIRM] = confirm
    client = _Client(call, outgoing)
    try:
        await app(scope, client.receive, client.send)
    except Exception as error:
        client.failed(error)
    finally:
        client.over.set()
    if client.cookies:
        _pass_on(client.cookies, caller, call)
    if client.unfit is not None:
        raise client.unfit
    if not client.complete:
        client.answer.status = 500
    client.answer.user = scope.get("user")
    return client.answer


class _Client:
    """The server's side of one ASGI request."""

    complete = False
    unfit: BaseException | None = None
    _asked = False

    def __init__(self, call: Call, outgoing: Outgoing) -> None:
        self._call, self._outgoing = call, outgoing
        self.answer = Answer()
        self.cookies: list[tuple[bytes, bytes]] = []
        self.over = asyncio.Event()

    async def receive(self) -> Scope:
        if not self._asked:
            self._asked = True
            return {"type": "http.request", "body": self._outgoing.body}
        await self.over.wait()
        return {"type": "http.disconnect"}

    async def send(self, message: Any) -> None:
        if message["type"] == "http.response.start":
            self.answer.status = message["status"]
            for name, value in message.get("headers", ()):
                self.answer.headers[name.decode("latin-1").lower()] = value.decode("latin-1")
                if name.lower() == b"set-cookie":
                    self.cookies.append((name, value))
        try:
            self._outgoing.collect(self.answer, message.get("body", b""), self._call)
        except BaseException as problem:
            self.unfit = problem
            self.over.set()
            raise OSError("The tool has stopped reading.") from None  # As at a disconnect.
        if message["type"] == "http.response.body" and not message.get("more_body"):
            self.complete = True
            self.over.set()
        elif message.get("more_body"):
            await asyncio.sleep(0)  # A stream that never waits must not hold the loop.

    def failed(self, error: Exception) -> None:
        if self.complete and self.answer.status < 500:  # As a background task may.
            logger.error("%s failed after its response", self._call.params.name, exc_info=error)
        else:
            self.answer.status, self.answer.error = 500, error


def _pass_on(cookies: list[tuple[bytes, bytes]], caller: StarletteCaller, call: Call) -> None:
    if caller.answered and caller.session is not None:  # The core reports a write to that.
        name = caller.middleware_options(_SESSIONS).get("session_cookie", "session")
        cookies = [each for each in cookies if not each[1].startswith(f"{name}=".encode())]
    names = (value.partition(b"=")[0].decode("latin-1") for _, value in cookies)
    exchange = caller.request.scope.get(EXCHANGE)
    if cookies and cookies_can_go(call, names) and exchange is not None:
        if isinstance(exchange.added_headers, list):  # FastAPI's dependencies add to it too.
            exchange.added_headers += cookies
        else:
            exchange.added_headers = cookies
