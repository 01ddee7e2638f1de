"""What FastAPI knows of a route: its OpenAPI description, and the dependencies that guard it."""

import copy
import inspect
import re
from collections.abc import Awaitable, Callable, Iterator
from functools import lru_cache, partial
from typing import Any

from fastapi import Depends, Security
from fastapi.openapi.utils import get_openapi
from fastapi.security.base import SecurityBase
from starlette.exceptions import HTTPException

from mcp_asgi.expose import Call, Operation
from mcp_asgi.host import Json

_TRIMS = ("include", "exclude", "exclude_unset", "exclude_defaults", "exclude_none")
_REFUSES = re.compile(r"\b40[13]\b|forbidden|unauthori[sz]ed|denied", re.IGNORECASE)
_NEEDS_REQUEST = (
    *("path_params", "query_params", "body_params", "request_param_name"),
    *("http_connection_param_name", "response_param_name", "background_tasks_param_name"),
)


def describe(operation: Operation, route: Any, is_mounted: bool) -> None:
    operation.operation_id = route.operation_id
    operation.tags = [str(getattr(tag, "value", tag)) for tag in route.tags]
    operation.openapi, operation.is_exact = partial(_openapi, route, operation.method), True
    operation.keeps_to_schema = route.response_model_by_alias and not any(
        getattr(route, f"response_model_{each}") for each in _TRIMS
    )
    if not is_mounted:  # A mounted app has its own `dependency_overrides` and middleware.
        operation.refusals = list(_refusals(route))


def _openapi(route: Any, method: str, with_output: bool) -> tuple[Json, Json]:
    route = copy.copy(route) if not hasattr(route, "original_route") else _copy_of(route)
    # A route that the API's documentation leaves out can still be named here.
    vars(route)["include_in_schema"] = True
    if not with_output:
        # With a default response, FastAPI does not spend time on describing its own errors.
        vars(route).update(response_field=None, response_fields={}, responses={"default": {}})
    document = get_openapi(title="-", version="0", routes=[route])
    operation = document["paths"][route.path_format][method.lower()]
    return operation, document.get("components", {}).get("schemas", {})


def _copy_of(context: Any) -> Any:
    cls: Any = type(context)
    return _with_attributes(cls)(context.route, context._route_context)


@lru_cache
def _with_attributes(cls: type) -> type:
    """FastAPI's own class has slots, and a subclass has none."""
    return type("Route", (cls,), {})


def _refusals(route: Any) -> Iterator[Callable[[Call], Awaitable[bool]]]:
    """Only dependencies that go by the caller's credentials alone can be tried for a list."""
    for each in route.dependant.dependencies:
        parts = list(_parts(each))
        has_login = any(isinstance(part.call, SecurityBase) for part in parts)
        own = (part for part in parts if not isinstance(part.call, SecurityBase))
        needs_request = any(getattr(part, name) for part in own for name in _NEEDS_REQUEST)
        if has_login and not needs_request and _is_permission_check(each.call):
            yield _refusal(each.call, tuple(each.own_oauth_scopes or ()))


def _is_permission_check(dependency: Any) -> bool:
    """Another dependency may do what a list must not, such as use up a credit."""
    function = dependency if inspect.isroutine(dependency) else type(dependency).__call__
    code = getattr(inspect.unwrap(function), "__code__", None)
    used = (*code.co_names, *(it for it in code.co_consts if type(it) is int)) if code else ()
    return any(_REFUSES.search(str(each)) for each in used)


def _parts(dependant: Any) -> Iterator[Any]:
    yield dependant
    for each in dependant.dependencies:
        yield from _parts(each)


@lru_cache(4096)
def _refusal(dependency: Any, scopes: tuple[str, ...]) -> Callable[[Call], Awaitable[bool]]:
    guard = Security(dependency, scopes=scopes) if scopes else Depends(dependency)

    async def refuses(call: Call) -> bool:
        try:
            await call.caller.check(guard, call.job)
        except HTTPException as error:
            return error.status_code in (401, 403)
        return False

    return refuses
