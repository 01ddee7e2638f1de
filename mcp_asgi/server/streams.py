"""A stream that stays open to wait for news, on any transport."""

import asyncio
import math
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from mcp_asgi.backplane.hub import Hub
from mcp_asgi.runtime import timers
from mcp_asgi.runtime.waiting import Signal


class StandingStream:
    """What a stream's generator waits on. The generator yields b"" when a heartbeat is due."""

    def __init__(self, lifetime: float, on_thread: bool = False) -> None:
        self.signal = Signal()
        self.lifetime = lifetime
        self.supervised = False  # Whether a library sends its heartbeats, and cuts off a stall.
        self.stopping = False
        self.gone = False
        # The task or the socket to interrupt if the client stops reading.
        self.writer: asyncio.Task[object] | socket.socket | None = None
        self.writing_since: float | None = None
        self.check_client: Callable[[], None] = lambda: None
        self._heartbeat = timers.thread_heartbeat if on_thread else timers.heartbeat
        self.renew()

    def renew(self) -> None:
        self._deadline = time.monotonic() + self.lifetime

    def leave(self) -> None:
        self.gone = True
        self.signal.set()

    @property
    def over(self) -> bool:
        return self.gone or self.stopping or time.monotonic() >= self._deadline

    @property
    def stalled(self) -> bool:
        """A stream ends between two writes, so it cannot end by itself while one is stuck."""
        since, patience = self.writing_since, min(self.lifetime, timers.stall)
        return since is not None and self.over and time.monotonic() > since + patience

    async def wait(self, at_most: float = math.inf) -> bool:
        """Return True if there is something new to read, and False after a timeout."""
        left = self._deadline - time.monotonic()
        return await self.signal.wait(min(self._heartbeat, at_most, left if left > 0 else 1))

    @contextmanager
    def watching(self, hub: Hub, *names: str) -> Iterator[None]:
        for name in names:
            hub.watch(name, self.signal)
        try:
            yield
        finally:
            for name in names:
                hub.unwatch(name, self.signal)
