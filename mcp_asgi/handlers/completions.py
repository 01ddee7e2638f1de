"""Suggest values for the arguments of prompts and resource templates."""

from collections.abc import Iterable
from itertools import islice
from typing import Any

from mcp_asgi.handlers.arguments import Arguments
from mcp_asgi.handlers.call import Call
from mcp_asgi.handlers.items import Item, Options, invoke
from mcp_asgi.handlers.signature import Signature
from mcp_asgi.protocol import jsonrpc
from mcp_asgi.protocol.jsonrpc import Argument, Json

MAX_VALUES = 100
PARAMETERS = ("value", "argument", "arguments", "ref")


class Completable(Item):
    _arguments: Arguments
    fallback: list[Signature] | None = None  # The catch-all completer of its own server.

    def __init__(self, listing: Json, options: Options) -> None:
        super().__init__(listing, options)
        self.completers: dict[str | None, Signature] = {}
        self._ref = self.key  # Its completers get this name, without any later prefix.

    async def complete(self, argument: Argument, call: Call) -> Json:
        own = self.completers.get(argument.name) or self.completers.get(None)
        signature = own or next(iter(self.fallback or ()), None)
        if signature is None:
            start = argument.value.casefold()
            choices = map(str, self._arguments.choices(argument.name))
            return _render(each for each in choices if each.casefold().startswith(start))
        context = call.params.context
        known = (argument.value, argument.name, (context and context.arguments) or {}, self._ref)
        given = dict(zip(PARAMETERS, known, strict=True))
        return await invoke(signature, call, {n: given[n] for n in signature.fields}, _render)


def check_completer(signature: Signature) -> None:
    if unknown := signature.fields.keys() - set(PARAMETERS):
        raise ValueError(f"its parameter {min(unknown)!r} must be one of {', '.join(PARAMETERS)}")


def _render(values: Iterable[Any] | None) -> Json:
    first = [str(value) for value in islice(() if values is None else values, MAX_VALUES + 1)]
    completion: Json = {"values": first[:MAX_VALUES], "hasMore": len(first) > MAX_VALUES}
    if isinstance(values, list | tuple):
        completion["total"] = len(values)
    return {"completion": jsonrpc.raw(completion)}
