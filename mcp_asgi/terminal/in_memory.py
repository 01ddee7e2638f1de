"""Connect the SDK's client to a server in this process, which serves it as it does stdio."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from mcp.shared.memory import create_client_server_memory_streams
from mcp.shared.message import SessionMessage
from mcp_types import jsonrpc_message_adapter

from mcp_asgi.server.server import Server
from mcp_asgi.stdio.connection import MessageRunner
from mcp_asgi.stdio.transport import Transport, serve
from mcp_asgi.terminal.client import Connection

# By the start of a refusal's message, since only HTTP has a status for it.
_HINTS = {
    "Authentication required": "Pass --user.",
    "This needs an access token with the scope": "Pass --scope to grant it.",
}


def connect(server: Server, runner: MessageRunner | None = None) -> Connection:
    """`runner` opens one of the app's requests for each message."""

    def explain(problem: BaseException) -> str:
        reason = str(problem) or type(problem).__name__
        hints = [hint for start, hint in _HINTS.items() if runner and reason.startswith(start)]
        return " ".join([reason, *hints])

    return Connection(_serving(server, runner), explain)


@asynccontextmanager
async def _serving(server: Server, runner: MessageRunner | None) -> AsyncIterator[Any]:
    async with (
        create_client_server_memory_streams() as (client_streams, server_streams),
        asyncio.TaskGroup() as tasks,
    ):
        serving = tasks.create_task(serve(server, _Streams(*server_streams), host=runner))
        yield client_streams
        serving.cancel()


class _Streams(Transport):
    def __init__(self, incoming: Any, outgoing: Any) -> None:
        self._incoming, self._outgoing = incoming, outgoing

    async def receive(self) -> str | None:
        async for each in self._incoming:
            return str(each.message.model_dump_json(by_alias=True, exclude_unset=True))
        return None

    async def send(self, message: bytes) -> None:
        await self._outgoing.send(SessionMessage(jsonrpc_message_adapter.validate_json(message)))
