"""Turn what a handler returned into JSON, through its declared type."""

import dataclasses
import sys
from collections.abc import Iterator
from functools import cache
from typing import Any

from msgspec import Raw
from pydantic import BaseModel, TypeAdapter, ValidationError
from pydantic_core import PydanticSerializationError, SchemaSerializer, core_schema, to_json

from mcp_asgi.handlers import binary, floats, foreign, schemas, values
from mcp_asgi.protocol.content import Text
from mcp_asgi.protocol.jsonrpc import Json

_ROOT_KEYS = ("$schema", "$defs", "definitions")
_CONTAINERS = (dict, list, tuple)


class ReturnType:
    """A declared return type. With `Any`, whatever JSON can carry is taken as it is."""

    def __init__(self, annotation: Any) -> None:
        adapter = TypeAdapter(annotation)
        self._serializer = adapter.serializer
        if (encoding := binary.encoding(adapter.core_schema)) is not None:
            self._serializer = SchemaSerializer(encoding, _use_prebuilt=False)
        described = schemas.rewritten(encoding or adapter.core_schema, _as_serialized)
        self.schema: Json = schemas.json_schema(described, "serialization")
        self._validate = adapter.validator.validate_python
        nodes = [node for node, _ in schemas.walk(self.schema)]
        self._has_untyped = any(map(_is_untyped, nodes))
        self._has_floats = self._has_untyped or any(n.get("type") == "number" for n in nodes)
        self._names_nan = False
        has_typed_floats = self._has_floats and not self._has_untyped
        if has_typed_floats and (
            by_name := floats.writing_by_name(encoding or adapter.core_schema)
        ):
            self._serializer, self._names_nan = by_name, True
        self._row_types = tuple(
            cls
            for cls in schemas.classes_in(adapter.core_schema)
            if foreign.is_mapped(cls) or foreign.is_subclass(cls, foreign.SQLMODEL)
        )

    def dump(self, value: Any) -> bytes:
        if type(value) not in values.SCALARS and isinstance(value, Iterator):
            value = list(value)  # The second attempt below would find an iterator used up.
        try:
            return self._dump(value)
        except ValidationError, PydanticSerializationError:
            return self._dump(values.plain(value))

    def _dump(self, value: Any) -> bytes:
        value = self._validate(value, from_attributes=True, by_name=True)
        if self._row_types or (self._has_untyped and "sqlalchemy.orm" in sys.modules):
            value = values.sql_rows_as_dicts(value)
            self._check_rows(value)
        data = self._serializer.to_json(
            value, by_alias=True, warnings="error", fallback=self._fallback
        )
        if self._names_nan:
            floats.refuse_named(data)
        elif self._has_floats and b"null" in data and floats.may_hold_nan(value):
            # Any of the nulls may stand for a NaN, and only a second pass can tell.
            plain = self._serializer.to_python(value, warnings=False)
            floats.refuse_named(to_json(plain, fallback=_converted_or_none, bytes_mode="hex"))
        return data

    def _fallback(self, value: Any) -> Any:
        if (known := values.converted(value)) is value:
            raise values.undeclared(value)
        self._check_rows(known)
        return known

    def _check_rows(self, value: Any) -> None:
        """Pydantic takes SQLAlchemy's dataclasses and SQLModel's tables for its own kind."""
        if isinstance(value, _CONTAINERS):
            for item in value.values() if isinstance(value, dict) else value:
                if type(item) not in values.SIMPLE:
                    self._check_rows(item)
        elif isinstance(value, values.Row):
            return
        elif foreign.is_orm_instance(value):
            if not isinstance(value, self._row_types):
                raise values.undeclared(value)
            for name in list(vars(value)["_sa_instance_state"].expired_attributes):
                getattr(value, name)  # A commit has emptied it, and pydantic would not notice.
        elif isinstance(value, BaseModel) or dataclasses.is_dataclass(value):
            self._check_rows(getattr(value, "__dict__", None))


def _as_serialized(node: Json) -> Json:
    """Pydantic assumes that a user's serializer with no return type keeps the field's type."""
    serializer = node.get("serialization", {})
    if "function" not in serializer or "return_schema" in serializer:
        return node
    if str(getattr(serializer["function"], "__module__", "")).startswith("pydantic."):
        return node
    returns = core_schema.dict_schema() if node["type"] == "model" else core_schema.any_schema()
    return node | {"serialization": serializer | {"return_schema": returns}}


def _converted_or_none(value: Any) -> Any:
    known = values.converted(value)
    return None if known is value else known


def _is_untyped(node: Json) -> bool:
    described = node.keys() & {"type", "anyOf", "oneOf", "$ref", "enum", "const"}
    return not described or node.get("additionalProperties") is True


@cache
def untyped() -> ReturnType:
    return ReturnType(Any)


def as_object(schema: Json) -> Json:
    """Structured content is an object, so any other value goes under "result"."""
    if schema.get("type") == "object":
        return schema
    inner = {key: value for key, value in schema.items() if key not in _ROOT_KEYS}
    wrapped = {"type": "object", "properties": {"result": inner}, "required": ["result"]}
    return wrapped | {key: schema[key] for key in schema.keys() - inner.keys()}


def structured(data: bytes, wrap: bool | None) -> Json:
    """A tool's result for some JSON. `wrap` is None if no schema says whether it is an object."""
    if wrap is None:
        wrap = not data.startswith(b"{")
    content = Raw(b'{"result":%b}' % data if wrap else data)
    return {"content": [Text(data.decode())], "structuredContent": content}
