"""Find NaN and the infinities in a result, since JSON has neither.

Pydantic writes them as null, which would pass for a missing value.
"""

import re
from typing import Any

import msgspec
from pydantic_core import CoreConfig, SchemaSerializer

from mcp_asgi.handlers import schemas
from mcp_asgi.protocol.jsonrpc import Json

_BY_NAME: CoreConfig = {"ser_json_inf_nan": "constants"}
_NAMES = (re.compile(b"NaN"), re.compile(b"Infinity"))  # These search faster than `in` does.
# How they begin in MessagePack.
_PACKED = re.compile(rb"\xcb[\x7f\xff][\xf0-\xff]")
_CONFIGURED = ("model", "dataclass", "typed-dict")
_OPEN = ("any", "function-plain", "is-instance")
_OWN_SETTINGS = ("ser_json_inf_nan", "polymorphic_serialization")


def writing_by_name(core_schema: Any) -> SchemaSerializer | None:
    """Return a serializer that writes them as NaN and Infinity, where `refuse_named` finds them.

    There is none if the type has a part that its own serializer might write differently.
    """
    open_parts = []

    def change(node: Json) -> Json:
        if _is_open(node):
            open_parts.append(node)
        if node["type"] in _CONFIGURED:
            return node | {"config": node.get("config", {}) | _BY_NAME}
        return node

    copy = schemas.rewritten(core_schema, change)
    return None if open_parts else SchemaSerializer(copy, _BY_NAME, _use_prebuilt=False)


def _is_open(node: Json) -> bool:
    config = node.get("config", {})
    return (
        node["type"] in _OPEN
        or "serialization" in node
        or not config.keys().isdisjoint(_OWN_SETTINGS)
        # Any other type that is used twice takes its settings from the model that it is in.
        or any(each["type"] not in ("model", "enum") for each in node.get("definitions", ()))
    )


def refuse_named(data: bytes) -> None:
    """Raise if this JSON has NaN or Infinity, other than inside a string."""
    try:
        if any(name.search(data) for name in _NAMES):
            msgspec.json.decode(data, type=msgspec.Raw)
    except msgspec.DecodeError:
        raise ValueError("The result holds NaN or infinity, which JSON cannot.") from None


def may_hold_nan(value: Any) -> bool:
    """Rule it out for plain data, in a fraction of the time that the exact test takes."""
    try:
        return _PACKED.search(msgspec.msgpack.encode(value)) is not None
    except TypeError, ValueError, OverflowError:
        return True
