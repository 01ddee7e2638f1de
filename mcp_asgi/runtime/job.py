"""Run users' code where it expects to be, and stop it on request.

|             | core on a loop  | core on a WSGI thread                           |
|-------------|-----------------|-------------------------------------------------|
| `def`       | in a thread     | on the request's thread                         |
| `async def` | in the same task| on a loop, while the request's thread serves it |
"""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from concurrent.futures import Executor, Future
from contextvars import Context
from inspect import isawaitable, iscoroutinefunction
from typing import Any

from msgspec import Struct

from mcp_asgi.runtime import timers
from mcp_asgi.runtime.pools import fulfil, pool
from mcp_asgi.runtime.threads import background_loop
from mcp_asgi.runtime.waiting import Signal, in_thread, soon, spawn, waits_block

HANDLER_THREADS = 40


def steppable[F: Callable[..., Any]](function: F) -> F:
    """Mark one of the core's own coroutines, which needs no event loop on a WSGI thread."""
    function.is_steppable = True  # type: ignore[attr-defined]
    return function


class Stopped(BaseException):
    """Unwinds a handler whose call was cancelled. `except Exception` lets it through."""


class Output:
    """A running request's HTTP response. This base class does nothing, for calls without one."""

    def flush(self, heartbeat: bool = False) -> None:
        """Write the events that wait, if that takes the request's own thread."""

    def acknowledge(self) -> None:
        """The handler is about to start. If the response is only a 202, it can be sent now."""


NO_OUTPUT = Output()


class AsyncBridge:
    """Where a WSGI request's async code runs. A host that has a loop overrides this."""

    output = NO_OUTPUT

    def loop(self) -> asyncio.AbstractEventLoop:
        return background_loop()

    def preload(self) -> None:
        """On the request's thread: load what async code could not load lazily."""

    def adopt_context(self) -> None:
        """Adopt context variables that were set on another thread."""

    async def run_on_loop[T](self, work: Awaitable[T], request_thread: Executor) -> T:
        """Await `work` on the loop. What needs the request's thread can be submitted to it."""
        return await work

    async def wait_for_handler_thread(self, thread_ended: Signal) -> None:
        """The request's task was cancelled under a `def` handler. A host may wait for that."""


class Job(Struct, eq=False):
    """Runs the user's code for one request, and can cancel it."""

    caller: AsyncBridge
    cancelled: bool = False
    is_abandoned: bool = False  # Whether nobody waits for its result any longer.
    _task: asyncio.Task[Any] | None = None
    _thread: _RequestThread | None = None

    def cancel(self) -> None:
        """Ask the code to stop, because its result is no longer wanted. Safe from any thread."""
        self.is_abandoned = True
        self.interrupt()

    def interrupt(self) -> None:
        """Ask the code to stop, as at a timeout. If it finishes anyway, its result is used."""
        if not self.cancelled:
            self.cancelled = True
            if (task := self._task) is not None:
                soon(task.get_loop(), lambda: self._task is task and task.cancel())

    def flush(self) -> None:
        """Send the code's events from the request's thread, where a slow client blocks no loop."""
        if (thread := self._thread) is not None:
            thread.signal.set()
        else:
            self.caller.output.flush()

    async def run(self, function: Callable[..., Any], *args: Any) -> Any:
        """Call a function of either kind, such as a guard."""
        if getattr(function, "is_steppable", False):
            return await function(*args)
        if waits_block.get() or iscoroutinefunction(function):
            value = function(*args)
        else:
            # Guards have their own pool, so that a cancellation gets in while handlers are busy.
            value = await in_thread(pool("guard", HANDLER_THREADS), lambda: function(*args))
        return await self.run_async(value) if isawaitable(value) else value

    async def run_sync[T](self, work: Callable[[], T]) -> T:
        if waits_block.get():
            return work()
        ended = Signal()
        try:
            return await in_thread(pool("handler", HANDLER_THREADS), work, ended)
        except asyncio.CancelledError:
            if _is_cancelling():
                self.cancel()
                await self.caller.wait_for_handler_thread(ended)
            raise

    def run_async[T](self, work: Awaitable[T], context: Context | None = None) -> Awaitable[T]:
        """`context` is for work that needs a task of its own, as it does under WSGI."""
        return self._on_loop(work, context) if waits_block.get() else self._stoppable(work)

    async def _stoppable[T](self, work: Awaitable[T]) -> T:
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

    async def _on_loop[T](self, work: Awaitable[T], context: Context | None = None) -> T:
        thread = _RequestThread()
        outcome: list[tuple[Any, BaseException | None]] = []

        async def run() -> None:
            waits_block.set(False)
            self.caller.adopt_context()
            try:
                outcome.append((await self.caller.run_on_loop(self._stoppable(work), thread), None))
            except BaseException as error:
                outcome.append((None, error))
            thread.signal.set()

        self.caller.preload()
        self._thread = thread
        self.caller.loop().call_soon_threadsafe(spawn, run(), context)
        try:
            await thread.serve(outcome, self.caller.output)
        finally:
            self._thread = None
        value, error = outcome.pop()
        if error is not None:
            raise error
        return value  # type: ignore[no-any-return]


def _is_cancelling() -> bool:
    task = asyncio.current_task()
    return task is not None and task.cancelling() > 0


class _RequestThread(Executor):
    """The request's thread, running sync work for the async code that it waits on."""

    def __init__(self) -> None:
        self.signal = Signal()
        self._pending: deque[tuple[Future[Any], Callable[[], Any]]] = deque()

    def submit[T](self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        future: Future[T] = Future()
        self._pending.append((future, lambda: fn(*args, **kwargs)))
        self.signal.set()
        return future

    async def serve(self, outcome: list[Any], output: Output) -> None:
        while not outcome:
            was_quiet = not await self.signal.wait(timers.thread_heartbeat)
            output.flush(heartbeat=was_quiet)
            self._run_pending()
        self._run_pending()  # The code may have started tasks, and not waited for them.

    def _run_pending(self) -> None:
        while self._pending:
            fulfil(*self._pending.popleft())
