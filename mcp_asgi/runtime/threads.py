"""Background threads. Each starts when first needed, and again after a fork."""

import _thread
import asyncio
import logging
import os
import sys
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache

logger = logging.getLogger("mcp_asgi")

_IDLE_EXIT = 10.0


def at_fork(**hooks: Callable[[], None]) -> None:
    """Like `os.register_at_fork` for bound methods, without keeping their object alive."""

    def weakly(method: Callable[[], None]) -> Callable[[], None]:
        reference = weakref.WeakMethod(method)
        return lambda: alive() if (alive := reference()) else None

    if hasattr(os, "register_at_fork"):
        os.register_at_fork(**{when: weakly(method) for when, method in hooks.items()})


def gevent_active() -> bool:
    monkey = sys.modules.get("gevent.monkey")
    return monkey is not None and bool(monkey.is_module_patched("threading"))


class Daemon:
    """Repeat `work`, which returns the seconds until its next turn, or None to await a `wake`."""

    def __init__(self, name: str, work: Callable[[], float | None]) -> None:
        self._name = f"mcp-asgi-{name}"
        self._work = work
        self._reset()
        at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._woken: threading.Event | None = None

    def wake(self) -> None:
        with self._lock:
            if self._woken is not None:
                self._woken.set()
                return
            woken = self._woken = threading.Event()
        threading.Thread(target=self._run, args=(woken,), name=self._name, daemon=True).start()

    def _run(self, woken: threading.Event) -> None:
        while True:
            woken.clear()
            try:
                delay = self._work()
            except Exception:
                logger.exception("%s failed, and goes on in a second", self._name)
                delay = 1.0
            if not woken.wait(_IDLE_EXIT if delay is None else delay) and delay is None:
                with self._lock:
                    if not woken.is_set():
                        self._woken = None
                        return


def pool(name: str, size: int) -> ThreadPoolExecutor:
    return _pool(name, size, os.getpid())


@cache
def _pool(name: str, size: int, pid: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(size, f"mcp-asgi-{name}")


_loops: dict[int, asyncio.AbstractEventLoop] = {}


def background_loop() -> asyncio.AbstractEventLoop:
    """This process's loop for async code that has no other, as on WSGI."""
    pid = os.getpid()
    if pid not in _loops:
        loop = asyncio.new_event_loop()
        if _loops.setdefault(pid, loop) is loop:
            _start_native_thread(loop.run_forever)
        else:
            loop.close()
    return _loops[pid]


def _start_native_thread(work: Callable[[], None]) -> None:
    # A loop in one of gevent's threads would count as running for every greenlet.
    if gevent_active():
        sys.modules["gevent.monkey"].get_original(_thread.__name__, "start_new_thread")(work, ())
    else:
        threading.Thread(target=work, name="mcp-asgi-loop", daemon=True).start()
