"""Correct the harmless mistakes that language models make in arguments, and list the others."""

import difflib
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import msgspec

from mcp_asgi.protocol.errors import ToolError, quoted
from mcp_asgi.protocol.jsonrpc import NOTHING, Json

MAX_PROBLEMS = 50

Path = tuple[Any, ...]
Problems = list[tuple[Path, str]]
_JSON_TYPES = {dict: "object", list: "array"}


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
        if (known := self._seen.get(id(schema))) is None:
            choices = self._choices(schema)
            known = self._seen[id(schema)] = choices, {t for each in choices for t in _types(each)}
        choices, types = known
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
