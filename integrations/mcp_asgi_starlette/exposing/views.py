"""`expose`: Starlette endpoints and FastAPI routes as tools."""

import copy
import inspect
from collections.abc import Iterator
from functools import partial
from typing import Any, Unpack

from starlette.applications import Starlette

from mcp_asgi import ConfigurationError, Server
from mcp_asgi.expose import (
    ACT_AS_FIX,
    METHODS,
    ExposeOptions,
    Operation,
    Segment,
    View,
    doc_of,
    is_view,
    name_of,
    register,
)
from mcp_asgi.host import Json
from mcp_asgi_starlette.exposing import middleware
from mcp_asgi_starlette.exposing.routes import Chain, chains, path_part
from mcp_asgi_starlette.exposing.subrequest import send

_TRIMS = ("include", "exclude", "exclude_unset", "exclude_defaults", "exclude_none")


def expose(
    app: Starlette, server: Server, /, *views: View, **options: Unpack[ExposeOptions]
) -> None:
    """Offer some of the app's endpoints as tools, after they have been routed.

    A view is the endpoint itself, its route's name, or its path as in "/orders/{id}".
    """
    if not isinstance(app, Starlette):
        raise ConfigurationError(
            f"expose() takes the app first, not {app!r}. Include a router in its app before."
        )
    register(server, views, options, partial(_operations, app), partial(_routes, app))


def _routes(app: Starlette) -> Iterator[tuple[str, Any, Any]]:
    for chain in chains(app.routes):
        yield "".join(map(path_part, chain)), chain[-1].endpoint, chain


def _operations(app: Starlette, view: View) -> Iterator[Operation]:
    for path, endpoint, chain in _routes(app):
        if not is_view(view, endpoint, ":".join(each.name for each in chain if each.name), path):
            continue
        route, targets = chain[-1], middleware.install(app, chain)
        segments = {
            key: Segment.of(converter, converter.to_string)
            for each in chain
            for key, converter in each.param_convertors.items()
            if f"{{{key}}}" in path_part(each)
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
                    partial(send, app, targets),
                    description=None if is_api else doc_of(handler, endpoint),
                    site=app,
                    login_problem=_login_problem(chain),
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


def _login_problem(chain: Chain) -> str | None:
    if middleware.has_inner_login(chain):
        return f"it is under a mount with an AuthenticationMiddleware of its own. {ACT_AS_FIX}"
    dependant = getattr(chain[-1], "dependant", None)
    if dependant is not None and _reads_credentials(dependant):
        return f"it or a dependency reads credentials from the request. {ACT_AS_FIX}"
    return None


def _reads_credentials(dependant: Any) -> bool:
    """Whether there is a security scheme, or a parameter for a cookie or for `Authorization`."""
    from fastapi.security.base import SecurityBase

    return (
        isinstance(dependant.call, SecurityBase)
        or bool(dependant.cookie_params)
        or any(each.alias.lower() == "authorization" for each in dependant.header_params)
        or any(map(_reads_credentials, dependant.dependencies))
    )
