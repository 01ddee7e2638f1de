"""The operations of REST framework views."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from rest_framework.permissions import AllowAny
from rest_framework.views import APIView

from mcp_asgi.expose import METHODS, Operation, doc_of, enclosed, form_fields, name_of, query_names
from mcp_asgi_django.exposing import rest_auth, rest_schemas
from mcp_asgi_django.exposing.plain import queryset_code, subject_of


def operations(base: Operation, pattern: Any) -> Iterator[Operation]:
    if "format" in base.segments:  # A router's second form of each URL, as in "/orders.json".
        return
    callback = pattern.callback
    cls, actions = callback.cls, getattr(callback, "actions", None)
    view = cls(**callback.initkwargs)
    is_documented = view.schema is not None and not cls.__module__.startswith("drf_")
    base = replace(
        base,
        subject=subject_of(view),
        login_problem=rest_auth.login_problem(callback),
        in_bulk=is_documented,
    )
    for method in METHODS:
        action = actions.get(method.lower()) if actions else None
        handler = getattr(cls, action or "" if actions else method.lower(), None)
        if handler is None or method.lower() not in cls.http_method_names:
            continue
        name = name_of(cls) + (f"_{action}" if action else "")
        operation = replace(base, name=name, method=method, action=action)
        filtering = [] if getattr(view, "detail", False) else queryset_code(cls, method)
        function = next(enclosed(handler, "func"), handler)  # What `api_view` was given.
        operation.reads_query = query_names(function, *filtering)
        operation.reads_form = form_fields(function)
        if not _is_public(view):
            operation.refusals = [partial(rest_auth.refuses, callback, method, base.path)]
        describer = rest_schemas.ViewDescriber(callback, operation, str(pattern.pattern), function)
        operation.openapi = describer.openapi
        describer.add_labels(operation)
        operation.description = operation.description or _description(handler, cls, action)
        yield operation


def _description(handler: Any, cls: Any, action: str | None) -> str | None:
    doc = doc_of(handler, cls)
    if action and doc and not doc_of(handler):  # The class's docstring covers all actions.
        return f"{action.replace('_', ' ').capitalize()}: {doc}"
    return doc


def _is_public(view: Any) -> bool:
    cls = type(view)
    is_usual = all(
        getattr(cls, name) is getattr(APIView, name)
        for name in ("get_permissions", "check_permissions")
    )
    classes = vars(view).get("permission_classes", cls.permission_classes)
    return is_usual and isinstance(classes, list | tuple) and all(c is AllowAny for c in classes)
