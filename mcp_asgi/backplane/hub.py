"""One process's use of a backplane: one listener for all streams, and one ordered writer."""

import atexit
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from mcp_asgi.backplane.base import PAGE, Backplane, BackplaneError, Post, Record
from mcp_asgi.protocol.errors import ConfigurationError
from mcp_asgi.runtime.loggers import get_logger
from mcp_asgi.runtime.threads import Daemon, at_fork
from mcp_asgi.runtime.waiting import Signal, blocking
lazy from mcp_asgi.backplane.sqlite import SqliteBackplane, default_path

logger = get_logger()

MAX_QUEUED_BYTES = 64 * 2**20
_EXPENDABLE_BYTES = 48 * 2**20  # The rest is kept for results, questions and changes.
_RETRY_SECONDS = 0.25
_LINGER_SECONDS = 0.05
_BATCH_BYTES = 2**20
_BATCH_ENTRIES = 1000

BROADCAST = "changes"  # The log that every listening client follows.

Entries = list[tuple[str, bytes]]
# The broadcast's last page: the cursor before it, its entries, and the end of the log.
_UNREAD: tuple[str | None, Entries, str | None] = (None, [], None)


def open_backplane(url: str | None, name: str, project: str) -> Backplane:
    """Choose a backplane. Nothing is created, and nothing connects, until it is used."""
    if url is None or url.startswith("sqlite:///"):
        path = url and Path(url.removeprefix("sqlite:///")).absolute()
        return SqliteBackplane(path or default_path(f"{project}\0{name}"))
    if url.startswith(("redis://", "rediss://", "unix://")):
        try:
            from mcp_asgi.backplane.redis import RedisBackplane
        except ModuleNotFoundError as error:
            raise ConfigurationError(
                "A Redis backplane needs the extra mcp-asgi[redis]."
            ) from error
        return RedisBackplane(url, name)
    raise ConfigurationError(
        f"backplane= has the unknown scheme {url.partition(':')[0]!r}. "
        "Use None, 'redis://host', 'rediss://host', 'unix:///path' or 'sqlite:////path'."
    )


def _size(data: bytes) -> int:
    return len(data) + 100


class _Inbox:
    """Entries that skip the backplane, because their log's only reader is in this process.

    This halves the CPU time of a call on the legacy SSE transport, where every message is logged.
    """

    def __init__(self) -> None:
        self.entries: deque[bytes] = deque()
        self.size = 0
        self.overflowed = False  # Later entries go to the backplane too, to keep their order.
        self.news = True  # Whether the backplane may have more.


class Hub:
    def __init__(self, backplane: Backplane) -> None:
        self.backplane = backplane
        self._listener = Daemon("listener", self._listen)
        self._writer = Daemon("writer", self._write)
        self._reset()
        at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._topics: dict[str, set[Signal]] = {}
        self._broadcast = _UNREAD
        self._inboxes: dict[str, _Inbox] = {}
        # This guards the topics and the queue. It is re-entrant, because garbage collection may
        # close a stream while it is held.
        self._lock = threading.RLock()
        self._listening = False
        self._queue: deque[tuple[Post, float]] = deque()  # Each with the time that it expires.
        self._queued_bytes = 0
        self._batch: list[tuple[Post, float]] = []  # Taken from the queue, and not yet written.
        self._batch_number = 0
        self._dropping = False
        self._writing = False
        self._flush_lock: threading.Lock | None = None

    # Records

    async def get_cached(self, key: str) -> Record:
        """Read a record that may lag a moment behind other workers, usually with no I/O."""
        record = self.backplane.peek(key)
        return await self.get(key) if record is None else record

    def get_cached_blocking(self, key: str) -> Record:
        """Do as `get_cached` does, on one of our background threads."""
        record = self.backplane.peek(key)
        return self.use(self.backplane.get, key) if record is None else record

    async def get(self, key: str) -> Record:
        return await self._fetch(self.backplane.get, key)

    async def put(
        self, key: str, field: str, value: bytes, ttl: float, replace: bool = True
    ) -> None:
        await blocking(self.use, self.backplane.put, key, field, value, ttl, replace)

    async def settle(self) -> None:
        """Wait until other workers can `get_cached` what was just put."""
        if self.backplane.lag:
            await Signal().wait(self.backplane.lag)

    async def take(self, key: str, field: str) -> bytes | None:
        return await blocking(self.use, self.backplane.take, key, field)

    def use[T](self, operation: Callable[..., T], *args: Any) -> T:
        """Call the backplane, which may then need its listener: for its cache, or to recover."""
        try:
            return operation(*args)
        finally:
            if self.backplane.wants_listener():
                self._keep_listening()

    # Writing logs

    def post(
        self, log: str, data: bytes, ttl: float, urgent: bool = True, expendable: bool = False
    ) -> None:
        """Queue an entry. It is written in order, and again after a failure until it expires."""
        if (inbox := self._inboxes.get(log)) and not inbox.overflowed:
            inbox.entries.append(data)
            inbox.size += _size(data)
            inbox.overflowed = inbox.size > _BATCH_BYTES
            self._signal(log)
        elif self._queued_bytes <= (_EXPENDABLE_BYTES if expendable else MAX_QUEUED_BYTES):
            self._enqueue(Post(log, data, ttl), urgent)
        elif not self._dropping:
            self._dropping = True
            logger.error("The backplane is too far behind. Entries are dropped until it is not.")

    def _enqueue(self, post: Post, urgent: bool) -> None:
        with self._lock:
            if self._flush_lock is None:
                # It is held across I/O, so it is made late, when gevent has patched locks.
                self._flush_lock = threading.Lock()
                atexit.register(self.try_flush)
            self._queued_bytes += _size(post.data)
            self._queue.append((post, time.monotonic() + post.ttl))
        if urgent or not self._writing:
            self._writing = True
            self._writer.wake()

    def flush(self) -> None:
        """Write the queue now."""
        if self._flush_lock is not None:
            with self._flush_lock:
                while self._batch or self._queue:
                    self._write_batch()
                self._dropping = False

    async def written(self) -> None:
        """Wait until the queue is written. A stopping server would not wait for our thread."""
        if self._queued_bytes:
            await blocking(self.try_flush)

    def try_flush(self) -> None:
        """Write the queue now if that is possible. A failure is logged, and tried again."""
        with suppress(BackplaneError):
            self.flush()

    def _write_batch(self) -> None:
        if not self._batch:
            self._take_batch()
        now = time.monotonic()
        posts = [post for post, expires in self._batch if expires > now]
        if posts:
            self.use(self.backplane.append, posts, self._batch_number)
        if expired := len(self._batch) - len(posts):
            logger.error("%d entries expired while the backplane was down", expired)
        with self._lock:
            self._queued_bytes -= sum(_size(post.data) for post, _ in self._batch)
        self._batch = []
        self._wake({post.log for post in posts} - {BROADCAST})

    def _take_batch(self) -> None:
        self._batch_number += 1
        size = 0
        while self._queue and size < _BATCH_BYTES and len(self._batch) < _BATCH_ENTRIES:
            self._batch.append(self._queue.popleft())
            size += _size(self._batch[-1][0].data)

    def _write(self) -> float | None:
        self._writing = False
        if not self._queued_bytes:  # This includes a batch that another thread may fail to write.
            return None
        self._writing = True
        try:
            self.flush()
        except BackplaneError:
            return _RETRY_SECONDS
        return _LINGER_SECONDS  # Entries that are not urgent gather meanwhile.

    # Following logs and records

    def watch(self, name: str, signal: Signal) -> None:
        with self._lock:
            self._topics.setdefault(name, set()).add(signal)
        self._keep_listening()

    def unwatch(self, name: str, signal: Signal) -> None:
        with self._lock:
            if signals := self._topics.get(name):
                signals.discard(signal)
                if not signals:
                    del self._topics[name]

    async def end(self, log: str) -> str:
        return await self._fetch(self.backplane.end, log)

    async def read(self, log: str, after: str) -> Entries:
        """Read a watched log. Streams that are up to date share one read of the broadcast."""
        if log == BROADCAST:
            start, entries, end = self._broadcast
            if after == end:
                return []
            if after == start:
                return entries
        if (inbox := self._inboxes.get(log)) is None:
            return await self._fetch(self.backplane.read, log, after)
        news, inbox.news, inbox.size = inbox.news, False, 0
        own = [(after, inbox.entries.popleft()) for _ in range(len(inbox.entries))]
        page = await self._fetch(self.backplane.read, log, after) if news else []
        inbox.news |= len(page) == PAGE
        return own + page

    async def _fetch[T](self, operation: Callable[..., T], *args: Any) -> T:
        if self.backplane.lag:
            return await blocking(self.use, operation, *args)
        return operation(*args)

    @contextmanager
    def sole_reader(self, log: str) -> Iterator[None]:
        """Promise that nobody else reads this log, now or later."""
        self._inboxes[log] = _Inbox()
        try:
            yield
        finally:
            del self._inboxes[log]

    def _keep_listening(self) -> None:
        if not self._listening:
            self._listening = True
            self._listener.wake()

    def _listen(self) -> float | None:
        self._listening = False
        if not self._topics and not self.backplane.wants_listener():
            self._broadcast = _UNREAD
            self.backplane.rest()
            return None
        self._listening = True
        try:
            names = self.backplane.news()
            if self._broadcast is _UNREAD or names is None or BROADCAST in names:
                self._refresh()
        except BackplaneError:
            self._broadcast = _UNREAD  # Each stream will get the error from its own read.
            self._wake(None)
            return _RETRY_SECONDS
        self._wake(names)
        return 0

    def _refresh(self) -> None:
        start = self._broadcast[2]
        entries = self.backplane.read(BROADCAST, start) if start else []
        if start is None or len(entries) == PAGE:
            self._broadcast = (start, entries, self.backplane.end(BROADCAST))
        elif entries:
            self._broadcast = (start, entries, entries[-1][0])

    def _wake(self, names: set[str] | None) -> None:
        for name in list(self._topics) if names is None else names:
            if inbox := self._inboxes.get(name):
                inbox.news = True
            self._signal(name)

    def _signal(self, name: str) -> None:
        for signal in list(self._topics.get(name, ())):
            signal.set()
