"""REST framework's serializers as JSON Schemas, by its own generator."""

from functools import cache
from typing import Any

from django.http import HttpRequest
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.schemas.openapi import AutoSchema

from mcp_asgi.expose import Guess, as_json, standalone
from mcp_asgi.host import Json

_TEXT_FIELDS = (
    *(serializers.CharField, serializers.UUIDField, serializers.DecimalField),
    *(serializers.TimeField, serializers.DurationField, serializers.HyperlinkedRelatedField),
)
_STYLES = {
    serializers.JSONField: "json",
    serializers.BaseSerializer: "dotted",
    serializers.DictField: "dotted",
}


def _styles(serializer: Any) -> dict[str, str]:
    """How a form has to write a serializer's nested values."""
    fields = serializer.fields if isinstance(serializer, serializers.Serializer) else {}
    return {
        name: style
        for name, field in fields.items()
        for kind, style in _STYLES.items()
        if isinstance(field, kind)
    }


def encoding_of(serializer: Any, method: str) -> Json:
    """In a form, REST framework takes a missing boolean for false, and a relation for empty."""
    encoding = {name: {"style": style} for name, style in _styles(serializer).items()}
    model = getattr(getattr(serializer, "Meta", None), "model", None)
    if model is None or method == "PATCH":
        return encoding
    true_by_default = {each.name for each in model._meta.fields if each.default is True}
    for name, field in serializer.fields.items():
        is_reset = isinstance(field, serializers.BooleanField | serializers.ManyRelatedField)
        has_value = method == "PUT" or field.source in true_by_default
        if is_reset and has_value and not field.read_only:
            encoding[name] = {"x-needed": "yes"}
    return encoding


def blank_request(method: str) -> Any:
    request = HttpRequest()
    request.method, request.META = method, {"SERVER_NAME": "localhost", "SERVER_PORT": 80}
    return Request(request, authenticators=())


def read_serializer(model: Any) -> Guess:
    context = {"request": blank_request("POST")}
    serializer = model(context=context) if isinstance(model, type) else model
    return Guess(standalone(as_json(schema_of(serializer, None)), {}), _styles(serializer))


def schema_of(serializer: Any, view: Any) -> Json:
    """A view's own subclass of `AutoSchema` knows its own kinds of field."""
    own = getattr(view, "schema", None)
    base: Any = type(own) if isinstance(own, AutoSchema) else AutoSchema
    mapper = _lenient(base)()
    mapper.view = view
    return mapper.map_field(serializer)  # type: ignore[no-any-return]


@cache
def _lenient(base: Any) -> Any:
    class Lenient(base):  # type: ignore[misc]
        def map_field(self, field: Any) -> Any:
            """REST framework calls a string whatever it does not know, and any JSON an object."""
            schema = super().map_field(field)
            if isinstance(field, serializers.JSONField):
                return {}
            if schema == {"type": "string"} and not isinstance(field, _TEXT_FIELDS):
                return {"type": "string"} if isinstance(field, serializers.RelatedField) else {}
            if "enum" in schema and getattr(field, "allow_blank", False):
                schema["enum"] = [*schema["enum"], ""]
            if schema.get("enum") == []:  # The choices are set for each request.
                return {}
            return schema

    return Lenient
