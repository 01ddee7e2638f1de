"""`call_tool` and `call_read_tool`. They run nothing themselves: the core forwards their calls."""

from typing import ClassVar, Never

import msgspec
from msgspec import Raw

from mcp_asgi.handlers.call import Call
from mcp_asgi.handlers.items import Item
from mcp_asgi.handlers.repair import InvalidArguments, Path
from mcp_asgi.protocol import jsonrpc
from mcp_asgi.protocol.errors import Refusal, ToolError, Unavailable, quoted
from mcp_asgi.protocol.jsonrpc import NOTHING, Json, Params
from mcp_asgi.server.catalog import Forwarder, is_read_only

_UNREADABLE = (msgspec.DecodeError, UnicodeError, RecursionError)
_SCHEMA = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "description": "The tool's name, as search_tools gave it."},
        "arguments": {
            "type": "object",
            "description": "The tool's own arguments, which must fit its inputSchema.",
            "additionalProperties": True,
        },
    },
    "required": ["name"],
    "additionalProperties": False,
}


class CallTool(Forwarder):
    about: ClassVar[Json] = {
        "name": "call_tool",
        "description": (
            "Run a tool that search_tools has found, and that may create, change or delete data."
        ),
        "annotations": {"readOnlyHint": False, "destructiveHint": True},
    }

    def __init__(self) -> None:
        super().__init__(self.about | {"inputSchema": _SCHEMA}, {})

    def target(self, params: Params) -> tuple[str, Raw] | None:
        try:
            return _parse(params.arguments)
        except InvalidArguments:
            return None

    def check_target(self, name: str, item: Item | None) -> None:
        if item is None or not is_for_models(item):
            raise ToolError(f"There is no tool {quoted(name)}. Find its name with search_tools.")
        # A user may have switched a listed tool off in their client, which goes by its name.
        if item.is_listed:
            raise ToolError(f"{quoted(name)} is a tool of its own. Call it directly.")

    def run(self, call: Call) -> Never:
        _parse(call.params.arguments)
        raise Unavailable("The server was still starting. Try again.")


class CallReadTool(CallTool):
    about: ClassVar[Json] = {
        "name": "call_read_tool",
        "description": "Run a tool that search_tools has found, and that only reads data.",
        "annotations": {"readOnlyHint": True},
    }

    def check_target(self, name: str, item: Item | None) -> None:
        super().check_target(name, item)
        if item is not None and not is_read_only(item):
            raise Refusal(403, f"{quoted(name)} may change data. Run it with call_tool.")


def is_for_models(item: Item) -> bool:
    """An upstream may have tools that only its MCP App may call. Clients hide those in a list."""
    match item.listing:
        case {"_meta": {"ui": {"visibility": list(audiences)}}}:
            return "model" in audiences
    return True


def _parse(data: Raw) -> tuple[str, Raw]:
    given = _members(data, ())
    # Dropping these would run the tool without arguments that the model meant it to have.
    if misplaced := given.keys() - {"name", "arguments"}:
        advice = "Unknown argument. The tool's own arguments go inside 'arguments'."
        raise InvalidArguments([((key,), advice) for key in sorted(misplaced)])
    try:
        name = msgspec.json.decode(given["name"], type=str)
    except (KeyError, *_UNREADABLE):
        raise InvalidArguments([(("name",), "Give the name of a tool, as a string")]) from None
    return name, jsonrpc.raw(_members(given.get("arguments", Raw(b"{}")), ("arguments",)))


def _members(data: Raw, path: Path) -> dict[str, Raw]:
    """Read an object, which models often send as a string. Its values stay exactly as written."""
    text = bytes(data)
    try:
        if text.startswith(b'"'):
            text = msgspec.json.decode(text, type=str).encode()
        if b"".join(text.split(None, 1)) in NOTHING:
            return {}
        return msgspec.json.decode(text, type=dict[str, Raw])
    except _UNREADABLE as error:
        raise InvalidArguments([(path, f"Input should be a JSON object. {error}")]) from None
