"""Threads for blocking work.

`ThreadPoolExecutor` wakes one thread for every job, and for a quick handler those switches cost
more than all the rest of its call. Here one thread at a time is woken, and it wakes the next
only if jobs remain. So quick jobs run in a row, and slow ones still each get a thread.
"""

import os
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Executor, Future
from contextlib import suppress
from functools import cache, partial
from typing import Any

_IDLE_SECONDS = 60


class ThreadPool(Executor):
    def __init__(self, name: str, size: int) -> None:
        self._name = f"mcp-asgi-{name}"
        self._unstarted = size
        self._jobs: deque[Callable[[], object]] = deque()
        self._idle: list[threading.Lock] = []  # Each sleeping thread waits on its own lock.
        self._waking = False  # Whether a thread is on its way to the queue.
        self._lock = threading.Lock()

    def start(self, job: Callable[[], object]) -> None:
        """Run a job that reports its own outcome, and does not raise."""
        with self._lock:
            self._jobs.append(job)
            self._wake_one()

    def submit[T](self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        future: Future[T] = Future()
        self.start(partial(fulfil, future, partial(fn, *args, **kwargs)))
        return future

    def _wake_one(self) -> None:
        if self._waking or not self._jobs:
            return
        if self._idle:
            self._idle.pop().release()  # The newest sleeper, so that spare threads expire.
            self._waking = True
        elif self._unstarted:
            threading.Thread(target=self._work, name=self._name, daemon=True).start()
            self._unstarted -= 1
            self._waking = True

    def _work(self) -> None:
        sleep_lock = threading.Lock()
        sleep_lock.acquire()
        was_woken = True
        while True:
            job = self._take(sleep_lock, was_woken)
            was_woken = job is None
            if job is not None:
                job()
                del job
            elif not sleep_lock.acquire(timeout=_IDLE_SECONDS) and self._retire(sleep_lock):
                return

    def _take(self, sleep_lock: threading.Lock, was_woken: bool) -> Callable[[], object] | None:
        with self._lock:
            self._waking = self._waking and not was_woken
            if not self._jobs:
                self._idle.append(sleep_lock)
                return None
            job = self._jobs.popleft()
            with suppress(RuntimeError):  # If no thread can start, the others will do the work.
                self._wake_one()
            return job

    def _retire(self, sleep_lock: threading.Lock) -> bool:
        with self._lock:
            if sleep_lock.acquire(blocking=False):  # It was woken at the last moment.
                return False
            self._idle.remove(sleep_lock)
            self._unstarted += 1
            return True


def fulfil[T](future: Future[T], work: Callable[[], T]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)


def pool(name: str, size: int) -> ThreadPool:
    """This process's pool of that name."""
    return _pool(name, size, os.getpid())


@cache
def _pool(name: str, size: int, pid: int) -> ThreadPool:
    return ThreadPool(name, size)
