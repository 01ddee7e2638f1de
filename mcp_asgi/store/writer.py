"""Writes that no request waits for, and the removal of records that have expired."""

import atexit
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from mcp_asgi.protocol.errors import Unavailable
from mcp_asgi.runtime.loggers import get_logger
from mcp_asgi.runtime.threads import Daemon, at_fork
from mcp_asgi.store.base import PURGE_ROWS, Record, Store

logger = get_logger()

MAX_WAITING = 100_000
_BATCH = 1000
_PAUSE_SECONDS = 0.2  # Between batches, so that a busy server commits many records at once.
_RETRY_SECONDS = 5
_PURGE_SECONDS = 60


class BackgroundWriter:
    def __init__(self, open_store: Callable[[], Store]) -> None:
        self._open_store = open_store
        self._daemon = Daemon("store", self._work)
        self._next_purge = 0.0
        self._reset()
        at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._records: deque[Record] = deque()
        self._jobs: deque[Callable[[Store], object]] = deque()
        self._lock = threading.Lock()
        self._is_awake = False
        self._dropped = 0

    def add(self, record: Record) -> None:
        """Add a record soon. While the store is down, it waits in memory."""
        if len(self._records) < MAX_WAITING:
            self._records.append(record)
        else:
            self._dropped += 1
        self.wake()

    def run(self, job: Callable[[Store], object]) -> None:
        """Try a write once, soon, after the records that have been added so far."""
        self._jobs.append(job)
        self.wake()

    def wake(self) -> None:
        """Write what waits, and purge if that is due. Call it after adding records yourself."""
        if not self._is_awake:
            self._is_awake = True
            atexit.unregister(self._flush_at_exit)
            atexit.register(self._flush_at_exit)
            self._daemon.wake()

    def flush(self) -> bool:
        """Write what waits now, and return whether there was anything."""
        with self._lock:
            store, had_work = self._open_store(), bool(self._records or self._jobs)
            jobs = len(self._jobs)  # Counted first, since a job may need the records before it.
            for _ in range(0, len(self._records), _BATCH):
                self._write_batch(store)
            for _ in range(jobs):
                self._jobs.popleft()(store)
            return had_work

    def _write_batch(self, store: Store) -> None:
        batch = [self._records.popleft() for _ in range(min(len(self._records), _BATCH))]
        try:
            store.add(*batch)
        except Unavailable:
            self._records.extendleft(reversed(batch))
            raise

    def _work(self) -> float | None:
        if dropped := self._dropped:
            self._dropped = 0
            logger.error("%d records were dropped, because the store does not keep up.", dropped)
        store = self._open_store()
        try:
            if self.flush() | self._purge(store):
                return _PAUSE_SECONDS
        except Unavailable:
            store.release()
            return _RETRY_SECONDS
        store.disconnect()
        self._is_awake = False
        return 0 if self._records or self._jobs else None  # One may have come just now.

    def _purge(self, store: Store) -> bool:
        """Return whether more records have expired."""
        if time.monotonic() < self._next_purge:
            return False
        if store.purge() == PURGE_ROWS:
            return True
        self._next_purge = time.monotonic() + _PURGE_SECONDS
        return False

    def _flush_at_exit(self) -> None:
        if self._records:
            with suppress(Unavailable):
                self.flush()
