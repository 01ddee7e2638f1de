"""Validate a call's arguments.

Clean input takes one strict pass in pydantic's core. Only what fails that is repaired, and
validated again.
"""

from collections.abc import Callable, Collection
from functools import cached_property
from typing import Any

import msgspec
from pydantic import TypeAdapter, ValidationError
from pydantic_core import SchemaValidator

from mcp_asgi.handlers import binary, foreign, schemas
from mcp_asgi.handlers.repair import InvalidArguments, Problems, repaired
from mcp_asgi.protocol.jsonrpc import Json

_REPORT_ALL_BYTES = 20_000
_COLLECTIONS = ("list", "set", "frozenset", "tuple", "dict")


class Model:
    """A type that JSON is validated against."""

    def __init__(self, annotation: Any) -> None:
        self.adapter = TypeAdapter(annotation)
        self._core_schema: Any = self.adapter.core_schema
        self._report_all = self.adapter.validator.validate_json

    def validator(self, data: bytes) -> Callable[..., Any]:
        # Large input stops at its first problem, because listing a million would take gigabytes.
        return self._report_all if len(data) < _REPORT_ALL_BYTES else self._stop_at_first

    @cached_property
    def _stop_at_first(self) -> Callable[..., Any]:
        schema = schemas.rewritten(self._core_schema, _failing_fast)
        return SchemaValidator(schema, _use_prebuilt=False).validate_json


def problems_of(error: ValidationError) -> Problems:
    found = error.errors(include_url=False, include_input=False, include_context=False)
    return [(each["loc"], each["msg"]) for each in found]


class Arguments(Model):
    def __init__(
        self,
        fields: Json,
        *,
        raw_schema: Json | None = None,
        ignore_extra: bool = False,
        takes_extra: bool = False,
        fixed: Collection[str] = (),
    ) -> None:
        super().__init__(schemas.typed_dict("Arguments", fields))
        classes = schemas.classes_in(self.adapter.core_schema)
        if table := next(filter(foreign.is_mapped, classes), None):
            raise ValueError(f"{table.__name__} is a table, which validates nothing. Take a model")
        if (decoding := binary.decoding(self._core_schema)) is not None:
            self._core_schema = decoding
            self._report_all = SchemaValidator(decoding, _use_prebuilt=False).validate_json
        self._fixed = fixed
        self._ignore_extra = ignore_extra
        self._takes_extra = takes_extra
        self._check = None if raw_schema is None else schemas.checker(raw_schema)
        if raw_schema is None:
            self.schema = schemas.json_schema(self._core_schema, "validation")
            if takes_extra or not ignore_extra:
                self.schema["additionalProperties"] = takes_extra
        else:
            self.schema = {"type": "object"} | raw_schema

    def choices(self, name: str) -> list[Any]:
        """The values that an argument's type lists, as an enum or a Literal does."""
        schema = self.schema["properties"].get(name, {})
        return [value for node, _ in schemas.walk(schema) for value in node.get("enum", ())]

    def parse(self, data: bytes) -> Json:
        if self._check is None:
            try:
                return self.validator(data)(data, strict=True, extra="forbid")  # type: ignore[no-any-return]
            except ValidationError:
                pass
        try:
            return self._repair_and_parse(data)
        except RecursionError:
            raise InvalidArguments([((), "nested too deeply")]) from None

    def _repair_and_parse(self, data: bytes) -> Json:
        given, problems = repaired(data, self.schema, self._ignore_extra, typed=self._check is None)
        if self._takes_extra:
            problems += [((name,), "This cannot be set") for name in self._fixed if name in given]
        if self._check is not None and (problems := problems or self._check(given)):
            raise InvalidArguments(problems)
        data = msgspec.json.encode(given)
        try:
            values: Json = self.validator(data)(data)
        except ValidationError as error:
            raise InvalidArguments(problems + problems_of(error)) from None
        if problems:
            raise InvalidArguments(problems)
        return given | values if self._takes_extra else values


def _failing_fast(node: Json) -> Json:
    """Make a collection stop at its first bad item."""
    return node | {"fail_fast": True} if node["type"] in _COLLECTIONS else node
