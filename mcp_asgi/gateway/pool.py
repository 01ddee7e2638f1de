"""The links that one process has to one upstream."""

import asyncio
import atexit
import contextvars
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import msgspec
from mcp.server.auth.middleware.auth_context import auth_context_var

from mcp_asgi.gateway.connection import Guest
from mcp_asgi.gateway.link import Link, Route
from mcp_asgi.protocol.errors import Unavailable
from mcp_asgi.runtime.threads import background_loop
from mcp_asgi.runtime.waiting import spawn

_STOP_SECONDS = 8
_open: dict[int, list["Pool"]] = {}  # By process: a fork must leave its parent's alone.


class Pool:
    def __init__(self, route: Route, size: int, idle_timeout: float) -> None:
        self._route, self._size, self._idle_timeout = route, size, idle_timeout
        self._links: dict[bytes, tuple[Link, asyncio.Task[None]]] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._sweeper: asyncio.Task[None] | None = None
        _open.setdefault(os.getpid(), []).append(self)

    @contextmanager
    def lease(self, owner: str, guest: Guest) -> Iterator[Link]:
        key = msgspec.json.encode([owner, guest])
        if key not in self._links:
            self._make_room()
            self._add(key, Link(self._route, guest))
        link = self._links[key][0]
        link.users += 1
        try:
            yield link
        finally:
            link.users -= 1
            link.used = time.monotonic()

    def _add(self, key: bytes, link: Link) -> None:
        # A link outlives this request, so it takes nothing from it but the verified token.
        context = contextvars.Context()
        context.run(auth_context_var.set, auth_context_var.get())
        task = context.run(spawn, link.run())
        self._links[key] = (link, task)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        if self._sweeper is None:
            self._sweeper = contextvars.Context().run(spawn, self._sweep())

    def _idle(self) -> list[tuple[bytes, Link]]:
        """The links that serve no call. The one that would be missed least comes first."""
        idle = [(key, link) for key, (link, _) in self._links.items() if not link.users]
        return sorted(idle, key=lambda pair: (pair[1].watched, pair[1].used))

    def _make_room(self) -> None:
        if len(self._links) >= self._size:
            if not (idle := self._idle()):
                title = self._route.title
                raise Unavailable(f"{title} is busy with {self._size} sessions. Try again shortly.")
            self._links.pop(idle[0][0])[1].cancel()

    async def _sweep(self) -> None:
        """Close idle links but the last, which goes on hearing of changes."""
        while True:
            await asyncio.sleep(self._idle_timeout / 4)
            for key, link in self._idle():
                stale = time.monotonic() - link.used > self._idle_timeout
                if stale and not link.watched and len(self._links) > 1:
                    self._links.pop(key)[1].cancel()

    async def close(self) -> None:
        if self._sweeper is not None:
            self._sweeper.cancel()
            self._sweeper = None
        while self._links:
            self._links.popitem()[1][1].cancel()
        if self._tasks:
            await asyncio.wait(self._tasks)
        await self._route.target.close()


def close(pools: Sequence[Pool]) -> None:
    """End the sessions and their processes, from any thread but the loop's."""

    async def together() -> None:
        await asyncio.gather(*(pool.close() for pool in pools))

    if pools:
        with suppress(TimeoutError):
            asyncio.run_coroutine_threadsafe(together(), background_loop()).result(_STOP_SECONDS)


@atexit.register
def stop() -> None:
    """End this process's upstreams and wait for that. It happens by itself at a normal exit."""
    close(_open.get(os.getpid(), ()))
