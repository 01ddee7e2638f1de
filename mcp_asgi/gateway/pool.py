"""The links that one process has to one upstream."""

import asyncio
import atexit
import contextvars
import os
import time
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress

from mcp.server.auth.middleware.auth_context import auth_context_var

from mcp_asgi.gateway.link import Link, Route
from mcp_asgi.gateway.targets import Headers
from mcp_asgi.protocol.errors import Unavailable
from mcp_asgi.protocol.jsonrpc import Json
from mcp_asgi.runtime.threads import background_loop
from mcp_asgi.runtime.waiting import spawn

_STOP_SECONDS = 8
_open: dict[int, list["Pool"]] = {}  # By process: a fork must leave its parent's alone.


class Pool:
    def __init__(self, route: Route, size: int, idle_timeout: float) -> None:
        self._route, self._size, self._idle_timeout = route, size, idle_timeout
        self._links: dict[Hashable, tuple[Link, asyncio.Task[None]]] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        _open.setdefault(os.getpid(), []).append(self)

    @contextmanager
    def lease(self, key: Hashable, headers: Headers, capabilities: Json) -> Iterator[Link]:
        if key not in self._links:
            self._make_room()
            self._add(key, Link(self._route, headers, capabilities))
        link = self._links[key][0]
        link.users += 1
        try:
            yield link
        finally:
            link.users -= 1
            link.used = time.monotonic()

    def _add(self, key: Hashable, link: Link) -> None:
        # A link outlives this request, so it takes nothing from it but the verified token.
        context = contextvars.Context()
        context.run(auth_context_var.set, auth_context_var.get())
        task = context.run(spawn, link.run())
        self._links[key] = (link, task)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        if len(self._links) == 2:
            contextvars.Context().run(self._sweep)

    def _idle(self) -> list[tuple[Hashable, Link]]:
        """The links that serve no call. The one that would be missed least comes first."""
        idle = [(key, link) for key, (link, _) in self._links.items() if not link.users]
        return sorted(idle, key=lambda pair: (pair[1].watched, pair[1].used))

    def _make_room(self) -> None:
        if len(self._links) >= self._size:
            if not (idle := self._idle()):
                title = self._route.title
                raise Unavailable(f"{title} is busy with {self._size} sessions. Try again shortly.")
            self._links.pop(idle[0][0])[1].cancel()

    def _sweep(self) -> None:
        """Close idle links but the last, which goes on hearing of changes."""
        for key, link in self._idle():
            stale = time.monotonic() - link.used > self._idle_timeout
            if stale and not link.watched and len(self._links) > 1:
                self._links.pop(key)[1].cancel()
        if len(self._links) > 1 and self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(self._idle_timeout / 4, self._tick)

    _timer: asyncio.TimerHandle | None = None

    def _tick(self) -> None:
        self._timer = None
        self._sweep()

    async def close(self) -> None:
        while self._links:
            self._links.popitem()[1][1].cancel()
        if self._tasks:
            await asyncio.wait(self._tasks)
        await self._route.target.close()


@atexit.register
def _stop() -> None:
    async def close(pools: list[Pool]) -> None:
        await asyncio.gather(*(pool.close() for pool in pools))

    if pools := _open.pop(os.getpid(), None):
        with suppress(TimeoutError):
            asyncio.run_coroutine_threadsafe(close(pools), background_loop()).result(_STOP_SECONDS)
