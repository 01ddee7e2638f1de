"""A method that an extension adds. Its function is a handler, like a tool's."""

from collections.abc import Awaitable
from typing import Any

import msgspec

from mcp_asgi.handlers import output
from mcp_asgi.handlers.arguments import Arguments
from mcp_asgi.handlers.call import Call
from mcp_asgi.handlers.items import invoke
from mcp_asgi.handlers.signature import Signature
from mcp_asgi.protocol import jsonrpc
from mcp_asgi.protocol.errors import INVALID_PARAMS, McpError, ToolError
from mcp_asgi.protocol.jsonrpc import Json


class MethodHandler:
    """The function's parameters are the method's, and it returns the result."""

    def __init__(self, signature: Signature) -> None:
        if signature.questions:
            raise ValueError("only tools, prompts and resources can ask questions")
        self._signature = signature
        # Extra parameters are ignored, because every request may have a `_meta`.
        self._arguments = Arguments(
            signature.fields,
            ignore_extra=True,
            takes_extra=signature.takes_extra,
            fixed=signature.fixed,
        )

    def run(self, call: Call) -> Awaitable[Json]:
        try:
            arguments = self._arguments.parse(jsonrpc.raw_params(call.source))
        except ToolError as error:
            raise McpError(INVALID_PARAMS, error.message, status=400) from None
        return invoke(self._signature, call, arguments, as_json_object)


def as_json_object(value: Any) -> Json:
    """Return a method's result as plain data. None stands for an empty result."""
    return {} if value is None else msgspec.json.decode(output.untyped().dump(value), type=Json)
