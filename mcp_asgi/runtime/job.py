"""Run users' code where it expects to be, and stop it on request.

|             | core on a loop  | core stepped                                    |
|-------------|-----------------|-------------------------------------------------|
| `def`       | in a thread     | on the request's thread, in a pausable greenlet |
| `async def` | in the same task| on a loop, while the request's thread serves it |
"""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from concurrent.futures import Executor, Future
from contextvars import Context, copy_context
from inspect import isawaitable, iscoroutinefunction
from typing import Any, TypeVar

from greenlet import getcurrent, greenlet
from msgspec import Struct

from mcp_asgi.runtime.pools import fulfil, pool
from mcp_asgi.runtime.threads import background_loop, gevent_active
from mcp_asgi.runtime.waiting import Signal, Stepper, in_thread, pause, soon, spawn, stepped

T = TypeVar("T")

HANDLER_THREADS = 40
_TICK = 1.0


class Stopped(BaseException):
    """Unwinds a handler whose call was cancelled. `except Exception` lets it through."""


class Home:
    """Where a stepped request's async code runs. A host that has a loop overrides this."""

    __slots__ = ()

    def loop(self) -> asyncio.AbstractEventLoop:
        return background_loop()

    def pack(self) -> None:
        """On the request's thread: load what async code could not load lazily."""

    def unpack(self) -> None:
        """Adopt context variables that were set on another thread."""

    async def away(self, work: Awaitable[T], request_thread: Executor) -> T:
        """Await `work` on the loop. What needs the request's thread can be submitted to it."""
        return await work


class _Running(Struct, eq=False, kw_only=True):
    cancelled: bool = False
    _task: asyncio.Task[Any] | None = None
    _flush: Callable[[], object] | None = None


class Job(_Running):
    """The user's code for one request."""

    caller: Home

    def cancel(self) -> None:
        """Ask the code to stop. Safe from any thread."""
        if not self.cancelled:
            self.cancelled = True
            if (task := self._task) is not None:
                soon(task.get_loop(), lambda: self._task is task and task.cancel())

    def flush(self) -> None:
        """Called after the code emits: let a stepping driver write the output."""
        if (flush := self._flush) is not None:
            flush()

    async def run(self, function: Callable[..., Any], *args: Any) -> Any:
        """Call a function of either kind, such as a guard."""
        if stepped.get() or iscoroutinefunction(function):
            value = function(*args)
        else:  # Not among the handlers: a cancellation must get past its guard while all are busy.
            value = await in_thread(pool("guard", HANDLER_THREADS), lambda: function(*args))
        return await self.run_async(value) if isawaitable(value) else value

    async def run_sync(self, work: Callable[[], T], pausable: bool = False) -> T:
        if not stepped.get():
            return await in_thread(pool("handler", HANDLER_THREADS), work)
        # To gevent a second greenlet is another thread, with other thread-locals and another
        # database connection. Late events do less harm than that.
        if pausable and not gevent_active():
            return await self._in_greenlet(work)
        return work()

    def run_async(self, work: Awaitable[T], context: Context | None = None) -> Awaitable[T]:
        """`context` is for work that needs a task of its own, as it does when stepped."""
        return self._on_loop(work, context) if stepped.get() else self._stoppable(work)

    def wait_for(self, work: Awaitable[T]) -> T:
        """From stepped `def` code, run async code. What that emits still goes out at once."""
        flush, stepper = self._flush, Stepper(self._on_loop(work))
        try:
            stepper.step()
            while not stepper.done:
                if flush is not None:
                    flush()
                stepper.step()
        finally:
            self._flush = flush
        return stepper.result

    async def _stoppable(self, work: Awaitable[T]) -> T:
        task = self._task = asyncio.current_task()
        assert task is not None
        if self.cancelled:
            task.get_loop().call_soon(lambda: self._task is task and task.cancel())
        try:
            return await work
        except asyncio.CancelledError:
            if self.cancelled and task.cancelling() <= 1:
                raise Stopped from None
            raise
        finally:
            self._task = None
            if self.cancelled:
                task.uncancel()

    async def _in_greenlet(self, work: Callable[[], T]) -> T:
        child = greenlet(work)
        child.gr_context = copy_context()
        self._flush = lambda: getcurrent() is child and child.parent and child.parent.switch()
        try:
            while True:
                child.parent = getcurrent()
                value: T = child.switch()
                if child.dead:
                    return value
                await pause()
        finally:
            self._flush = None

    async def _on_loop(self, work: Awaitable[T], context: Context | None = None) -> T:
        thread = _RequestThread()
        outcome: list[tuple[Any, BaseException | None]] = []

        async def run() -> None:
            stepped.set(False)
            self.caller.unpack()
            try:
                outcome.append((await self.caller.away(self._stoppable(work), thread), None))
            except BaseException as error:
                outcome.append((None, error))
            thread.signal.set()

        self.caller.pack()
        self._flush = thread.request_pause
        self.caller.loop().call_soon_threadsafe(spawn, run(), context)
        try:
            await thread.serve(until=outcome)
        finally:
            self._flush = None
        value, error = outcome.pop()
        if error is not None:
            raise error
        return value  # type: ignore[no-any-return]


class _RequestThread(Executor):
    """The request's thread, doing errands for the async code that it waits on."""

    def __init__(self) -> None:
        self.signal = Signal()
        self._errands: deque[tuple[Future[Any], Callable[[], Any]]] = deque()
        self._output = False

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        future: Future[T] = Future()
        self._errands.append((future, lambda: fn(*args, **kwargs)))
        self.signal.set()
        return future

    def request_pause(self) -> None:
        self._output = True
        self.signal.set()

    async def serve(self, until: list[Any]) -> None:
        while not until:
            # A quiet tick pauses too, so that the driver can send a heartbeat.
            if not await self.signal.wait(_TICK) or self._output:
                self._output = False
                await pause()
            self._do_errands()
        self._do_errands()  # Those of tasks that the code started, and did not wait for.

    def _do_errands(self) -> None:
        while self._errands:
            fulfil(*self._errands.popleft())
