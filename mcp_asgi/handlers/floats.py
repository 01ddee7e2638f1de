"""Find NaN and the infinities in a result, since JSON has neither.

Pydantic writes them as null, which would pass for a missing value.
"""

import re
from typing import Any

import msgspec
from pydantic_core import SchemaSerializer

from mcp_asgi.handlers import schemas
from mcp_asgi.protocol.jsonrpc import Json

_BY_NAME = {"ser_json_inf_nan": "constants"}
_NAMES = (re.compile(b"NaN"), re.compile(b"Infinity"))  # These search faster than `in` does.
# How they begin in MessagePack.
_PACKED = re.compile(rb"\xcb[\x7f\xff][\xf0-\xff]")
_CONFIGURED = ("model", "dataclass", "typed-dict")
_OPEN = ("any", "function-plain", "is-instance")


def writing_by_name(serializer: SchemaSerializer) -> SchemaSerializer | None:
    """Return a copy that writes them as NaN and Infinity, where `refuse_named` finds them.

    There is none if the type has a part that some other serializer may write.
    """
    schema, config, *_ = serializer.__reduce__()[1]
    open_parts = []

    def change(node: Json) -> Json:
        if _is_open(node):
            open_parts.append(node)
        if node["type"] in _CONFIGURED:
            return node | {"config": node.get("config", {}) | _BY_NAME}
        return node

    copy = schemas.rewritten(schema, change)
    if open_parts:
        return None
    return SchemaSerializer(copy, (config or {}) | _BY_NAME, _use_prebuilt=False)  # type: ignore[arg-type]


def _is_open(node: Json) -> bool:
    config = node.get("config", {})
    has_own_way = "ser_json_inf_nan" in config or config.get("polymorphic_serialization")
    return bool(has_own_way or "serialization" in node or node["type"] in _OPEN)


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
    except (TypeError, ValueError, OverflowError):
        return True
