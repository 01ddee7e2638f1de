"""The operations of Django Ninja, with their OpenAPI descriptions."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

lazy from ninja.openapi.schema import OpenAPISchema

from mcp_asgi.expose import METHODS, Call, Operation, WrongUser, as_json, enclosed, name_of
from mcp_asgi.host import Json, is_logged_in
from mcp_asgi_django.exposing.permissions import trial_request, without_arguments


def operations_at(callback: Any) -> list[Any]:
    """Ninja routes a closure over the object that has a path's operations."""
    if getattr(callback, "__module__", None) != "ninja.operation":
        return []
    view = inspect.unwrap(callback)
    owner = getattr(view, "__self__", None) or next(enclosed(view, "self"), None)
    return getattr(owner, "operations", [])


def url_name(operation: Any) -> str:
    return str(getattr(operation, "url_name", None) or operation.view_func.__name__)


def membership(api: Any) -> Callable[[Any], bool]:
    """Return a test of whether a routed operation belongs to an API or a router."""
    if not hasattr(api, "path_operations"):
        return lambda operation: operation.api is api
    functions = set(_functions_of(api))  # What is routed is a copy of the router's operation.
    return lambda operation: inspect.unwrap(operation.view_func) in functions


def _functions_of(router: Any) -> Iterator[Any]:
    for view in router.path_operations.values():
        yield from (inspect.unwrap(each.view_func) for each in view.operations)
    for _, child, *_ in router._routers:
        yield from _functions_of(child)


def operations(base: Operation, routed: list[Any], namespace: str) -> Iterator[Operation]:
    for each in routed:
        trims = each.exclude_unset or each.exclude_defaults or each.exclude_none
        callbacks = _callbacks(each)
        for method in (method for method in METHODS if method in each.methods):
            yield replace(
                base,
                name=name_of(each.view_func),
                method=method,
                operation_id=each.operation_id,
                route_name=namespace + url_name(each),
                tags=each.tags or (),
                in_bulk=each.include_in_schema,
                openapi=partial(_openapi, each),
                is_exact=True,
                keeps_to_schema=not trims,
                refusals=[partial(_refuses, callbacks, method, base.path)] if callbacks else [],
            )


def _openapi(operation: Any, with_output: bool) -> tuple[Json, Json]:
    document = _empty_document(with_output)(operation.api, "")
    details, components = as_json((document.operation_details(operation), document.schemas))
    return details, components


@lru_cache
def _empty_document(with_output: bool) -> Any:

    class OneOperation(OpenAPISchema):
        def get_paths(self) -> Json:
            return {}

        def responses(self, operation: Any) -> Any:
            return super().responses(operation) if with_output else {}

    return OneOperation


def _callbacks(operation: Any) -> Sequence[Any]:
    """The operation's `auth=`, if it can be tried without a loop."""
    callbacks: Sequence[Any] = operation.auth_callbacks
    waits = (getattr(it, "is_async", False) or inspect.iscoroutinefunction(it) for it in callbacks)
    return () if any(waits) else callbacks


def _refuses(callbacks: Sequence[Any], method: str, path: str, call: Call) -> bool:
    return not any(it(without_arguments(trial_request(call, method, path))) for it in callbacks)


def fallbacks(callback: Any, method: str) -> Sequence[Any]:
    """The `auth=` of an operation that has several, the last of which may let anyone in."""
    found = (_callbacks(each) for each in operations_at(callback) if method in each.methods)
    return callbacks if len(callbacks := next(found, ())) > 1 else ()


def require_user(callbacks: Sequence[Any], probe: Any) -> None:
    try:
        found = next(filter(None, (callback(probe) for callback in callbacks)), None)
    except Exception:
        return  # The view will refuse these credentials itself, in its own words.
    if found is not None and not is_logged_in(found):
        raise WrongUser
