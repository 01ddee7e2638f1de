"""A tool's schemas in the form that is listed, which the strictest clients and models accept.

Arguments and results are checked against the exact schemas. So a rule that is left out here
still holds.
"""

import re
from collections.abc import Callable
from typing import Any

import msgspec

from mcp_asgi.handlers.schemas import HEADER, mapped, types_of
from mcp_asgi.protocol.jsonrpc import Json

_NULL = {"type": "null"}
_DEFINITIONS = ("$defs", "definitions")

# Input schemas

# These stay as they are written, because loosening a condition can tighten the whole.
_CONDITIONS = ("if", "not")
# The syntax that Python, JavaScript's Unicode mode and RE2 have in common.
_ESCAPE = r"\\(?:[dDwWsSnrtfv^$\\.*+?()\[\]{}|/]|x[0-9A-Fa-f]{2})"
_ATOM = rf"{_ESCAPE}|\[(?:{_ESCAPE}|\\-|[^\\\[\]])+\]|[^\\^$*+?(\[\]{{}}|]"
_REPEAT = r"(?:[*+?]|\{\d+(?:,\d*)?\})\??"
_PORTABLE = re.compile(rf"(?:(?:{_ATOM})(?:{_REPEAT})?|\((?:\?:)?|[|^$]|\\[bB])*+")


def input_schema(schema: Json, omitted_is_null: bool) -> Json:
    """`omitted_is_null` says whether an optional property with no `default` defaults to null."""

    def simplified(node: Json) -> Json:
        required = node.get("required", ())
        properties = {}
        for name, child in node.get("properties", {}).items():
            child = _as_dict(child)
            defaults_to_null = child["default"] is None if "default" in child else omitted_is_null
            # Clients repeat an argument in a header only if it has one plain type.
            if (defaults_to_null and name not in required) or HEADER in child:
                child = _without_null(child)
            properties[name] = child
        conditions = {key: node[key] for key in _CONDITIONS if key in node}
        node = node | ({"properties": properties} if properties else {})
        node = mapped(node, simplified) | conditions
        return _with_portable_patterns(_with_items(_with_one_type(node)))

    result = simplified(schema)
    result.setdefault("properties", {})
    return result


def _as_dict(schema: Any) -> Json:
    return schema if isinstance(schema, dict) else {} if schema else {"not": {}}


def _without_null(node: Json) -> Json:
    """Leaving the argument out means the same as null, and Gemini wants a single type."""
    node = {key: value for key, value in node.items() if (key, value) != ("default", None)}
    if "enum" in node:
        node["enum"] = [each for each in node["enum"] if each is not None] or node["enum"]
    if isinstance(node.get("type"), list):
        node["type"] = [each for each in node["type"] if each != "null"] or node["type"]
    for key in node.keys() & {"anyOf", "oneOf"}:
        others = [each for each in map(_as_dict, node[key]) if types_of(each) != ["null"]]
        node[key] = others or node[key]
        if len(others) == 1 and "properties" not in node:
            del node[key]
            node = others[0] | node
    return node


def _with_one_type(node: Json) -> Json:
    """Gemini has no lists of types, no `oneOf` and no `const`, and its enums hold only text."""
    types = types_of(node)
    if "oneOf" in node and "anyOf" not in node and "properties" not in node:
        node["anyOf"] = node.pop("oneOf")
    if len(types) == 1 and types != [None]:
        node["type"] = types[0]
    elif len(types) > 1 and "anyOf" not in node:
        node.pop("type", None)
        node["anyOf"] = [_with_items({"type": each}) for each in types]
    if "const" in node:
        node["enum"] = [node.pop("const")]
    if not all(isinstance(each, str) and each for each in node.get("enum", ())):
        _note(node, f"One of: {msgspec.json.encode(node.pop('enum')).decode()}")
    return node


def _with_items(node: Json) -> Json:
    """OpenAI and Gemini want to know the items of every array, a tuple's too."""
    if node.get("type") != "array" or node.get("items", {}) != {}:
        return node
    members = node.get("prefixItems", [])
    kinds = [each for index, each in enumerate(members) if each not in members[:index]]
    if not members or node.get("maxItems") != len(members):
        return node | {"items": {}}
    return node | {"items": kinds[0] if len(kinds) == 1 else {"anyOf": kinds}}


def _with_portable_patterns(node: Json) -> Json:
    """A client cannot compile a schema that has a pattern in another dialect."""
    if not _is_portable(node.get("pattern", "")):
        _note(node, f"Must match: {node.pop('pattern')}")
    if not all(map(_is_portable, node.get("patternProperties", ()))):
        _note(node, f"Keys must match: {' or '.join(node.pop('patternProperties'))}")
        node.pop("additionalProperties", None)
    return node


def _is_portable(pattern: str) -> bool:
    return _PORTABLE.fullmatch(pattern) is not None


def _note(node: Json, text: str) -> None:
    node["description"] = f"{node.get('description', '')} {text}".lstrip()


# Output schemas


def _is(*kinds: type) -> Callable[[Any], bool]:
    return lambda value: type(value) in kinds


def _is_choice(value: Any) -> bool:
    return isinstance(value, list) and value != []


def _is_type(value: Any) -> bool:
    known = ("object", "array", "string", "number", "integer", "boolean", "null")
    return all(each in known for each in (value if _is_choice(value) else [value]))


# The keywords that all validators read alike, each with a test of its value.
_SHAPE: dict[str, Callable[[Any], bool]] = {
    "type": _is_type,
    "const": lambda value: True,
    "required": _is(list, tuple),
    "additionalProperties": _is(dict, bool),
    **dict.fromkeys(("enum", "anyOf", "allOf", "prefixItems"), _is_choice),
    **dict.fromkeys(("properties", "items", *_DEFINITIONS), _is(dict)),
    **dict.fromkeys(("title", "description", "contentEncoding", "contentMediaType"), _is(str)),
}
_BOUNDS = dict.fromkeys(
    (
        *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"),
        *("minLength", "maxLength", "minItems", "maxItems"),
    ),
    _is(int, float),
)


def output_schema(schema: Json, is_enforced: bool) -> Json:
    """Keep what is sure to hold, as a client fails a call whose result does not fit.

    Validators disagree on formats, patterns and `multipleOf`. Bounds stay only where each result
    is checked against the schema, because pydantic checks neither defaults nor later assignments.
    """
    kept = _SHAPE | _BOUNDS if is_enforced else _SHAPE
    references = [
        f"#/{key}/{name}"
        for key in _DEFINITIONS
        for name, target in schema.get(key, {}).items()
        if re.fullmatch(r"[\w.-]+", name, re.ASCII) and "$ref" not in _as_dict(target)
    ]

    def shape(exact: Json) -> Json:
        given = ({"anyOf": exact["oneOf"]} if "oneOf" in exact else {}) | exact
        node = {key: value for key, value in given.items() if key in kept and kept[key](value)}
        if exact.get("$ref") in references:
            node["$ref"] = exact["$ref"]
        if "patternProperties" in exact:
            node.pop("additionalProperties", None)
        if "prefixItems" in exact:
            node["items"] = {}  # A validator of draft 7 would apply it to the first items too.
        if "properties" in node:
            node["properties"] = {name: _as_dict(it) for name, it in node["properties"].items()}
        if "format" in exact:
            _note(node, f"Format: {exact['format']}")
        node = mapped(node, shape)
        # Pydantic lets `name: str = None` pass, and OpenAPI 3.0 has a keyword of its own.
        may_be_null = exact.get("default", ...) is None or exact.get("nullable") is True
        if may_be_null and exact is not schema and _NULL not in node.get("anyOf", ()):
            return {"anyOf": [node, _NULL]}
        return node

    return shape(schema)
