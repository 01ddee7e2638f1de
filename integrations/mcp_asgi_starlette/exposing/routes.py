"""Read an app's routes, and find the one that a request leads to."""

import sys
from collections.abc import Iterator, Sequence
from typing import Any

from starlette.routing import Match

from mcp_asgi.host import Json, Scope

Chain = tuple[Any, ...]  # A route, after the mounts that lead to it.
ExposedRoute = tuple[Any, str]  # An endpoint and its path.


def flatten(routes: Sequence[Any]) -> Sequence[Any]:
    """Newer FastAPI keeps an included router whole, and has this to look inside."""
    contexts = getattr(sys.modules.get("fastapi.routing"), "iter_route_contexts", None)
    return list(contexts(routes)) if contexts else routes


def chains(routes: Sequence[Any], mounts: Chain = ()) -> Iterator[Chain]:
    """Yield each HTTP route, after the mounts that lead to it."""
    for route in flatten(routes):
        if hasattr(route, "routes"):
            yield from chains(route.routes, (*mounts, route))
        elif hasattr(getattr(route, "route", route), "methods"):
            yield (*mounts, route)


def path_part(route: Any) -> str:
    """What a route or a mount adds to the path. A `Host` adds nothing."""
    path: str = getattr(route, "path_format", None) or ""
    return path.removesuffix("/{path}") if hasattr(route, "routes") else path


def resolve(
    routes: Sequence[Any], scope: Scope, path: str = ""
) -> tuple[ExposedRoute, Json] | None:
    """Choose a route as the router will. Return its endpoint and path, and the parameters."""
    for route in routes:
        match, child = route.matches(scope)
        if match is not Match.FULL:
            continue
        if "endpoint" not in child:  # One of FastAPI's included routers.
            return resolve(_candidates(route, child), scope, path)
        if hasattr(route, "routes"):
            return resolve(route.routes, scope | child, path + path_part(route))
        return (child["endpoint"], path + path_part(route)), child["path_params"]
    return None


def _candidates(router: Any, child: Scope) -> Sequence[Any]:
    """FastAPI may have noted which route it chose. That saves a search through all of them."""
    chosen = None
    while noted := child.get("fastapi", {}).get("included_match"):
        _, child, _, chosen = noted
    if getattr(chosen, "dependant", None) is not None:
        return [chosen]
    return [each for each in flatten([router]) if getattr(each, "route", each) is not router]
