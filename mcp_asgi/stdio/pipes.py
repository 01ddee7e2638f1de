"""Newline-delimited JSON-RPC on this process's standard input and output.

The descriptors stay blocking, since other processes may share them. So each read and write is
done on the loop only when it is known not to block, and otherwise on a thread.
"""

import asyncio
import io
import os
import select
import sys
from collections import deque
from contextlib import suppress
from functools import cache
from typing import Any

from mcp_asgi.protocol.errors import INVALID_REQUEST, McpError
from mcp_asgi.runtime.waiting import blocking
from mcp_asgi.server.server import AnyServer
from mcp_asgi.stdio.connection import MessageRunner
from mcp_asgi.stdio.transport import Transport, serve

MAX_LINE = 32 * 2**20
_CHUNK = 2**16


def serve_stdio(
    server: AnyServer,
    *,
    user: Any = None,
    host: MessageRunner | None = None,
    max_line: int = MAX_LINE,
) -> None:
    """Serve the client that started this process, until it closes our standard input.

    Handlers see `user` in their context. What they print goes to standard error.
    """
    with suppress(ConnectionError):  # Many clients end a session by closing the pipe.
        asyncio.run(serve(server, Stdio(*take_over(), max_line), user=user, host=host))


@cache
def take_over() -> tuple[int, int]:
    """Return private copies of standard input and output, which the process loses for good.

    From here on `print`, C code and child processes write to standard error, and read nothing.
    """
    private = os.dup(0), os.dup(1)
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # This also flushes, so what was printed during start-up goes to standard error too.
        sys.stdout.reconfigure(line_buffering=True)
    return private


class Stdio(Transport):
    """Lines on two file descriptors: pipes, sockets, terminals or files."""

    network = "pipe"

    def __init__(self, source: int, sink: int, max_line: int = MAX_LINE) -> None:
        self._source, self._sink, self._max_line = source, sink, max_line
        self._lines: deque[bytes] = deque()
        self._partial = bytearray()
        self._ended = False
        self._watched = False
        self._arrived = asyncio.Event()
        self._writable: Any = None
        if hasattr(select, "poll"):
            self._writable = select.poll()
            self._writable.register(sink, select.POLLOUT)

    async def receive(self) -> bytes | None:
        while True:
            while self._lines:
                line = self._lines.popleft()
                if len(line) > self._max_line:
                    raise McpError(INVALID_REQUEST, f"A line is limited to {self._max_line} bytes.")
                if line and not line.isspace():
                    return line
            if self._ended:
                return None
            await self._read()

    async def _read(self) -> None:
        if not self._watched:
            try:
                asyncio.get_running_loop().add_reader(self._source, self._on_readable)
            except OSError, NotImplementedError:  # It is a file or a Windows pipe.
                self._split(await blocking(os.read, self._source, _CHUNK))
                return
            self._watched = True
        self._arrived.clear()
        await self._arrived.wait()

    def _on_readable(self) -> None:
        if self._lines or self._ended:  # Stop reading until these lines have been taken.
            self._unwatch()
        else:
            try:
                self._split(os.read(self._source, _CHUNK))
            except BlockingIOError:
                return
            except OSError:  # A terminal or a socket has been disconnected.
                self._split(b"")
        self._arrived.set()

    def _split(self, chunk: bytes) -> None:
        self._ended = not chunk
        *ends, rest = (chunk or b"\n").split(b"\n")
        if ends and self._partial:
            ends[0] = bytes(self._partial) + ends[0]
            self._partial.clear()
        self._lines += ends
        if len(self._partial) <= self._max_line:  # A longer line is refused, so drop its rest.
            self._partial += rest

    def _unwatch(self) -> None:
        if self._watched:
            self._watched = False
            asyncio.get_running_loop().remove_reader(self._source)

    async def send(self, message: bytes) -> None:
        line = message + b"\n"
        # A pipe that is writable at all takes PIPE_BUF bytes without blocking.
        if self._writable is not None and len(line) <= select.PIPE_BUF and self._writable.poll(0):
            self._write(line)
        else:
            await blocking(self._write, line)

    def _write(self, line: bytes) -> None:
        rest = memoryview(line)
        while rest:
            try:
                rest = rest[os.write(self._sink, rest) :]
            except BlockingIOError:  # The client has made its pipe non-blocking.
                select.select((), (self._sink,), ())

    async def close(self, error: BaseException | None) -> None:
        self._unwatch()
