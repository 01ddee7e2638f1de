"""What a request says, and who sent it."""

from typing import Any

import msgspec
from msgspec import Raw, Struct

from mcp_asgi.handlers.caller import Caller
from mcp_asgi.handlers.settings import ServerSettings
from mcp_asgi.protocol.errors import ToolError
from mcp_asgi.protocol.jsonrpc import Json, Params, RequestId


class CallInfo(Struct, eq=False):
    caller: Caller
    server: ServerSettings
    id: RequestId
    method: str
    params: Params
    version: str
    source: Raw | bytes = b"{}"  # The request's own JSON.
    capabilities: Json = {}
    resumed: bool = False  # Whether its state comes from our own store, and not from the client.

    @property
    def meta(self) -> Json:
        return self.params.meta or {}

    @property
    def arguments(self) -> Any:
        """The arguments as the client sent them, unchecked."""
        try:
            return msgspec.json.decode(self.params.arguments) or {}
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            # Pydantic accepts some JSON that msgspec does not. The call must fail, or else a
            # check would miss arguments that the tool then gets.
            raise ToolError(f"Invalid arguments: {error}") from None
