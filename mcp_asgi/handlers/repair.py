"""Correct the harmless mistakes that language models make in arguments, and list the others."""

import difflib
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import msgspec

from mcp_asgi.handlers.schemas import json_type, types_of
from mcp_asgi.protocol.errors import ToolError, quoted
from mcp_asgi.protocol.jsonrpc import NOTHING, Json

MAX_PROBLEMS = 50

Path = tuple[Any, ...]
Problems = list[tuple[Path, str]]
# Cursor adds this parameter to a tool that has none, because some models need one.
DUMMY_ARGUMENT = "random_string"
# Past this, a client in JavaScript has rounded the digits that it took for a number.
_MAX_EXACT = 2**53 - 1
# For these, pydantic reads a number as seconds.
_TIME_FORMATS = ("date-time", "date", "time", "duration")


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


def repaired(data: bytes, schema: Json, ignore_extra: bool, typed: bool) -> tuple[Json, Problems]:
    repair = _Repair(schema, ignore_extra, typed)
    try:
        given = {} if b"".join(data.split(None, 1)) in NOTHING else msgspec.json.decode(data)
        given = repair.value(given, schema, ())
    except RecursionError:
        raise InvalidArguments([((), "nested too deeply")]) from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InvalidArguments([((), str(error))]) from None
    if not isinstance(given, dict):
        raise InvalidArguments([((), "should be an object")])
    return given, repair.problems


class _Repair:
    """Walk a value beside its schema. Decode what came as a string, and note what is wrong."""

    def __init__(self, root: Json, ignore_extra: bool, typed: bool) -> None:
        self.problems: Problems = []
        self._definitions = root.get("$defs", {})
        self._ignore_extra = ignore_extra
        self._typed = typed
        self._seen: dict[int, tuple[list[Json], set[str | None]]] = {}  # By a subschema's id.

    def value(self, value: Any, schema: Any, path: Path) -> Any:
        choices, types = self._read(schema)
        if None in types:
            return value
        if isinstance(value, str) and "string" not in types:
            with suppress(msgspec.DecodeError):
                decoded = msgspec.json.decode(value)
                value = value if isinstance(decoded, str) else decoded
        if type(value) is int and "string" in types and not types & {"integer", "number"}:
            is_time = any(choice.get("format") in _TIME_FORMATS for choice in choices)
            return value if is_time or abs(value) > _MAX_EXACT else str(value)
        if isinstance(value, float) and "integer" in types and "number" not in types:
            return int(value) if value.is_integer() else value
        if isinstance(value, bool) and "boolean" not in types and types & {"integer", "number"}:
            self.problems.append((path, "Input should be a number, not a boolean"))
        if not isinstance(value, dict | list):
            return value
        fitting = [choice for choice in choices if json_type(value) in types_of(choice)]
        if isinstance(value, dict) and len(fitting) > 1:
            fitting = [max(fitting, key=lambda choice: _likeness(value, choice))]
        if len(fitting) != 1:
            return value
        if isinstance(value, dict):
            return self._object(value, fitting[0], path)
        return self._array(value, fitting[0], path)

    def _read(self, schema: Any) -> tuple[list[Json], set[str | None]]:
        """Return a schema's alternatives, and all their types."""
        if (known := self._seen.get(id(schema))) is None:
            choices = self._choices(schema)
            types = {kind for each in choices for kind in types_of(each)}
            known = self._seen[id(schema)] = choices, types
        return known

    def _is_placeholder(self, value: Any, schema: Any) -> bool:
        """Whether this is null or empty text where the type has no such value."""
        if value is not None and value != "":
            return False
        return self._read(schema)[1].isdisjoint({json_type(value), None})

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
            if key in known:
                item = self.value(item, known[key], (*path, key))
                if not self._is_placeholder(item, known[key]) or key in schema.get("required", ()):
                    result[key] = item
            elif key == DUMMY_ARGUMENT and not path and not known:
                continue
            elif others is not False or "patternProperties" in schema:
                result[key] = self.value(item, others, (*path, key))
            elif not self._ignore_extra:
                self.problems.append(((*path, key), self._unknown(key, list(known))))
        return result

    def _unknown(self, key: str, known: list[str]) -> str:
        if len(self.problems) >= MAX_PROBLEMS:
            return "Unknown argument."
        if nearest := difflib.get_close_matches(key[:100], known, 1):
            return f"Unknown argument. Did you mean {nearest[0]!r}?"
        return f"Unknown argument. Expected: {', '.join(known) or 'none'}."


def _likeness(value: Json, schema: Json) -> tuple[int, int]:
    """Rank a union's members: first by tags that agree, then by keys that they know."""
    known = schema.get("properties")
    if known is None or schema.get("additionalProperties"):
        return 0, len(value)
    shared = [key for key in value if key in known]
    tagged = [key for key in shared if isinstance(known[key], dict) and "const" in known[key]]
    return sum(1 if known[key]["const"] == value[key] else -1 for key in tagged), len(shared)
