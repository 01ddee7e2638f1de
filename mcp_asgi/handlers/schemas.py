"""JSON Schemas as clients want them: no generated titles, and `$ref` only for recursion."""

import enum
import re
import typing
from collections.abc import Callable, Iterator
from typing import Any, Literal

from pydantic import Field, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema
lazy import jsonschema  # Slow to import, and only raw schemas need it.
lazy import referencing
lazy import referencing.exceptions
lazy from referencing.jsonschema import DRAFT202012

from mcp_asgi.protocol.jsonrpc import Json

_MAPS = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")
_NESTED = (
    *("items", "prefixItems", "contains", "additionalProperties", "propertyNames"),
    *("anyOf", "oneOf", "allOf", "not", "if", "then", "else", "contentSchema"),
)
_TOKEN = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
HEADER = "x-mcp-header"
_JSON_TYPES: dict[type, str] = {str: "string", int: "integer", float: "number", bool: "boolean"}
_JSON_TYPES |= {dict: "object", list: "array", type(None): "null"}


def mcp_header(name: str) -> Any:
    """In `Annotated`, ask clients to repeat an argument in the header `Mcp-Param-<name>`."""
    return Field(json_schema_extra={HEADER: name})


class _Generator(GenerateJsonSchema):
    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def sort(self, value: Any, parent_key: str | None = None) -> Any:
        return value

    def enum_schema(self, schema: Any) -> Json:
        described = super().enum_schema(schema)
        if self.mode == "serialization" and issubclass(schema["cls"], enum.Flag):
            del described["enum"]  # A combination of flags is none of the members.
        return described

    def decimal_schema(self, schema: Any) -> Json:
        # Pydantic's is a union, which Gemini refuses. Numbers are accepted all the same.
        return {"type": "string", "description": "A decimal number."}


def classes_in(core_schema: Any) -> Iterator[type]:
    """The models and dataclasses that a pydantic core schema is made of."""
    if type(core_schema) is dict:
        if core_schema.get("type") in ("model", "dataclass"):
            yield core_schema["cls"]
        core_schema = list(core_schema.values())
    if type(core_schema) in (list, tuple):
        for child in core_schema:
            yield from classes_in(child)


def rewritten(
    core_schema: Any,
    change: Callable[[Json], Json],
    skip: Callable[[Json], bool] = lambda node: False,
) -> Any:
    """Copy a pydantic core schema, with a change to each node outside those that are skipped."""
    if type(core_schema) in (list, tuple):
        return type(core_schema)(rewritten(each, change, skip) for each in core_schema)
    if type(core_schema) is not dict:
        return core_schema
    is_node = isinstance(core_schema.get("type"), str)  # Else its keys are the names of fields.
    if is_node and skip(core_schema):
        return core_schema
    data = ("default", "metadata", "expected", "members") if is_node else ()
    copy = {k: it if k in data else rewritten(it, change, skip) for k, it in core_schema.items()}
    return change(copy) if is_node else copy


def typed_dict(name: str, fields: Json) -> Any:
    return typing.cast(Any, typing.TypedDict)(name, fields)


def schema_of(adapter: TypeAdapter[Any], mode: Literal["validation", "serialization"]) -> Json:
    return json_schema(adapter.core_schema, mode)


def json_schema(core_schema: Any, mode: Literal["validation", "serialization"]) -> Json:
    return inlined(_Generator().generate(core_schema, mode))


def json_type(value: Any) -> str | None:
    return _JSON_TYPES.get(type(value))


def types_of(node: Json) -> list[str | None]:
    """The types that a schema names, or that its listed values have. None stands for any."""
    kind, values = node.get("type"), [node["const"]] if "const" in node else node.get("enum")
    if kind is None and values:
        return list(dict.fromkeys(map(json_type, values)))
    return kind if isinstance(kind, list) else [kind]


def inlined(schema: Json) -> Json:
    """Replace each `#/$defs/...` reference by its target, unless that contains itself."""
    definitions = schema.get("$defs", {})
    recursive: list[str] = []

    def inline(node: Json, within: tuple[str, ...]) -> Json:
        name = node.get("$ref", "").removeprefix("#/$defs/")
        if name in within:
            recursive.extend({name} - set(recursive))
        elif name in definitions:
            target = {key: value for key, value in definitions[name].items() if key != "title"}
            rest = {key: value for key, value in node.items() if key != "$ref"}
            return inline(target | rest, (*within, name))
        return _tidied(mapped(node, lambda child: inline(child, within)))

    result = inline({key: value for key, value in schema.items() if key != "$defs"}, ())
    result.pop("title", None)
    for name in recursive:  # The list grows as further recursive types turn up.
        result.setdefault("$defs", {})[name] = inline(definitions[name], (name,))
    return result


def mapped(node: Json, change: Callable[[Json], Json]) -> Json:
    def each(child: Any) -> Any:
        if isinstance(child, list):
            return [each(item) for item in child]
        return change(child) if isinstance(child, dict) else child

    changed = {key: each(node[key]) for key in _NESTED if key in node}
    for key in _MAPS:
        if key in node:
            changed[key] = {name: each(child) for name, child in node[key].items()}
    return node | changed


def _tidied(node: Json) -> Json:
    node.pop("discriminator", None)  # Its mapping would point at definitions that are gone.
    if node.get("type") == "array":
        node.setdefault("items", {})
    return node


def walk(node: Json, path: tuple[str, ...] | None = ()) -> Iterator[tuple[Json, Any]]:
    """Yield each subschema, with its path if only `properties` lead to it, else with None."""
    yield node, path
    for key in _MAPS:
        for name, child in node.get(key, {}).items():
            if isinstance(child, dict):
                direct = key == "properties" and path is not None
                yield from walk(child, (*(path or ()), name) if direct else None)
    for key in _NESTED:
        children = node.get(key)
        for child in children if isinstance(children, list) else [children]:
            if isinstance(child, dict):
                yield from walk(child, None)


def mirrored_headers(schema: Json) -> dict[str, tuple[str, ...]]:
    """Map each `Mcp-Param-*` header of a tool to the path of the argument that it repeats."""
    headers: dict[str, tuple[str, ...]] = {}
    for node, path in walk(schema):
        if HEADER not in node:
            continue
        name = node[HEADER]
        if not isinstance(name, str) or not _TOKEN.fullmatch(name):
            raise ValueError(f"{HEADER} {name!r} is not a valid header name")
        if not path or node.get("type") not in ("string", "integer", "boolean"):
            raise ValueError(f"{HEADER} {name!r} must be on a plain str, int or bool property")
        if headers.setdefault(f"mcp-param-{name.lower()}", path) != path:
            raise ValueError(f"{HEADER} {name!r} is used twice")
    return headers


def checker(schema: Json) -> Callable[[Any], list[tuple[tuple[Any, ...], str]]]:
    """Compile a raw JSON Schema into a function from a value to its (path, problem) pairs."""
    default: Any = None if "$schema" in schema else jsonschema.Draft202012Validator
    dialect = jsonschema.validators.validator_for(schema, default)
    if dialect is None:
        raise ValueError(f"the dialect {schema['$schema']!r} is not supported")
    registry: referencing.Registry[Any] = referencing.Registry()  # Empty: nothing is fetched.
    resolver = registry.resolver_with_root(DRAFT202012.create_resource(schema))
    try:
        dialect.check_schema(schema)
        for node, _ in walk(schema):
            if "$ref" in node:
                resolver.lookup(node["$ref"])
    except jsonschema.SchemaError as error:
        raise ValueError(f"its JSON Schema is invalid: {error.message}") from None
    except referencing.exceptions.Unresolvable as error:
        raise ValueError(f"$ref {error.ref!r} does not point inside the schema") from None
    errors = dialect(schema, registry=registry).iter_errors
    return lambda value: [(tuple(error.absolute_path), error.message) for error in errors(value)]
