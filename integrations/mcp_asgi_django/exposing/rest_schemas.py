"""REST framework views in OpenAPI, by drf-spectacular or the built-in generator."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any

from rest_framework import filters, serializers
from rest_framework.schemas.openapi import SchemaGenerator
lazy from drf_spectacular.drainage import GENERATOR_STATS
lazy from drf_spectacular.generators import SchemaGenerator as Spectacular
lazy from drf_spectacular.openapi import AutoSchema as Usual

from mcp_asgi.expose import FILE, JSON, MULTIPART, Operation, as_json, has_base, used_by
from mcp_asgi.host import Json
from mcp_asgi_django.exposing import forms
from mcp_asgi_django.exposing.rest_serializers import blank_request, encoding_of, schema_of

_USUAL_WRITES = (None, "create", "update", "partial_update")


class ViewDescriber:
    """One method of a view, made as a schema generator makes it: with no user and no arguments."""

    def __init__(self, callback: Any, operation: Operation, regex: str, handler: Any) -> None:
        self._callback, self._regex, self._handler = callback, regex, handler
        self._method, self._path, self._action = operation.method, operation.path, operation.action
        self._is_spectacular = has_base(callback.cls.schema, "drf_spectacular", "AutoSchema")

    @cached_property
    def _generator(self) -> Any:
        if not self._is_spectacular:
            return SchemaGenerator()

        return Spectacular()  # type: ignore[no-untyped-call]

    @cached_property
    def _view(self) -> Any:
        view = self._generator.create_view(self._callback, self._method)
        view.request = blank_request(self._method)
        # By custom, this tells a view that it is only being described.
        view.swagger_fake_view = True
        return view

    def add_labels(self, operation: Operation) -> None:
        """Take what `extend_schema` says of the operation."""
        if not self._is_spectacular:
            operation.tags = getattr(self._callback.cls.schema, "_tags", None) or ()
            return

        with suppress(Exception):  # `openapi` fails too then, and gives the cause.
            schema = self._view.schema
            schema.path, schema.path_prefix, schema.method = self._path, "^/", self._method
            schema.path_regex, schema.registry = self._regex, self._generator.registry
            operation.tags = schema.get_tags()
            operation.in_bulk &= not schema.is_excluded()
            if (chosen := schema.get_operation_id()) != Usual.get_operation_id(schema):
                operation.operation_id = chosen
            if (text := schema.get_description()) != Usual.get_description(schema):
                operation.description = str(text)

    def openapi(self, with_output: bool) -> tuple[Json, Json]:
        try:
            operation, components = as_json(self._describe())
        except Exception as error:
            raise ValueError(
                f"REST framework cannot describe its {self._method} ({type(error).__name__}: "
                f"{error}). It runs get_serializer() without a user"
            ) from error
        return operation, components

    def _describe(self) -> tuple[Json, Json]:
        view, method = self._view, self._method
        writes = method in ("POST", "PUT", "PATCH")
        operation, components = self._by_spectacular() if self._is_spectacular else ({}, {})
        parameters = {(it["in"], it["name"]): it for it in operation.get("parameters", ())}
        if method == "GET":
            for each in self._query_parameters():
                parameters[each["in"], each["name"]] = each
        operation["parameters"] = list(parameters.values())
        if writes and self._is_spectacular and "requestBody" in operation:
            self._mark_files(operation, view.schema.get_request_serializer())
        elif writes and not (self._is_spectacular and hasattr(view, "get_serializer")):
            operation["requestBody"] = self._body()
        if "requestBody" in operation and self._inherits_serializer():
            operation["requestBody"]["required"] = False
        return operation, components

    def _by_spectacular(self) -> tuple[Json, Json]:
        registry = self._generator.registry
        with GENERATOR_STATS.silence():  # Its advice is about the API's own documentation.
            operation = self._view.schema.get_operation(
                self._path, self._regex, "^/", self._method, registry
            )
        return operation or {}, registry.build({}).get("schemas", {})

    def _inherits_serializer(self) -> bool:
        """A viewset's own action is described by the viewset's serializer, used or not."""
        own = getattr(self._handler, "kwargs", {}).keys() & {"serializer_class", "schema"}
        return self._action not in _USUAL_WRITES and not own

    def _query_parameters(self) -> Iterator[Json]:
        view = self._view
        is_list = not getattr(view, "detail", False) and not self._path.rstrip("/").endswith("}")
        # Wagtail's own API lists its parameters so, and its filters describe none.
        kind = "find" if self._action == "find_view" else "known"
        known = set(getattr(view, f"{kind}_query_parameters", ())) - {"_", "format"}
        for name in sorted(known if is_list else known & {"fields"}):
            yield _query(name, {"type": "integer" if name in ("limit", "offset") else "string"})
        if not is_list or (self._is_spectacular and self._action not in (None, "list")):
            return
        if not self._is_spectacular and getattr(view, "pagination_class", None):
            yield from view.pagination_class().get_schema_operation_parameters(view)
        for backend in getattr(view, "filter_backends", None) or ():
            yield from self._filters(backend())

    def _filters(self, backend: Any) -> Iterator[Json]:
        view = self._view
        if isinstance(backend, filters.SearchFilter) and getattr(view, "search_fields", None):
            fields = ", ".join(each.lstrip("^=@$") for each in view.search_fields)
            yield _query(backend.search_param, {"type": "string", "description": f"In {fields}."})
        elif isinstance(backend, filters.OrderingFilter) and (fields := _ordering_fields(view)):
            text = f'One of {fields}. Put "-" before it to reverse.'
            yield _query(backend.ordering_param, {"type": "string", "description": text})
        elif self._is_spectacular:
            return
        elif has_base(backend, "django_filters", "DjangoFilterBackend"):
            if guess := forms.read_model(backend.get_filterset_class(view, _queryset(view))):
                for name, schema in guess.schema["properties"].items():
                    yield _query(name, schema) | {"explode": name not in guess.styles}
        elif hasattr(backend, "get_schema_operation_parameters"):
            yield from backend.get_schema_operation_parameters(view)

    def _body(self) -> Json:
        """With no serializer, the view may read anything."""
        view, used = self._view, used_by(self._handler)
        media_types = [parser.media_type for parser in view.parser_classes]
        serializer = _serializer_of(view, self._method, used)
        if serializer is None and used.keys() & {"POST", "FILES"} and MULTIPART in media_types:
            media_types = [MULTIPART]
        content: Json = {"schema": schema_of(serializer, view) if serializer is not None else {}}
        content["encoding"] = encoding_of(serializer, self._method)
        required = serializer is not None and self._method != "PATCH"
        return {"content": dict.fromkeys(media_types or [JSON], content), "required": required}

    def _mark_files(self, operation: Json, serializer: Any) -> None:
        """By default drf-spectacular shows a file as the URL that a response has for it."""
        serializer = serializer() if isinstance(serializer, type) else serializer
        content = operation["requestBody"].get("content", {})
        if isinstance(serializer, serializers.Serializer) and MULTIPART in content:
            content[MULTIPART]["encoding"] = encoding_of(serializer, self._method)
            for name, schema in schema_of(serializer, self._view)["properties"].items():
                is_file = schema.get("items", schema).get("format") == FILE["format"]
                if is_file and not schema.get("readOnly"):
                    operation["parameters"].append(_query(name, schema) | {"in": "formData"})


def _query(name: str, schema: Json) -> Json:
    return {"name": name, "in": "query", "schema": schema}


def _ordering_fields(view: Any) -> str:
    fields = getattr(view, "ordering_fields", None)
    if not isinstance(fields, list | tuple):
        return ""
    return ", ".join(each if isinstance(each, str) else each[0] for each in fields)


def _queryset(view: Any) -> Any:
    """django-filter needs only its model. `get_queryset` often fails without a user."""
    with suppress(Exception):
        return view.get_queryset()
    model = getattr(getattr(getattr(view, "serializer_class", None), "Meta", None), "model", None)
    return view.queryset if view.queryset is not None else model and model._default_manager.none()


def _serializer_of(view: Any, method: str, used: Json) -> Any:
    """The one that the view declares, or else the only one that its code names."""
    if hasattr(view, "get_serializer"):
        has_own = type(view).get_serializer_class.__module__ != "rest_framework.generics"
        if has_own or view.serializer_class is not None:
            return view.get_serializer()
    declared = getattr(view, "serializer_class", None)
    named = [each for each in used.values() if has_base(each, "rest_framework", "Serializer")]
    found = declared or (named[0] if len(named) == 1 and "is_valid" in used else None)
    return found and found(context={"request": view.request, "view": view})
