"""The SDK's `stdio_client`, for gevent, which starts processes only on the worker's own thread."""

import asyncio
import os
import subprocess
from collections.abc import AsyncIterator
from concurrent.futures import Future
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from typing import Any, TextIO

import anyio
from mcp.client import stdio
from mcp.os.posix.utilities import terminate_posix_process_tree
from mcp.shared.message import SessionMessage
from mcp_types import jsonrpc_message_adapter

from mcp_asgi.runtime.pools import fulfil
from mcp_asgi.runtime.threads import on_worker_thread


@asynccontextmanager
async def gevent_stdio_client(
    server: stdio.StdioServerParameters, errlog: TextIO
) -> AsyncIterator[Any]:
    loop, lines = asyncio.get_running_loop(), asyncio.StreamReader(limit=2**62)
    async with AsyncExitStack() as stack:
        with anyio.CancelScope(shield=True):  # A cancellation here would leak the process.
            process, stdin, stdout = await _start(server, errlog)
            stack.push_async_callback(_end, process)
            reader, _ = await loop.connect_read_pipe(
                lambda: asyncio.StreamReaderProtocol(lines), stdout
            )
            stack.callback(reader.close)
            writer, _ = await loop.connect_write_pipe(asyncio.Protocol, stdin)
            stack.callback(writer.close)
        pipes = _Pipes(lines, writer, server.encoding)
        yield pipes, pipes


async def _start(server: stdio.StdioServerParameters, errlog: TextIO) -> tuple[Any, Any, Any]:
    """Return the process, and our ends of its pipes. Popen's own would be tied to its thread."""
    (its_stdin, stdin), (stdout, its_stdout) = _pipe(), _pipe()
    start = partial(
        subprocess.Popen,
        [server.command, *server.args],
        env=stdio.get_default_environment() | (server.env or {}),
        cwd=server.cwd,
        stdin=its_stdin,
        stdout=its_stdout,
        stderr=errlog,
        start_new_session=True,
    )
    started: Future[Any] = Future()
    with its_stdin, its_stdout:
        on_worker_thread(fulfil, started, start)
        return await asyncio.wrap_future(started), stdin, stdout


def _pipe() -> tuple[Any, Any]:
    out, into = os.pipe()
    return open(out, "rb", 0), open(into, "wb", 0)


async def _end(process: Any) -> None:
    """Its stdin has closed, so it gets a moment to exit by itself."""
    with anyio.move_on_after(stdio.PROCESS_TERMINATION_TIMEOUT, shield=True):
        while process.returncode is None:
            await anyio.sleep(0.01)
        return
    with anyio.CancelScope(shield=True):
        await terminate_posix_process_tree(process)


class _Pipes:
    """Both of the streams that the SDK's dispatcher takes."""

    def __init__(
        self, lines: asyncio.StreamReader, writer: asyncio.WriteTransport, encoding: str
    ) -> None:
        self._lines, self._writer, self._encoding = lines, writer, encoding

    async def send(self, item: SessionMessage) -> None:
        if self._writer.is_closing():
            raise anyio.BrokenResourceError
        line = item.message.model_dump_json(by_alias=True, exclude_unset=True) + "\n"
        self._writer.write(line.encode(self._encoding))

    async def __aiter__(self) -> AsyncIterator[SessionMessage]:
        async for line in self._lines:
            with suppress(ValueError):  # Many servers print other things too.
                text = line.decode(self._encoding, "replace")
                yield SessionMessage(jsonrpc_message_adapter.validate_json(text, by_name=False))

    async def __aenter__(self) -> None:
        pass

    async def __aexit__(self, *_: object) -> None:
        pass
