"""The links that one process has to one upstream."""

import asyncio
import atexit
import contextvars
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from mcp.server.auth.middleware.auth_context import auth_context_var

from mcp_asgi.gateway.link import Link
from mcp_asgi.gateway.settings import UpstreamSettings
from mcp_asgi.gateway.target import ClientProfile
from mcp_asgi.protocol.errors import Unavailable
from mcp_asgi.runtime.loggers import get_logger
from mcp_asgi.runtime.threads import background_loop
from mcp_asgi.runtime.waiting import spawn

logger = get_logger()

MAX_OPEN_CALLS = 1000
_STOP_SECONDS = 8
_pools: dict[
    int, dict[UpstreamSettings, "Pool"]
] = {}  # By process: a fork must leave its parent's alone.


def pool_of(settings: UpstreamSettings) -> "Pool":
    pools = _pools.setdefault(os.getpid(), {})
    return pools.get(settings) or pools.setdefault(settings, Pool(settings))


class Pool:
    def __init__(self, settings: UpstreamSettings) -> None:
        self.links: dict[bytes, Link] = {}  # Any thread may look.
        self._settings = settings
        self._tasks: dict[Link, asyncio.Task[None]] = {}  # Also those that are still closing.
        self._sweeper: asyncio.Task[None] | None = None
        self._calls = 0

    @contextmanager
    def lease(self, key: bytes, profile: ClientProfile) -> Iterator[Link]:
        if key not in self.links:
            self._make_room()
            self._add(key, Link(self._settings, profile))
        link = self.links[key]
        link.users += 1
        try:
            yield link
        finally:
            link.users -= 1
            link.used = time.monotonic()

    @contextmanager
    def open_call(self) -> Iterator[None]:
        """Count a call. The server cannot, as one that waits for an answer has no request."""
        if self._calls >= MAX_OPEN_CALLS:
            raise Unavailable(f"{self._settings.title} has {MAX_OPEN_CALLS} calls open.")
        self._calls += 1
        try:
            yield
        finally:
            self._calls -= 1

    def _add(self, key: bytes, link: Link) -> None:
        # A link outlives this request, so it takes nothing from it but the verified token.
        context = contextvars.Context()
        context.run(auth_context_var.set, auth_context_var.get())
        self.links[key], self._tasks[link] = link, context.run(spawn, link.run())
        self._tasks[link].add_done_callback(lambda _: self._tasks.pop(link), context=context)
        if self._sweeper is None:
            self._sweeper = contextvars.Context().run(spawn, self._sweep())

    def _drop(self, key: bytes) -> None:
        self._tasks[self.links.pop(key)].cancel()

    def _idle(self) -> list[tuple[bytes, Link]]:
        """The links that serve no call. The one that would be missed least comes first."""
        idle = [(key, link) for key, link in self.links.items() if not link.users]
        return sorted(idle, key=lambda pair: (pair[1].watched, pair[1].used))

    def _make_room(self) -> None:
        settings = self._settings
        if len(self.links) < settings.session_limit:
            return
        if not (idle := self._idle()):
            raise settings.busy()
        key, link = idle[0]
        if link.watched:
            logger.warning(
                "A session with %r lost its subscriptions, to make room. Raise max_sessions=.",
                settings.target.place,
            )
        self._drop(key)

    async def _sweep(self) -> None:
        """Close idle links but the last, which goes on hearing of changes."""
        while True:
            await asyncio.sleep(self._settings.idle_timeout / 4)
            for key, link in self._idle():
                stale = time.monotonic() - link.used > self._settings.idle_timeout
                if stale and not link.watched and len(self.links) > 1:
                    self._drop(key)

    async def close(self) -> None:
        if self._sweeper is not None:
            self._sweeper.cancel()
        for key in list(self.links):
            self._drop(key)
        if self._tasks:
            await asyncio.wait(self._tasks.values())
        await self._settings.target.close()


@atexit.register
def stop() -> None:
    """End this process's upstreams and wait for that. It happens by itself at a normal exit."""

    async def close_all() -> None:
        await asyncio.gather(*(pool.close() for pool in _pools.pop(os.getpid(), {}).values()))

    if os.getpid() in _pools:
        with suppress(TimeoutError):
            asyncio.run_coroutine_threadsafe(close_all(), background_loop()).result(_STOP_SECONDS)
