"""A limit on each caller's requests, counted in Redis if that is the backplane."""

import hashlib
import logging
import math
import time

import limits
from limits.errors import StorageError
from limits.storage import MemoryStorage, storage_from_string
from limits.strategies import FixedWindowRateLimiter

from mcp_asgi.protocol.errors import ConfigurationError, Refusal
from mcp_asgi.runtime.waiting import blocking
from mcp_asgi.server.server import Server
from mcp_asgi.transports.exchange import Exchange
from mcp_asgi.transports.origins import hostname

logger = logging.getLogger("mcp_asgi")

_RETRY_SECONDS = 5


class RateLimit:
    def __init__(self, text: str, server: Server, path: str) -> None:
        try:
            self._limits = limits.parse_many(text)
        except ValueError:
            raise ConfigurationError(f"rate_limit={text!r} should be like '600/minute'.") from None
        self._name = server.name + path
        self._local = FixedWindowRateLimiter(MemoryStorage())
        self._shared = None
        self._down_until = 0.0
        url = server.backplane
        if url is not None and not url.startswith("sqlite:"):
            storage = storage_from_string(
                url.replace("unix://", "redis+unix://"),
                wrap_exceptions=True,
                socket_timeout=1,
                socket_connect_timeout=1,
                retry=None,  # type: ignore[arg-type]
            )
            self._shared = FixedWindowRateLimiter(storage)

    async def hit(self, exchange: Exchange, cost: int) -> None:
        caller = exchange.caller
        # Of the tenant, only what a client cannot vary at will to get a new count.
        tenant = hostname(exchange.validated_host() or ""), sorted(caller.path_params.items())
        name = await caller.identity()
        who = repr((tenant, name)) if name else f"address {exchange.address}"
        key = hashlib.sha256(who.encode(errors="replace")).hexdigest()[:32]
        if self._shared is not None and time.monotonic() >= self._down_until:
            try:
                return await blocking(self._count, self._shared, key, cost)
            except StorageError as error:
                self._down_until = time.monotonic() + _RETRY_SECONDS
                logger.error("Redis failed, so each process counts requests alone: %s", error)
        return self._count(self._local, key, cost)

    def _count(self, limiter: FixedWindowRateLimiter, key: str, cost: int) -> None:
        for limit in self._limits:
            if not limiter.hit(limit, "mcp-asgi", self._name, key, cost=cost):
                reset = limiter.get_window_stats(limit, "mcp-asgi", self._name, key).reset_time
                wait = str(max(1, math.ceil(reset - time.time())))
                message = f"Over the limit of {limit}. Try again in {wait} s."
                raise Refusal(429, message, {"Retry-After": wait})
