"""Validate a call's arguments.

Clean input takes one strict pass in pydantic's core. Only what fails that is looked at
again, to forgive what models get wrong harmlessly and to list all that is left.
"""

import difflib
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import msgspec
from pydantic import ValidationError
from pydantic_core import SchemaValidator

from mcp_asgi.protocol.errors import ToolError, quoted
from mcp_asgi.protocol.jsonrpc import NOTHING, Json
from mcp_asgi.server import foreign, schemas

MAX_PROBLEMS = 50
_THOROUGH_BYTES = 20_000
_COLLECTIONS = ("list", "set", "frozenset", "tuple", "dict")

Path = tuple[Any, ...]
_JSON_TYPES = {dict: "object", list: "array", str: "string", bool: "boolean", type(None): "null"}


class InvalidArguments(ToolError):
    def __init__(self, problems: Sequence[tuple[Path, str]]) -> None:
        lines = [
            f"- {_dotted(path) or 'arguments'}: {problem[:300]}"
            for path, problem in problems[:MAX_PROBLEMS]
        ]
        if len(problems) > MAX_PROBLEMS:
            lines.append(f"- and {len(problems) - MAX_PROBLEMS} more")
        super().__init__("\n".join(["Invalid arguments:", *lines]))


def _dotted(path: Path) -> str:
    steps = (step if str(step).isidentifier() and len(step) < 99 else [step] for step in path)
    text = "".join(f"[{quoted(s[0])}]" if isinstance(s, list) else f".{s}" for s in steps)
    return text.removeprefix(".")


class Arguments:
    def __init__(
        self,
        fields: Json,
        *,
        raw_schema: Json | None = None,
        ignore_extra: bool = False,
        takes_extra: bool = False,
    ) -> None:
        adapter = schemas.adapter_for(schemas.typed_dict("Arguments", fields))
        for table in filter(foreign.is_mapped, schemas.classes_in(adapter.core_schema)):
            raise ValueError(f"{table.__name__} is a table, which validates nothing. Take a model")
        self._adapter = adapter
        self._thorough = adapter.validator.validate_json
        self._ignore_extra = ignore_extra
        self._takes_extra = takes_extra
        self._check = None if raw_schema is None else schemas.checker(raw_schema)
        if raw_schema is None:
            self.schema = schemas.schema_of(adapter, "validation")
            if takes_extra or not ignore_extra:
                self.schema["additionalProperties"] = takes_extra
        else:
            self.schema = {"type": "object"} | raw_schema

    def choices(self, name: str) -> list[Any]:
        """The values that an argument's type lists, as an enum or a Literal does."""
        schema = self.schema["properties"].get(name, {})
        return [value for node, _ in schemas.walk(schema) for value in node.get("enum", ())]

    def _validator(self, data: bytes) -> Callable[..., Json]:
        # Listing a million problems would take gigabytes.
        return self._thorough if len(data) < _THOROUGH_BYTES else self._hasty

    @cached_property
    def _hasty(self) -> Callable[..., Any]:
        schema = _failing_fast(self._adapter.core_schema)
        return SchemaValidator(schema, _use_prebuilt=False).validate_json

    def parse(self, data: bytes) -> Json:
        if self._check is None:
            try:
                return self._validator(data)(data, strict=True, extra="forbid")
            except ValidationError:
                pass
        try:
            return self._forgive(data)
        except RecursionError:
            raise InvalidArguments([((), "nested too deeply")]) from None
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise InvalidArguments([((), str(error))]) from None

    def _forgive(self, data: bytes) -> Json:
        given = {} if b"".join(data.split(None, 1)) in NOTHING else msgspec.json.decode(data)
        repair = Repair(self.schema, self._ignore_extra, typed=self._check is None)
        given = repair.value(given, self.schema, ())
        if not isinstance(given, dict):
            raise InvalidArguments([((), "should be an object")])
        problems = repair.problems
        if self._check is not None and (problems := problems or self._check(given)):
            raise InvalidArguments(problems)
        values: Json = {}
        data = msgspec.json.encode(given)
        try:
            values = self._validator(data)(data)
        except ValidationError as error:
            found = error.errors(include_url=False, include_input=False, include_context=False)
            problems = problems + [(each["loc"], each["msg"]) for each in found]
        if problems:
            raise InvalidArguments(problems)
        return given | values if self._takes_extra else values


def _failing_fast(schema: Any) -> Any:
    """Copy a pydantic core schema, so that each collection stops at its first bad item."""
    if type(schema) in (list, tuple):
        return type(schema)(map(_failing_fast, schema))
    if type(schema) is not dict:
        return schema
    is_node = isinstance(schema.get("type"), str)  # Else its keys are the names of fields.
    data = ("default", "metadata", "expected", "members") if is_node else ()
    copy = {key: each if key in data else _failing_fast(each) for key, each in schema.items()}
    return copy | {"fail_fast": True} if is_node and schema["type"] in _COLLECTIONS else copy


class Repair:
    """Walk a value beside its schema. Decode what came as a string, and note what is wrong."""

    def __init__(self, root: Json, ignore_extra: bool, typed: bool) -> None:
        self.problems: list[tuple[Path, str]] = []
        self._definitions = root.get("$defs", {})
        self._ignore_extra = ignore_extra
        self._typed = typed

    def value(self, value: Any, schema: Any, path: Path) -> Any:
        choices = self._choices(schema)
        types = {kind for choice in choices for kind in _types(choice)}
        if None in types:
            return value
        if isinstance(value, str) and "string" not in types:
            with suppress(msgspec.DecodeError):
                decoded = msgspec.json.decode(value)
                value = value if isinstance(decoded, str) else decoded
        if isinstance(value, float) and "integer" in types and "number" not in types:
            return int(value) if value.is_integer() else value
        if isinstance(value, bool) and "boolean" not in types and types & {"integer", "number"}:
            self.problems.append((path, "Input should be a number, not a boolean"))
        if not isinstance(value, dict | list):
            return value
        fitting = [choice for choice in choices if _JSON_TYPES[type(value)] in _types(choice)]
        if isinstance(value, dict) and len(fitting) > 1:
            fitting = [max(fitting, key=lambda choice: _likeness(value, choice))]
        if len(fitting) != 1:
            return value
        if isinstance(value, dict):
            return self._object(value, fitting[0], path)
        return self._array(value, fitting[0], path)

    def _choices(self, schema: Any) -> list[Json]:
        if not isinstance(schema, dict):
            return [{}]
        if (name := schema.get("$ref", "").removeprefix("#/$defs/")) in self._definitions:
            return self._choices(self._definitions[name])
        branches = () if "type" in schema else schema.get("anyOf") or schema.get("oneOf") or ()
        return [choice for branch in branches for choice in self._choices(branch)] or [schema]

    def _array(self, value: list[Any], schema: Json, path: Path) -> list[Any]:
        first, rest = schema.get("prefixItems", ()), schema.get("items")
        return [
            self.value(item, first[index] if index < len(first) else rest, (*path, index))
            for index, item in enumerate(value)
        ]

    def _object(self, value: Json, schema: Json, path: Path) -> Json:
        known = schema.get("properties", {})
        # Pydantic drops unknown keys without a word, which would hide a misspelt option.
        others = schema.get("additionalProperties", not (self._typed and "properties" in schema))
        result = {}
        for key, item in value.items():
            if key in known or others is not False or "patternProperties" in schema:
                result[key] = self.value(item, known.get(key, others), (*path, key))
            elif not self._ignore_extra:
                self.problems.append(((*path, key), self._unknown(key, list(known))))
        return result

    def _unknown(self, key: str, known: list[str]) -> str:
        if len(self.problems) >= MAX_PROBLEMS:
            return "Unknown argument."
        if nearest := difflib.get_close_matches(key[:100], known, 1):
            return f"Unknown argument. Did you mean {nearest[0]!r}?"
        return f"Unknown argument. Expected: {', '.join(known) or 'none'}."


def _types(schema: Json) -> list[str | None]:
    kind = schema.get("type")
    return kind if isinstance(kind, list) else [kind]


def _likeness(value: Json, schema: Json) -> tuple[int, int]:
    """Rank a union's members: first by tags that agree, then by keys that they know."""
    known = schema.get("properties")
    if known is None or schema.get("additionalProperties"):
        return 0, len(value)
    shared = [key for key in value if key in known]
    tagged = [key for key in shared if isinstance(known[key], dict) and "const" in known[key]]
    return sum(1 if known[key]["const"] == value[key] else -1 for key in tagged), len(shared)
