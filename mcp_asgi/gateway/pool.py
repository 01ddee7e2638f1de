"""The sessions that one process has with one upstream."""

import asyncio
import atexit
import contextvars
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from mcp.server.auth.middleware.auth_context import auth_context_var

from mcp_asgi.gateway.session import UpstreamSession
from mcp_asgi.gateway.settings import UpstreamSettings
from mcp_asgi.gateway.target import ClientProfile
from mcp_asgi.protocol.errors import Unavailable
from mcp_asgi.runtime.loggers import get_logger
from mcp_asgi.runtime.threads import background_loop
from mcp_asgi.runtime.waiting import spawn

logger = get_logger()

MAX_OPEN_CALLS = 1000
_STOP_SECONDS = 8
# By process id, because a forked child must leave its parent's sessions alone.
_pools: dict[int, dict[UpstreamSettings, SessionPool]] = {}


def pool_of(settings: UpstreamSettings) -> SessionPool:
    pools = _pools.setdefault(os.getpid(), {})
    return pools.get(settings) or pools.setdefault(settings, SessionPool(settings))


class SessionPool:
    def __init__(self, settings: UpstreamSettings) -> None:
        self.sessions: dict[bytes, UpstreamSession] = {}  # Any thread may read it.
        self._settings = settings
        self._tasks: dict[UpstreamSession, asyncio.Task[None]] = {}  # Closing ones too.
        self._sweeper: asyncio.Task[None] | None = None
        self._calls = 0

    @contextmanager
    def lease(self, key: bytes, profile: ClientProfile) -> Iterator[UpstreamSession]:
        if key not in self.sessions:
            self._make_room()
            self._add(key, UpstreamSession(self._settings, profile))
        session = self.sessions[key]
        session.leases += 1
        try:
            yield session
        finally:
            session.leases -= 1
            session.last_used = time.monotonic()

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

    def _add(self, key: bytes, session: UpstreamSession) -> None:
        # A session outlives this request, so it takes nothing from it but the verified token.
        context = contextvars.Context()
        context.run(auth_context_var.set, auth_context_var.get())
        self.sessions[key], self._tasks[session] = session, context.run(spawn, session.run())
        self._tasks[session].add_done_callback(lambda _: self._tasks.pop(session), context=context)
        if self._sweeper is None:
            self._sweeper = contextvars.Context().run(spawn, self._sweep())

    def _drop(self, key: bytes) -> None:
        self._tasks[self.sessions.pop(key)].cancel()

    def _idle(self) -> list[tuple[bytes, UpstreamSession]]:
        """Return the sessions that serve no call, starting with the best one to close."""
        idle = [(key, session) for key, session in self.sessions.items() if not session.leases]
        return sorted(idle, key=lambda pair: (pair[1].watched, pair[1].last_used))

    def _make_room(self) -> None:
        settings = self._settings
        if len(self.sessions) < settings.session_limit:
            return
        if not (idle := self._idle()):
            raise settings.busy()
        key, session = idle[0]
        if session.watched:
            logger.warning(
                "A session with %r lost its subscriptions, to make room. Raise max_sessions=.",
                settings.target.log_name,
            )
        self._drop(key)

    async def _sweep(self) -> None:
        """Close idle sessions. The last one stays, to receive change notifications."""
        while True:
            await asyncio.sleep(self._settings.idle_timeout / 4)
            for key, session in self._idle():
                stale = time.monotonic() - session.last_used > self._settings.idle_timeout
                if stale and not session.watched and len(self.sessions) > 1:
                    self._drop(key)

    async def close(self) -> None:
        if self._sweeper is not None:
            self._sweeper.cancel()
        for key in list(self.sessions):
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
