"""Serve over any connection that carries whole messages both ways, such as stdio."""

import asyncio
import logging
from abc import ABC, abstractmethod
from contextlib import suppress
from typing import Any

from mcp_asgi.handlers.caller import Caller
from mcp_asgi.protocol import jsonrpc
from mcp_asgi.protocol.errors import McpError
from mcp_asgi.runtime.loggers import get_logger
from mcp_asgi.runtime.outbox import MAX_BYTES, Outbox
from mcp_asgi.runtime.waiting import Signal
from mcp_asgi.server import logs, telemetry
from mcp_asgi.server.server import AnyServer, as_server, state_of
from mcp_asgi.stdio.connection import ClientConnection, MessageRunner

__all__ = ["Transport", "serve"]

logger = get_logger()

_IDLE_SECONDS = 3600


class Transport(ABC):
    """A connection to one client. Messages are whole JSON texts, with no line breaks."""

    network: str | None = None  # For traces: "tcp", "unix", "pipe".

    async def start(self) -> None:  # noqa: B027
        """Open the connection. Called once, first."""

    @abstractmethod
    async def receive(self) -> bytes | str | None:
        """Return the next message, or None when the client will send no more.

        Raise McpError to refuse one message: the client gets that error, and reading goes on.
        """

    @abstractmethod
    async def send(self, message: bytes) -> None:
        """Send a message. Calls never overlap."""

    async def close(self, error: BaseException | None) -> None:  # noqa: B027
        """Release the connection. Called once, last, with what broke it, if anything did."""


async def serve(
    server: AnyServer,
    transport: Transport,
    *,
    user: Any = None,
    request: Any = None,
    host: MessageRunner | None = None,
) -> None:
    """Serve one client until it finishes. Calls that are running then still get their replies.

    Handlers see `user` and `request` in their context, unless `host` is given to make a caller
    for each message. If the transport raises, running calls are cancelled, `close` gets the
    exception, and it is raised from here.
    """
    try:
        connection = ClientConnection(
            state_of(as_server(server)), host or (lambda process: process(Caller(request, user)))
        )
        await transport.start()
        with telemetry.connected(transport.network):
            await _read_and_write(transport, connection)
    except BaseException as error:
        await transport.close(error)
        raise
    await transport.close(None)


async def _read_and_write(transport: Transport, connection: ClientConnection) -> None:
    sent = Signal()
    reader = asyncio.create_task(_read(transport, connection, sent))
    writer = asyncio.create_task(_write(transport, connection.outbox, sent))
    try:
        await asyncio.gather(reader, writer)
    finally:
        reader.cancel()
        writer.cancel()
        await asyncio.gather(connection.abort(), reader, writer, return_exceptions=True)


async def _read(transport: Transport, connection: ClientConnection, sent: Signal) -> None:
    while True:
        try:
            data = await transport.receive()
        except McpError as error:
            connection.refuse(None, error)
        else:
            if data is None:
                break
            if isinstance(data, str):
                data = data.encode(errors="surrogatepass")
            connection.accept(data)
        await connection.throttle()
        while connection.outbox.size > MAX_BYTES:  # The client must read before it sends more.
            await sent.wait(_IDLE_SECONDS)
    await connection.finish()


async def _write(transport: Transport, outbox: Outbox, sent: Signal) -> None:
    while True:
        closed = outbox.closed
        for message in outbox.take():
            await transport.send(message)
            if logger.isEnabledFor(logging.DEBUG):
                with suppress(McpError):  # A result may be nested more deeply than we accept.
                    logs.log_messages("Sent", jsonrpc.parse(message))
        sent.set()
        if closed:
            return
        await outbox.signal.wait(_IDLE_SECONDS)
