"""Turn what a handler returned into JSON, through its declared type."""

import dataclasses
import sys
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

import msgspec
from msgspec import Raw
from pydantic import BaseModel, ValidationError
from pydantic_core import PydanticSerializationError, to_json

from mcp_asgi.handlers import foreign, schemas
from mcp_asgi.protocol.content import Text
from mcp_asgi.protocol.jsonrpc import Json

_ROOT_KEYS = ("$schema", "$defs", "definitions")
_CONTAINERS = (dict, list, tuple)
_SCALARS = frozenset({str, int, float, bool, type(None)})


class ReturnType:
    """A declared return type. With `Any`, whatever JSON can carry is taken as it is."""

    def __init__(self, annotation: Any) -> None:
        adapter = schemas.adapter_for(annotation)
        self.schema: Json = schemas.schema_of(adapter, "serialization")
        self._validate = adapter.validator.validate_python
        nodes = [node for node, _ in schemas.walk(self.schema)]
        self._has_numbers = any(node.get("type") == "number" for node in nodes)
        self._has_untyped = any(map(_is_untyped, nodes))
        self._serializer = adapter.serializer
        self._row_types = tuple(
            cls
            for cls in schemas.classes_in(adapter.core_schema)
            if foreign.is_mapped(cls) or foreign.is_subclass(cls, foreign.SQLMODEL)
        )

    def dump(self, value: Any) -> bytes:
        if type(value) not in _SCALARS and isinstance(value, Iterator):
            value = list(value)  # The second attempt below would find an iterator used up.
        try:
            return self._dump(value)
        except (ValidationError, PydanticSerializationError):
            return self._dump(_plain(value))

    def _dump(self, value: Any) -> bytes:
        value = self._validate(value, from_attributes=True, by_name=True)
        if self._row_types or (self._has_untyped and "sqlalchemy.orm" in sys.modules):
            self._check_rows(value)
        data = self._serializer.to_json(value, by_alias=True, warnings="error", fallback=_fallback)
        # Pydantic writes NaN and the infinities as null, which a number's schema forbids.
        if self._has_numbers and b"null" in data:
            plain = self._serializer.to_python(value)
            _refuse_nan(to_json(plain, serialize_unknown=True, bytes_mode="hex"))
        return data

    def _check_rows(self, value: Any) -> None:
        """Pydantic takes SQLAlchemy's dataclasses and SQLModel's tables for its own kind."""
        if isinstance(value, _CONTAINERS):
            for item in value.values() if isinstance(value, dict) else value:
                if type(item) not in _SCALARS:
                    self._check_rows(item)
        elif isinstance(value, _Row):
            return
        elif foreign.is_orm_instance(value):
            if not isinstance(value, self._row_types):
                raise _undeclared(value)
            for name in list(vars(value)["_sa_instance_state"].expired_attributes):
                getattr(value, name)  # A commit has emptied it, and pydantic would not notice.
        elif isinstance(value, BaseModel) or dataclasses.is_dataclass(value):
            self._check_rows(getattr(value, "__dict__", None))


def _refuse_nan(data: bytes) -> None:
    try:
        if b"NaN" in data or b"Infinity" in data:
            msgspec.json.decode(data, type=Raw)
    except msgspec.DecodeError:
        raise ValueError("The result holds NaN or infinity, which JSON cannot.") from None


def _is_untyped(node: Json) -> bool:
    described = node.keys() & {"type", "anyOf", "oneOf", "$ref", "enum", "const"}
    return not described or node.get("additionalProperties") is True


def _fallback(value: Any) -> Any:
    if foreign.is_instance(value, foreign.LAZY_STRING):
        return str(value)
    if foreign.is_instance(value, foreign.LAZY_ROWS):
        return list(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, msgspec.Struct):
        return msgspec.to_builtins(value)
    raise _undeclared(value)


def _undeclared(value: Any) -> TypeError:
    kind = "model instance" if isinstance(value, _Row) else type(value).__name__
    return TypeError(
        f"Cannot send a {kind}. Declare a pydantic model as the return type, "
        "and only its fields will be read."
    )


class _Row:
    """An ORM object for a model to read, with its relations and lazy values made plain."""

    def __init__(self, row: Any) -> None:
        self.__row = row

    def __getattr__(self, name: str) -> Any:
        value = getattr(self.__row, name)
        return _plain(value.all() if foreign.is_instance(value, foreign.DJANGO_MANAGER) else value)


def _plain(value: Any) -> Any:
    """Evaluate lazy strings, querysets and iterators, which typed fields do not accept."""
    value = foreign.unproxied(value)
    if foreign.is_instance(value, foreign.DJANGO_MODEL):
        return _Row(value)
    if type(value) in _SCALARS or foreign.is_orm_instance(value):
        return value
    if isinstance(value, Mapping):
        return {_plain(key): _plain(item) for key, item in value.items()}
    if type(value) is tuple:
        return tuple(map(_plain, value))
    if isinstance(value, list | Iterator) or foreign.is_instance(value, foreign.LAZY_ROWS):
        return [_plain(item) for item in value]
    if dataclasses.is_dataclass(value):
        return {each.name: _plain(getattr(value, each.name)) for each in dataclasses.fields(value)}
    return str(value) if foreign.is_instance(value, foreign.LAZY_STRING) else value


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
