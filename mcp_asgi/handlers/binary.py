"""Have whatever is declared as `bytes` travel as base64. Pydantic would take it for UTF-8 text."""

from base64 import b64encode
from collections.abc import Callable
from typing import Any

from pydantic import EncodedBytes
from pydantic_core import core_schema

from mcp_asgi.handlers import schemas
from mcp_asgi.handlers.uploads import decode_base64
from mcp_asgi.protocol.jsonrpc import Json

_DESCRIBED = {"contentEncoding": "base64", "description": "Base64."}
_TEXT = core_schema.str_schema(metadata={"pydantic_js_updates": _DESCRIBED})


def decoding(schema: Any) -> Any:
    """Return a pydantic core schema that decodes its bytes, or None if it has none."""

    def change(node: Json) -> Any:
        inner = {key: value for key, value in node.items() if key not in ("ref", "metadata")}
        return core_schema.no_info_before_validator_function(
            lambda value: decode_base64(value) if isinstance(value, str) else value,
            inner,
            json_schema_input_schema=_TEXT,
            ref=node.get("ref"),
            metadata=node.get("metadata"),
        )

    def skip(node: Json) -> bool:
        # A model with its own `__init__` validates by itself, out of our reach.
        return node.get("custom_init") or _is_decided(node, "val_json_bytes")

    return _changed(schema, change, skip)


def encoding(schema: Any) -> Any:
    """Return a pydantic core schema that encodes its bytes, or None if it has none."""
    serializer = core_schema.plain_serializer_function_ser_schema(
        lambda data: b64encode(data).decode(), return_schema=_TEXT, when_used="json-unless-none"
    )
    return _changed(
        schema,
        lambda node: {"serialization": serializer} | node,
        lambda node: _is_decided(node, "ser_json_bytes"),
    )


def _changed(schema: Any, change: Callable[[Json], Any], skip: Callable[[Json], bool]) -> Any:
    found = []

    def visit(node: Json) -> Any:
        if node["type"] != "bytes":
            return node
        found.append(node)
        return change(node)

    copy = schemas.rewritten(schema, visit, skip)
    return copy if found else None


def _is_decided(node: Json, setting: str) -> bool:
    """Whether the type chooses an encoding itself, or is a union in which text is text."""
    if node["type"] == "function-after":
        return isinstance(getattr(node["function"]["function"], "__self__", None), EncodedBytes)
    if node["type"] == "union":
        return any(isinstance(it, dict) and it["type"] == "str" for it in node["choices"])
    return setting in node.get("config", ())
