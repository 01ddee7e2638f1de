"""The backplane for many machines: Redis or Valkey.

A log is a stream, a record is a hash, and one channel carries the names of what was written.
"""

import secrets
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from mcp_asgi.backplane.base import FORMAT, PAGE, START, Backplane, BackplaneError, Post, Record
from mcp_asgi.protocol.errors import ConfigurationError
from mcp_asgi.runtime.loggers import get_logger
from mcp_asgi.runtime.threads import at_fork

logger = get_logger()

_CONNECTIONS = 8
_TIMEOUT = 2.0
_CACHED_RECORDS = 20_000
_CACHE_SECONDS = 60
_PING_SECONDS = 5
_COMPLAIN_EVERY_SECONDS = 60

# A script that fails is not rolled back. So each publishes first, which an ACL may forbid.
# The time is Redis's own, so that workers' clocks need not agree with it.
_APPEND = """
if tonumber(redis.call('GET', KEYS[1]) or 0) >= tonumber(ARGV[2]) then return end
local now, published = redis.call('TIME')[1] * 1000, {}
for i = 2, #KEYS do
    local log, ttl, data = unpack(ARGV, 3 * i - 3, 3 * i - 1)
    published[log] = published[log] or redis.call('PUBLISH', ARGV[1], log)
    redis.call('XADD', KEYS[i], '*', 'd', data)
    if redis.call('PTTL', KEYS[i]) < tonumber(ttl) then
        redis.call('PEXPIRE', KEYS[i], ttl)
        redis.call('XTRIM', KEYS[i], 'MINID', string.format('%d', math.max(now - ttl, 0)))
    end
end
redis.call('SET', KEYS[1], ARGV[2], 'EX', 3600)
"""
_PUT = """
local channel, key, ttl, command, field, value = unpack(ARGV)
redis.call('PUBLISH', channel, key)
redis.call(command, KEYS[1], field, value)
if redis.call('PTTL', KEYS[1]) < tonumber(ttl) then redis.call('PEXPIRE', KEYS[1], ttl) end
"""


def connection_pool(url: str, timeout: float) -> redis.BlockingConnectionPool:
    # No retries: a write that timed out may have happened. These errors still close their
    # connection, so that the next one finds the new primary after a failover.
    errors = (redis.ConnectionError, redis.TimeoutError, redis.ReadOnlyError)
    try:
        pool = redis.BlockingConnectionPool.from_url(
            url,
            max_connections=_CONNECTIONS,
            timeout=timeout,
            socket_timeout=timeout,
            socket_connect_timeout=timeout,
            retry=Retry(NoBackoff(), 0, errors),
        )
        pool.connection_kwargs["decode_responses"] = False  # A URL's options win over arguments.
        pool.connection_class(**pool.connection_kwargs)  # It checks them, and does not connect.
    except (TypeError, ValueError, redis.RedisError) as error:
        raise ConfigurationError(f"backplane= is not a valid Redis URL: {error}") from None
    return pool


@dataclass(slots=True)
class _Cached:
    expires: float
    record: Record | None = None  # None while it is being read.


class RedisBackplane(Backplane):
    lag = 0.05

    def __init__(self, url: str, name: str) -> None:
        pool = connection_pool(url, _TIMEOUT)
        self._client: Any = redis.Redis(connection_pool=pool)
        self._prefix = f"mcp-asgi:{FORMAT}:{name}:"
        # Channels, unlike keys, are shared by all of a server's databases.
        self._channel = f"{self._prefix}news:{pool.connection_kwargs.get('db', 0)}"
        self._reset()
        at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._last_batch = f"{self._prefix}writer/{secrets.token_hex(8)}"  # Holds its number.
        self._subscription: Any = None
        self._heard = self._pinged = 0.0
        self._down = False
        self._last_used = self._complained = float("-inf")
        self._cache: dict[str, _Cached] = {}  # True only while the listener hears every change.

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        """Once Redis fails, fail at once until the listener has found it again."""
        self._last_used = time.monotonic()
        if self._down:
            raise BackplaneError
        try:
            yield
        except redis.RedisError as error:
            self._report(error)
            raise BackplaneError from error

    def _report(self, error: Exception) -> None:
        """A Redis that is full, or read-only, is not down: it refuses each write anew."""
        down, now = isinstance(error, redis.ConnectionError | redis.TimeoutError), time.monotonic()
        if down != self._down or now > self._complained + _COMPLAIN_EVERY_SECONDS:
            logger.error("The Redis backplane failed: %s", error)
            self._complained = now
        self._down = down

    def append(self, posts: Sequence[Post], number: int) -> None:
        keys = [self._last_batch, *(self._prefix + post.log for post in posts)]
        entries = [part for log, data, ttl in posts for part in (log, int(ttl * 1000), data)]
        with self._reaching():
            self._client.eval(_APPEND, len(keys), *keys, self._channel, number, *entries)

    def read(self, log: str, after: str) -> list[tuple[str, bytes]]:
        with self._reaching():
            entries = self._client.xrange(self._prefix + log, f"({after}", "+", PAGE)
        return [(id.decode(), fields[b"d"]) for id, fields in entries]

    def end(self, log: str) -> str:
        with self._reaching():
            entries = self._client.xrevrange(self._prefix + log, count=1)
        return entries[0][0].decode() if entries else START

    def put(self, key: str, field: str, value: bytes, ttl: float, replace: bool = True) -> None:
        write = ("HSET" if replace else "HSETNX", field, value)
        with self._reaching():
            self._client.eval(
                _PUT, 1, self._prefix + key, self._channel, key, int(ttl * 1000), *write
            )
        self._cache.pop(key, None)

    def take(self, key: str, field: str) -> bytes | None:
        name = self._prefix + key
        with self._reaching():
            pipeline = self._client.pipeline().hget(name, field).hdel(name, field)
            value: bytes | None = pipeline.publish(self._channel, key).execute()[0]
        self._cache.pop(key, None)
        return value

    def get(self, key: str) -> Record:
        if len(self._cache) >= _CACHED_RECORDS:
            self._cache.clear()
        # News during the read removes this, as the record may then be stale already.
        cached = self._cache[key] = _Cached(time.monotonic() + _CACHE_SECONDS)
        with self._reaching():
            fields = self._client.hgetall(self._prefix + key)
        record = {field.decode(): value for field, value in fields.items()}
        if self._subscription is not None:
            cached.record = record
        return record

    def peek(self, key: str) -> Record | None:
        now = self._last_used = time.monotonic()
        if self._down:
            raise BackplaneError
        cached = self._cache.get(key)
        return cached.record if cached is not None and now < cached.expires else None

    def wants_listener(self) -> bool:
        # It outlasts the cache, which only it keeps true.
        return self._down or time.monotonic() < self._last_used + _CACHE_SECONDS

    def news(self) -> set[str] | None:
        try:
            if self._subscription is not None:
                return self._receive()
            self._subscribe()
            return None
        except redis.RedisError as error:
            self._report(error)
            self.rest()
            raise BackplaneError from error

    def _subscribe(self) -> None:
        subscription = self._client.pubsub()
        try:
            subscription.subscribe(self._channel)
            if subscription.get_message(timeout=_TIMEOUT) is None:
                raise redis.TimeoutError("no reply to SUBSCRIBE")
        except redis.RedisError:
            subscription.close()
            raise
        if self._down:
            logger.warning("The Redis backplane is back")
        self._cache.clear()
        self._subscription, self._down, self._heard = subscription, False, time.monotonic()

    def rest(self) -> None:
        subscription, self._subscription = self._subscription, None
        self._cache.clear()
        if subscription is not None:
            subscription.close()

    def _receive(self) -> set[str]:
        self._check_pulse()
        names: set[str] = set()
        wait = 1.0
        while len(names) < PAGE and (message := self._subscription.get_message(timeout=wait)):
            self._heard, wait = time.monotonic(), 0.0
            if message["type"] == "message":
                names.add(name := message["data"].decode())
                self._cache.pop(name, None)
        return names

    def _check_pulse(self) -> None:
        """A subscription is silent whether all is quiet or the server is gone. Ask."""
        now = time.monotonic()
        if self._down:
            raise redis.ConnectionError("another connection failed")
        if self._pinged > self._heard:
            if now > self._pinged + _TIMEOUT:
                raise redis.TimeoutError("no reply to PING")
        elif now > self._heard + _PING_SECONDS:
            self._subscription.ping()
            self._pinged = now
