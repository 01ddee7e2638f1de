"""Standing streams: how many may be open, for how long, and their end at shutdown."""

import asyncio
import socket
import threading
import time
import weakref
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress

from mcp_asgi.http import servers, shutdown
from mcp_asgi.http.exchange import Exchange
from mcp_asgi.protocol.errors import Unavailable
from mcp_asgi.protocol.replies import HEARTBEAT, Chunks
from mcp_asgi.runtime.loggers import get_logger
from mcp_asgi.runtime.threads import Daemon
from mcp_asgi.runtime.waiting import soon, waits_block
from mcp_asgi.server import telemetry
from mcp_asgi.server.streams import StandingStream

logger = get_logger()

_CHECK_SECONDS = 0.5
_WARN_EVERY_SECONDS = 60
_NEEDS_ROOM = "too many are open. To allow more, raise the mount's max_streams=."
_NEEDS_THREADS = (
    "each holds a thread, and this WSGI worker has {}. To allow more, add threads "
    "(gunicorn --threads, uwsgi --threads), use gevent, or use an ASGI server."
)


class NoRoom(Unavailable):
    def __init__(self) -> None:
        super().__init__("This server cannot hold another stream open. Try again later.")


class _Streams:
    """This process's open streams. They are held weakly, so an unread response frees its place."""

    def __init__(self) -> None:
        self._open: set[weakref.ref[StandingStream]] = set()
        self._on_threads: set[weakref.ref[StandingStream]] = set()
        self._lock = threading.Lock()
        self._daemon = Daemon("streams", self._check_streams)
        self._warned = float("-inf")

    def open(
        self, exchange: Exchange, lifetime: float, cap: int, for_call: bool = False
    ) -> StandingStream:
        if servers.is_serverless(exchange.scope):
            self._warn("a serverless function cannot hold one open. Run a web server to have them.")
            raise NoRoom
        threads = None if exchange.environ is None else servers.threads(exchange.environ)
        stream = StandingStream(lifetime, on_thread=threads is not None)
        if threads is not None and len(self._on_threads) >= _thread_share(threads, for_call):
            self._release_abandoned()
        with self._lock:
            first = not self._open
            full = len(self._open) >= cap
            out_of_threads = threads is not None and len(self._on_threads) >= _thread_share(
                threads, for_call
            )
            if not full and not out_of_threads:
                self._open.add(reference := weakref.ref(stream, self._forget))
                if threads is not None:
                    self._on_threads.add(reference)
        if full or out_of_threads:
            self._warn(_NEEDS_THREADS.format(threads) if out_of_threads else _NEEDS_ROOM)
            raise NoRoom
        if exchange.environ is not None:
            stream.writer = servers.socket_of(exchange.environ)
            stream.check_client = exchange.poll_disconnect
        if for_call:  # A call's own stream is sent in the same way as its earlier events.
            exchange.supervises_streams = False
        stream.supervised = exchange.supervises_streams
        exchange.when_gone(stream.leave)
        if first:
            self._daemon.wake()
        return stream

    def _release_abandoned(self) -> None:
        """On WSGI a stream notices that its client has gone only two heartbeats later."""
        for stream in filter(None, [reference() for reference in list(self._on_threads)]):
            stream.check_client()
            if stream.gone:
                self.release(stream)

    def release(self, stream: StandingStream) -> None:
        self._forget(weakref.ref(stream))

    def _forget(self, reference: weakref.ref[StandingStream]) -> None:
        self._open.discard(reference)
        self._on_threads.discard(reference)

    def _warn(self, reason: str) -> None:
        if time.monotonic() >= self._warned + _WARN_EVERY_SECONDS:
            self._warned = time.monotonic()
            logger.warning("Refused a stream: %s", reason)

    async def run(self, stream: StandingStream, chunks: AsyncGenerator[bytes]) -> Chunks:
        shutdown.listen()
        if not waits_block.get() and not stream.supervised:
            stream.writer = asyncio.current_task()
        logger.debug("Stream opened; %d are open", len(self._open))
        try:
            with telemetry.counting_stream():
                async with aclosing(chunks):
                    async for chunk in chunks:
                        stream.writing_since = time.monotonic()
                        if chunk or not stream.supervised:
                            yield chunk or HEARTBEAT
                        stream.writing_since = None
        finally:
            self.release(stream)
            logger.debug("Stream closed; %d are open", len(self._open))

    def _check_streams(self) -> float | None:
        stopping = shutdown.has_begun()
        for stream in filter(None, [reference() for reference in list(self._open)]):
            if stream.writer is not None and stream.stalled:
                logger.warning("Cut off a stream whose client has stopped reading")
                _interrupt(stream.writer)
                self.release(stream)  # A host may leave its generator to the collector.
            elif stopping and not stream.stopping:
                stream.stopping = True
                stream.signal.set()
        return _CHECK_SECONDS if self._open else None


def _interrupt(writer: asyncio.Task[object] | socket.socket) -> None:
    if isinstance(writer, asyncio.Task):
        soon(writer.get_loop(), writer.cancel)
    else:
        with suppress(OSError):
            writer.shutdown(socket.SHUT_RDWR)


def _thread_share(threads: int, for_call: bool) -> int:
    """Streams get half the threads, or three quarters for calls that await an answer. Never all."""
    return min(threads - 1, max(2, threads * 3 // 4 if for_call else threads // 2))


streams = _Streams()
