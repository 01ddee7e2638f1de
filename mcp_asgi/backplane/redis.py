"""The backplane for many machines: Redis or Valkey.

A log is a stream, a record is a hash, and one channel carries the names of what was written.
"""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from mcp_asgi.backplane.base import FORMAT, PAGE, START, Backplane, BackplaneError, Post, Record
from mcp_asgi.runtime.threads import at_fork

logger = logging.getLogger("mcp_asgi")

CONNECTIONS = 8
_TIMEOUT = 2.0
_CACHED_RECORDS = 20_000
_CACHE_SECONDS = 60
_PING_SECONDS = 5

# Scripts take their time from Redis, so that workers' clocks need not agree with it.
_KEEP = """
if redis.call('PTTL', KEYS[1]) < tonumber(ARGV[3]) then redis.call('PEXPIRE', KEYS[1], ARGV[3]) end
redis.call('PUBLISH', ARGV[1], ARGV[2])
"""
_APPEND = f"""
local oldest = string.format('%d', redis.call('TIME')[1] * 1000 - ARGV[3])
for i = 4, #ARGV do redis.call('XADD', KEYS[1], 'MINID', oldest, '*', 'd', ARGV[i]) end
{_KEEP}"""
_PUT = f"redis.call(ARGV[4], KEYS[1], ARGV[5], ARGV[6]) {_KEEP}"


class RedisBackplane(Backplane):
    lag = 0.05

    def __init__(self, url: str, name: str) -> None:
        # No retries: a write that timed out may have happened.
        connections = redis.BlockingConnectionPool.from_url(
            url,
            max_connections=CONNECTIONS,
            timeout=_TIMEOUT,
            socket_timeout=_TIMEOUT,
            socket_connect_timeout=_TIMEOUT,
            retry=Retry(NoBackoff(), 0),
        )
        self._client: Any = redis.Redis(connection_pool=connections)
        self._prefix = f"mcp-asgi:{FORMAT}:{name}:"
        # Channels, unlike keys, are shared by all of a server's databases.
        self._channel = f"{self._prefix}news:{connections.connection_kwargs.get('db', 0)}"
        self._reset()
        at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._subscription: Any = None
        self._heard = self._pinged = 0.0
        self._down = False
        self._last_used = float("-inf")
        # True only while the listener hears of every change. None marks a read under way.
        self._cache: dict[str, tuple[float, Record | None]] = {}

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
        if not self._down:
            logger.error("The Redis backplane failed: %s", error)
        self._down = isinstance(error, redis.ConnectionError | redis.TimeoutError)

    def append(self, posts: Sequence[Post]) -> None:
        logs: dict[tuple[str, float], list[bytes]] = {}
        for log, data, ttl in posts:
            logs.setdefault((log, ttl), []).append(data)
        with self._reaching():
            pipeline = self._client.pipeline()
            for (log, ttl), entries in logs.items():
                key = self._prefix + log
                pipeline.eval(_APPEND, 1, key, self._channel, log, int(ttl * 1000), *entries)
            pipeline.execute()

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
        mark = self._cache[key] = (time.monotonic() + _CACHE_SECONDS, None)
        with self._reaching():
            fields = self._client.hgetall(self._prefix + key)
        record = {field.decode(): value for field, value in fields.items()}
        # News during the read removed the mark: the record may be stale already.
        if self._subscription is not None and self._cache.get(key) is mark:
            self._cache[key] = (mark[0], record)
        return record

    def peek(self, key: str) -> Record | None:
        now = self._last_used = time.monotonic()
        if self._down:
            raise BackplaneError
        expires, record = self._cache.get(key, (0.0, None))
        return record if now < expires else None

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
