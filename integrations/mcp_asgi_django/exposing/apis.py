"""The operations of REST framework views and of Ninja, with their OpenAPI descriptions."""

import inspect
import json
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from mcp_asgi.expose import JSON, METHODS, Operation, doc_of, is_view, name_of
from mcp_asgi.host import Json


def from_rest_framework(base: Operation, callback: Any, pattern: Any) -> Iterator[Operation]:
    from mcp_asgi_django.exposing.rest_auth import login_problem  # It needs REST framework.

    if "format" in base.segments:  # A router's second form of each URL, as in "/orders.json".
        return
    cls, actions = callback.cls, getattr(callback, "actions", None)
    for method in METHODS:
        action = actions.get(method.lower()) if actions else None
        handler = getattr(cls, action or "" if actions else method.lower(), None)
        if handler is not None and method.lower() in cls.http_method_names:
            doc = doc_of(handler, cls)
            if action and doc and not doc_of(handler):  # The class's docstring covers all actions.
                doc = f"{action.replace('_', ' ').capitalize()}: {doc}"
            yield replace(
                base,
                name=name_of(cls) + (f"_{action}" if action else ""),
                method=method,
                action=action,
                login_problem=login_problem(callback),
                description=None if _is_spectacular(cls) and doc_of(handler) else doc,
                openapi=partial(_rest_openapi, callback, method, base.path, str(pattern.pattern)),
            )


def _is_spectacular(cls: Any) -> bool:
    return any(each.__module__.startswith("drf_spectacular") for each in type(cls.schema).__mro__)


def _rest_openapi(callback: Any, method: str, path: str, regex: str) -> tuple[Json, Json]:
    describe = _by_spectacular if _is_spectacular(callback.cls) else _by_rest_framework
    try:
        operation, components = _as_json(describe(callback, method, path, regex))
    except Exception as error:
        raise ValueError(
            f"REST framework cannot describe its {method} ({type(error).__name__}: {error}). "
            "It needs uritemplate and inflection, and runs get_serializer() without a user"
        ) from error
    operation = operation or {}
    if method in ("POST", "PUT", "PATCH") and not hasattr(callback.cls, "get_serializer"):
        operation.setdefault("requestBody", {"content": {JSON: {}}})  # It may read anything.
    return operation, components


def _by_spectacular(callback: Any, method: str, path: str, regex: str) -> tuple[Json, Json]:
    from drf_spectacular.generators import SchemaGenerator
    from drf_spectacular.settings import spectacular_settings

    generator: Any = SchemaGenerator()  # type: ignore[no-untyped-call]
    view = generator.create_view(callback, method)
    view.request = spectacular_settings.GET_MOCK_REQUEST(method, path, view, None)
    operation = view.schema.get_operation(path, regex, "^/", method, generator.registry)
    return operation, generator.registry.build({}).get("schemas", {})


def _by_rest_framework(callback: Any, method: str, path: str, regex: str) -> tuple[Json, Json]:
    from django.http import HttpRequest
    from rest_framework.request import Request
    from rest_framework.schemas.openapi import AutoSchema, SchemaGenerator

    request = HttpRequest()
    request.method = method
    view = SchemaGenerator().create_view(callback, method, Request(request, authenticators=()))
    view.swagger_fake_view = True  # By custom, this tells a view that it is only being described.
    if not isinstance(view.schema, AutoSchema):
        view.schema = AutoSchema()
    schema = view.schema
    schema.view = view
    # Not `get_operation`: we need neither its id nor its tags, and the id can fail to be made.
    operation = {"parameters": schema.get_path_parameters(path, method)}
    if (
        method == "GET"
        and not getattr(view, "detail", False)
        and not path.rstrip("/").endswith("}")
    ):
        operation["parameters"] += schema.get_pagination_parameters(path, method)
        operation["parameters"] += schema.get_filter_parameters(path, method)
    components = schema.get_components(path, method)
    if body := schema.get_request_body(path, method):
        operation["requestBody"] = body | {"required": method != "PATCH"}
    return operation, components


def ninja_operations(callback: Any) -> list[Any]:
    """Ninja routes a closure over the object that has a path's operations."""
    view = inspect.unwrap(callback)
    if getattr(view, "__module__", None) != "ninja.operation":
        return []
    owner = getattr(view, "__self__", None) or inspect.getclosurevars(view).nonlocals.get("self")
    return getattr(owner, "operations", [])


def from_ninja(
    base: Operation, operations: list[Any], view: Any, namespace: str
) -> Iterator[Operation]:
    for each in operations:
        name = namespace + (getattr(each, "url_name", None) or each.view_func.__name__)
        if is_view(view, each.view_func, name, base.path):
            trims = each.exclude_unset or each.exclude_defaults or each.exclude_none
            for method in (method for method in METHODS if method in each.methods):
                yield replace(
                    base,
                    name=name_of(each.view_func),
                    method=method,
                    openapi=partial(_ninja_openapi, each),
                    keeps_to_schema=not trims,
                )


def _ninja_openapi(operation: Any) -> tuple[Json, Json]:
    from ninja.openapi.schema import OpenAPISchema

    class OneOperation(OpenAPISchema):
        def get_paths(self) -> Json:
            return {}

    document = OneOperation(operation.api, "")
    details, components = _as_json((document.operation_details(operation), document.schemas))
    return details, components


def _as_json(value: Any) -> Any:
    """Descriptions hold lazy strings, tuples and decimals."""

    def plain(other: Any) -> Any:
        return float(other) if hasattr(other, "__float__") else str(other)

    return json.loads(json.dumps(value, default=plain))
