"""`expose`: Starlette endpoints and FastAPI routes as tools."""

import inspect
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any, Unpack

from starlette.applications import Starlette
from starlette.authentication import has_required_scope
from starlette.routing import Mount, Router
lazy from fastapi.security.base import SecurityBase

from mcp_asgi import ConfigurationError, Server
from mcp_asgi.expose import (
    ACT_AS_FIX,
    FORM,
    JSON,
    METHODS,
    Call,
    ExposeOptions,
    Operation,
    Segment,
    Site,
    View,
    doc_of,
    enclosed,
    is_ours,
    is_view,
    name_of,
    query_names,
    register,
    used_by,
)
from mcp_asgi_starlette.exposing import middleware
from mcp_asgi_starlette.exposing.routes import Chain, chains, path_part
from mcp_asgi_starlette.exposing.subrequest import send
lazy from mcp_asgi_starlette.exposing import fastapi  # It needs FastAPI.


def expose(
    app: Starlette, server: Server, /, *views: View | Mount, **options: Unpack[ExposeOptions]
) -> None:
    """Offer some of the app's endpoints as tools, or whole APIs, after they have been routed.

    A view is the endpoint itself, its route's name, or its path as in "/orders/{id}".
    An API is a router, a mounted app, or the app itself.
    """
    if not isinstance(app, Starlette):
        raise ConfigurationError(
            f"expose() takes the app first, not {app!r}. Include a router in its app before."
        )
    register(server, views, options, _App(app))


class _App(Site):
    def __init__(self, app: Starlette) -> None:
        self._app = app

    def routes(self) -> Iterator[tuple[str, Any, Chain]]:
        for chain in chains(self._app.routes):
            yield "".join(map(path_part, chain)), chain[-1].endpoint, chain

    def find(self, view: Any) -> Iterator[Operation]:
        for path, endpoint, chain in self.routes():
            if is_view(view, endpoint, _route_name(chain), path):
                yield from self._operations(path, chain)

    def find_all(self, api: Any) -> Iterator[Operation] | None:
        return self._routed_by(api) if isinstance(api, Starlette | Router | Mount) else None

    def _routed_by(self, api: Starlette | Router | Mount) -> Iterator[Operation]:
        middleware.add_to(self._app)
        # Older FastAPI copies the routes of a router that it includes, but not their endpoints.
        ends = defaultdict(list)
        for *_, route in chains(api.routes):
            ends[id(route.endpoint)].append(route.path_format)
        for path, endpoint, chain in self.routes():
            if path.endswith(tuple(ends[id(endpoint)])) and not is_ours(endpoint):
                yield from self._operations(path, chain)

    def _operations(self, path: str, chain: Chain) -> Iterator[Operation]:
        route, endpoint, problem = chain[-1], chain[-1].endpoint, None
        try:
            targets = middleware.install(self._app, chain)
        except ValueError as error:
            targets, problem = {}, str(error)
        segments = {
            key: Segment.of(converter, converter.to_string)
            for each in chain
            for key, converter in each.param_convertors.items()
            if f"{{{key}}}" in path_part(each)
        }
        for method in METHODS:
            handler = getattr(endpoint, method.lower(), None) if inspect.isclass(endpoint) else None
            if not (method in route.methods if route.methods else handler):
                continue
            operation = Operation(
                name_of(endpoint, route.name),
                method,
                path,
                segments,
                partial(send, self._app, targets),
                site=self._app,
                problem=problem,
                login_problem=_login_problem(chain),
                route_name=_route_name(chain),
                in_bulk=route.include_in_schema,
            )
            if hasattr(route, "dependant"):
                fastapi.describe(operation, route, is_mounted=len(chain) > 1)
            else:
                _describe(operation, handler, endpoint)
            yield operation


def _describe(operation: Operation, handler: Any, endpoint: Any) -> None:
    function = handler or endpoint
    operation.description = doc_of(handler, endpoint)
    operation.reads_query = query_names(function)
    operation.body_type = FORM if "form" in used_by(function) else JSON
    operation.refusals = [_lacks(tuple(each)) for each in enclosed(function, "scopes_list")]


@cache
def _lacks(scopes: tuple[str, ...]) -> Callable[[Call], bool]:
    """The check that `requires` makes."""
    return lambda call: not has_required_scope(call.caller.request, scopes)


def _route_name(chain: Chain) -> str:
    return ":".join(each.name for each in chain if each.name)


def _login_problem(chain: Chain) -> str | None:
    if middleware.has_inner_login(chain):
        return f"it is under a mount with an AuthenticationMiddleware of its own. {ACT_AS_FIX}"
    dependant = getattr(chain[-1], "dependant", None)
    if dependant is not None and _reads_credentials(dependant):
        return f"it or a dependency reads credentials from the request. {ACT_AS_FIX}"
    return None


def _reads_credentials(dependant: Any) -> bool:
    """Whether there is a security scheme, or a parameter for a cookie or for `Authorization`."""
    return (
        isinstance(dependant.call, SecurityBase)
        or bool(dependant.cookie_params)
        or any(each.alias.lower() == "authorization" for each in dependant.header_params)
        or any(map(_reads_credentials, dependant.dependencies))
    )
