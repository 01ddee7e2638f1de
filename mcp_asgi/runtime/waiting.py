"""Ways to wait that suspend on a loop, and block under `run_blocking`."""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from contextvars import Context, ContextVar, copy_context
from functools import partial
from typing import Any

from mcp_asgi.runtime.pools import ThreadPool, pool
from mcp_asgi.runtime.threads import from_any_thread, gevent_active

waits_block: ContextVar[bool] = ContextVar("mcp_asgi.waits_block", default=False)


def run_blocking[T](work: Awaitable[T]) -> T:
    """Run a coroutine of the core to its end on this thread, where its waits block."""
    token = waits_block.set(True)
    try:
        work.__await__().send(None)
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]
    finally:
        waits_block.reset(token)
    raise RuntimeError("A coroutine suspended, and there is no event loop to resume it.")


class Signal:
    """Wake one waiter from any thread. After a wait, look at the state that it stands for."""

    __slots__ = ("_raised", "_wake")

    def __init__(self) -> None:
        self._raised = False
        self._wake: Callable[[], object] | None = None

    def set(self) -> None:
        if not self._raised:
            self._raised = True
            if (wake := self._wake) is not None:
                wake()

    async def wait(self, timeout: float) -> bool:
        """Return whether the signal was set before the timeout."""
        if waits_block.get():
            event = threading.Event()
            self._wake = from_any_thread(event.set)
            if not self._raised:
                event.wait(timeout)
        elif not self._raised:
            await self._suspend(timeout)
        self._wake = None
        raised, self._raised = self._raised, False
        return raised

    async def _suspend(self, timeout: float) -> None:
        loop = asyncio.get_running_loop()
        future: asyncio.Future[Any] = loop.create_future()
        self._wake = partial(soon, loop, _settle, future, None)
        if not self._raised:
            timer = loop.call_later(timeout, _settle, future, None)
            try:
                await future
            finally:
                timer.cancel()


def soon(loop: asyncio.AbstractEventLoop, callback: Callable[..., object], *args: Any) -> None:
    """Call back on a loop from any thread, unless the loop has closed."""
    # Under gevent the loop can look current while it sleeps, so it must be woken.
    if asyncio._get_running_loop() is loop and not gevent_active():
        loop.call_soon(callback, *args)
    else:
        with suppress(RuntimeError):
            loop.call_soon_threadsafe(callback, *args)


def _settle(future: asyncio.Future[Any], outcome: object) -> None:
    if not future.done():
        future.set_result(outcome)


async def in_thread[T](
    threads: ThreadPool, work: Callable[[], T], ended: Signal | None = None
) -> T:
    """Like `run_in_executor` with the caller's context, in one trip through the loop less."""
    loop = asyncio.get_running_loop()
    future: asyncio.Future[tuple[T, BaseException | None]] = loop.create_future()

    def run() -> None:
        try:
            outcome: object = (work(), None)
        except BaseException as error:
            outcome = (None, error)
        soon(loop, _settle, future, outcome)
        if ended is not None:
            ended.set()

    threads.start(partial(copy_context().run, run))
    value, error = await future
    if error is not None:
        raise error
    return value


async def blocking[T](function: Callable[..., T], *args: Any) -> T:
    """Do the library's own blocking I/O, in threads that busy handlers cannot use up."""
    if waits_block.get():
        return function(*args)
    return await in_thread(pool("io", 8), partial(function, *args))


_tasks: set[asyncio.Task[Any]] = set()


def spawn[T](coroutine: Coroutine[Any, Any, T], context: Context | None = None) -> asyncio.Task[T]:
    """Start a task, and hold it: a loop keeps only weak references."""
    task = asyncio.get_running_loop().create_task(coroutine, context=context)
    _tasks.add(task)
    task.add_done_callback(_tasks.discard)
    return task
