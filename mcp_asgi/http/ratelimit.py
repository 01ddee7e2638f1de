"""A limit on each caller's requests, counted in Redis if that is the backplane."""

import hashlib
import math
import threading
import time
from collections import OrderedDict

from limits import RateLimitItem, parse_many
from limits.errors import StorageError
from limits.storage import RedisStorage

from mcp_asgi.protocol.errors import ConfigurationError, Refusal
from mcp_asgi.runtime.loggers import get_logger
from mcp_asgi.runtime.waiting import blocking
from mcp_asgi.server.state import ServerState
lazy from mcp_asgi.backplane.redis import connection_pool

logger = get_logger()

_TIMEOUT = 1
_RETRY_SECONDS = 5


class _Windows:
    """One limit's counts in this process.

    Not the `MemoryStorage` of limits: that starts a thread to go through all callers every 10 ms,
    and loses counts when threads race.
    """

    def __init__(self, limit: RateLimitItem) -> None:
        self.limit = limit
        self._windows: OrderedDict[str, tuple[float, int]] = OrderedDict()  # By their ends.
        self._lock = threading.Lock()

    def hit(self, caller: str, cost: int) -> None:
        with self._lock:
            now = time.monotonic()
            while self._windows and next(iter(self._windows.values()))[0] <= now:
                self._windows.popitem(last=False)
            end, count = self._windows.get(caller) or (now + self.limit.get_expiry(), 0)
            self._windows[caller] = (end, count + cost)
        if count + cost > self.limit.amount:
            raise _refusal(self.limit, end - now)


class RateLimit:
    def __init__(self, text: str, server: ServerState, name: str) -> None:
        try:
            self._limits = parse_many(text)
        except ValueError:
            raise ConfigurationError(f"rate_limit={text!r} should be like '600/minute'.") from None
        self._name = server.name + name
        self._local = [_Windows(limit) for limit in self._limits]
        self._redis = None
        self._down_until = 0.0
        url = server.backplane
        if url is not None and not url.startswith("sqlite:"):
            # A pool of its own, so that a flood of requests cannot starve the backplane.
            self._redis = RedisStorage(url, connection_pool(url, _TIMEOUT), wrap_exceptions=True)

    async def hit(self, who: str, cost: int = 1) -> None:
        """Count a request of whoever this names, and raise if it is over the limit."""
        caller = hashlib.sha256(who.encode(errors="replace")).hexdigest()[:32]
        if self._redis is None or not await blocking(self._hit_shared, self._redis, caller, cost):
            for windows in self._local:
                windows.hit(caller, cost)

    def _hit_shared(self, redis: RedisStorage, caller: str, cost: int) -> bool:
        """Return False if Redis is down. That is judged here, after any wait for a thread."""
        if time.monotonic() < self._down_until:
            return False
        try:
            for limit in self._limits:
                key = limit.key_for("mcp-asgi", self._name, caller)
                if redis.incr(key, limit.get_expiry(), amount=cost) > limit.amount:
                    # Redis rounds to the nearest second.
                    raise _refusal(limit, redis.get_expiry(key) + 0.5 - time.time())
        except StorageError as error:
            if time.monotonic() >= self._down_until:
                logger.error("Redis failed, so each process counts requests alone: %s", error)
            self._down_until = time.monotonic() + _RETRY_SECONDS
            return False
        return True


def _refusal(limit: RateLimitItem, seconds: float) -> Refusal:
    wait = str(max(1, math.ceil(seconds)))
    return Refusal(429, f"Over the limit of {limit}. Try again in {wait} s.", {"Retry-After": wait})
