"""The rules that model APIs have for tools. One tool that breaks them fails a whole request."""

import re
import warnings
from collections.abc import Iterator
from typing import NamedTuple

from mcp_asgi.handlers.schemas import walk
from mcp_asgi.protocol.errors import quoted
from mcp_asgi.protocol.jsonrpc import Json

MAX_TOOLS = 128  # In one request to OpenAI.
_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_PROPERTY = re.compile(r"[A-Za-z0-9_.-]{1,64}")
_NOT_AT_THE_TOP = ("anyOf", "oneOf", "allOf", "enum", "const", "not")


class Fault(NamedTuple):
    refusal: str  # Who refuses what.
    fix: str


_BAD_NAME = Fault(
    "Anthropic or OpenAI refuses the name",
    "Pass name= with up to 64 ASCII letters, digits, _ or -. Clients may add a prefix.",
)
_BAD_START = Fault("Gemini refuses the name", "Pass name= that starts with a letter or _.")
_BAD_PROPERTY = Fault(
    "Anthropic refuses a parameter's name", "Use up to 64 ASCII letters, digits, _ - or . in it."
)
_BAD_TOP = Fault(
    "Anthropic or OpenAI refuses the top level of the input schema",
    'Make it "type": "object" with properties, and put any alternatives inside a property.',
)
_NO_ITEMS = Fault("OpenAI and Gemini refuse an array without items", 'Give it "items".')
_NO_TYPE = Fault(
    "Gemini, in some clients, refuses a value without one type",
    "Use one type in place of Any, a bare list or a union. For an optional one, default to None.",
)
_BAD_ENUM = Fault(
    "Gemini, in some clients, refuses an enum of anything but text",
    "List the values in the description.",
)
_REFERENCE = Fault(
    "Gemini, in some clients, refuses $ref", "Inline it, or take a type that is not recursive."
)


def warn(tool: Json) -> None:
    """Warn of what fails in every client. `mcp-asgi check` reports the rest."""
    for fault, subject in certain_faults(tool):
        message = f"The tool {tool['name']!r}: {fault.refusal} ({subject}). {fault.fix}"
        warnings.warn(message, stacklevel=1)


def certain_faults(tool: Json) -> Iterator[tuple[Fault, str]]:
    """Yield each rule that the tool breaks, with the part that breaks it."""
    name, schema = tool["name"], tool["inputSchema"]
    if not _NAME.fullmatch(name):
        yield _BAD_NAME, quoted(name)
    elif name[0] in "-0123456789":
        yield _BAD_START, quoted(name)
    for key in schema.get("properties", ()):
        if not _PROPERTY.fullmatch(key):
            yield _BAD_PROPERTY, quoted(key)
    if schema.get("type") != "object":
        yield _BAD_TOP, "type"
    yield from ((_BAD_TOP, key) for key in _NOT_AT_THE_TOP if key in schema)


def faults(tool: Json) -> Iterator[tuple[Fault, str]]:
    """Like `certain_faults`, with those that some clients work around."""
    yield from certain_faults(tool)
    for name, schema in tool["inputSchema"].get("properties", {}).items():
        for fault in dict.fromkeys(_value_faults(schema if isinstance(schema, dict) else {})):
            yield fault, quoted(name)


def _value_faults(schema: Json) -> Iterator[Fault]:
    for node, _ in walk(schema):
        if "$ref" in node:
            yield _REFERENCE
        elif not isinstance(node.get("type"), str):
            yield _NO_TYPE
        elif node["type"] == "array" and "items" not in node:
            yield _NO_ITEMS
        if not all(isinstance(each, str) and each for each in node.get("enum", ())):
            yield _BAD_ENUM
