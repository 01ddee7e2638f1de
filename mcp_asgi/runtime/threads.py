"""Background threads. Each starts when first needed, and again after a fork."""

import _thread
import asyncio
import os
import sys
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context
from functools import partial
from typing import Any

lazy from greenlet import getcurrent

from mcp_asgi.runtime.loggers import get_logger

logger = get_logger()

_IDLE_EXIT = 10.0
# Under gevent, this lets the background loop start a greenlet on the worker's own thread.
_spawn_on_worker: list[Callable[..., object]] = []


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


def from_any_thread(function: Callable[..., object]) -> Callable[..., object]:
    """Make a function run on this thread under gevent, whose events are tied to one."""
    if not gevent_active():
        return function
    return partial(sys.modules["gevent"].get_hub().loop.run_callback_threadsafe, function)


def on_worker_thread(function: Callable[..., object], *args: Any) -> None:
    """Call a function. From a loop under gevent, do so later, on the worker's own thread."""
    if _spawn_on_worker and asyncio._get_running_loop() is not None:
        _spawn_on_worker[-1](function, *args)
    else:
        function(*args)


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
        on_worker_thread(self._wake)

    def _wake(self) -> None:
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


class _LoopAmongGreenlets(asyncio.SelectorEventLoop):
    """Under gevent, `to_thread` runs its work in a greenlet on the loop's own thread.

    asyncio then takes the loop to be awake, and would never wake it for the result.
    """

    def __init__(self) -> None:
        self._own_greenlet = getcurrent()
        super().__init__()

    def call_soon[*Ts](
        self, callback: Callable[[*Ts], object], *args: *Ts, context: Context | None = None
    ) -> asyncio.Handle:
        if getcurrent() is self._own_greenlet:
            return super().call_soon(callback, *args, context=context)
        return self.call_soon_threadsafe(callback, *args, context=context)


_loops: dict[int, asyncio.AbstractEventLoop] = {}


def background_loop() -> asyncio.AbstractEventLoop:
    """This process's loop for async code that has no other, as on WSGI."""
    pid = os.getpid()
    if pid not in _loops:
        if gevent_active():
            _spawn_on_worker.append(from_any_thread(sys.modules["gevent"].spawn))
        # This must be a real thread. In a greenlet, all other greenlets would see the loop running.
        ready = _unpatched("allocate_lock")()
        ready.acquire()
        _unpatched("start_new_thread")(_run_loop, (pid, ready.release))
        ready.acquire()
    return _loops[pid]


def _run_loop(pid: int, ready: Callable[[], None]) -> None:
    try:
        # gevent ties a selector to the thread that makes it.
        loop = _LoopAmongGreenlets() if gevent_active() else asyncio.new_event_loop()
        first = _loops.setdefault(pid, loop) is loop
    finally:
        ready()
    while first:
        with suppress(SystemExit, KeyboardInterrupt):  # One task's exit must not end the others.
            loop.run_forever()
    loop.close()


def _unpatched(name: str) -> Any:
    monkey = sys.modules.get("gevent.monkey")
    return monkey.get_original("_thread", name) if monkey else getattr(_thread, name)
