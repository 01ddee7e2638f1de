"""Prompts."""

from collections.abc import Awaitable
from functools import partial
from typing import Any

from mcp_asgi.handlers import porting
from mcp_asgi.handlers.arguments import Arguments
from mcp_asgi.handlers.call import Call
from mcp_asgi.handlers.completions import Completable
from mcp_asgi.handlers.items import Options, check_name, describe, invoke
from mcp_asgi.handlers.signature import Signature
from mcp_asgi.protocol import jsonrpc
from mcp_asgi.protocol.content import Message, block
from mcp_asgi.protocol.jsonrpc import Json


class Prompt(Completable):
    kind = "prompts"

    def __init__(self, signature: Signature, options: Options) -> None:
        self._signature = signature
        self._arguments = Arguments(
            signature.fields, takes_extra=signature.takes_extra, fixed=signature.fixed
        )
        schema = self._arguments.schema
        arguments = [
            {"name": name, "required": name in schema.get("required", ())}
            | {key: field[key] for key in ("title", "description") if key in field}
            for name, field in schema["properties"].items()
        ]
        listing: Json = describe(signature, options) | {"arguments": arguments}
        check_name(listing["name"])
        super().__init__(listing, options)

    def run(self, call: Call) -> Awaitable[Json]:
        arguments = self._arguments.parse(bytes(call.params.arguments))
        return invoke(self._signature, call, arguments, partial(self._render, call.version))

    def _render(self, version: str, value: Any) -> Json:
        value = porting.converted(value)
        turns = value if isinstance(value, list | tuple) else [value]
        messages = [_message(turn, version) for turn in turns]
        described = {key: self.listing[key] for key in ("description",) if key in self.listing}
        return described | {"messages": jsonrpc.raw(messages)}


def _message(turn: Any, version: str) -> Message:
    if isinstance(turn, dict) and turn.keys() == {"role", "content"}:
        turn = Message(**turn)
    turn = turn if isinstance(turn, Message) else Message("user", turn)
    if turn.role not in ("user", "assistant"):
        raise ValueError(f'A message\'s role is "user" or "assistant", not {turn.role!r}.')
    return Message(turn.role, block(porting.converted(turn.content), version))
