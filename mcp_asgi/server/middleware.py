"""Run the generators of `@mcp.middleware` around a request."""

import inspect
import operator
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar, copy_context
from typing import Any

import msgspec

from mcp_asgi.handlers.call import Call, Method
from mcp_asgi.handlers.context import Context
from mcp_asgi.protocol import jsonrpc
from mcp_asgi.protocol.jsonrpc import Json
from mcp_asgi.runtime.job import Job
from mcp_asgi.runtime.waiting import waits_block


async def run_hooks(hooks: Sequence[Any], call: Call, method: Method) -> Json:
    """Run a method inside middleware: generators that get its result, or its exception."""
    if not hooks:
        return await method(call)
    call.caller.runs_more = True
    hook = _Hook(hooks[0](Context(call)), call)
    if not await hook.advance("send", None):
        raise RuntimeError(f"The middleware {hook.name} returned before its yield.")
    try:
        with hook.variables():
            result = await run_hooks(hooks[1:], call, method)
    except BaseException as problem:
        await hook.finish("throw", problem)
        raise  # Middleware may replace an exception, but there is no result to put in its place.
    # Middleware gets plain data, and its changes to that count.
    plain: Json = msgspec.json.decode(jsonrpc.encode(result))
    await hook.finish("send", plain)
    return plain


class _Hook:
    def __init__(self, generator: Any, call: Call) -> None:
        self.name = generator.__qualname__
        self._generator = generator
        self._caller = call.caller
        self._is_async = inspect.isasyncgen(generator)
        # A hook that runs on another thread than the core needs one context for its two halves.
        self._context = copy_context() if self._is_async == waits_block.get() else None
        self._set: dict[ContextVar[Any], Any] = {}

    @contextmanager
    def variables(self) -> Iterator[None]:
        """Let the handler see the context variables that the hook has set."""
        with ExitStack() as stack:
            for variable, value in self._set.items():
                stack.callback(variable.reset, variable.set(value))
            if self._set:
                self._caller.adopt_context()
            yield

    async def finish(self, verb: str, value: Any) -> None:
        if await self.advance(verb, value):
            raise RuntimeError(f"The middleware {self.name} yielded twice.")

    async def advance(self, verb: str, value: Any) -> bool:
        """Run to the next `yield` or to the end, and return whether it was a `yield`."""
        job = Job(self._caller)  # The call's job may be cancelled, and an audit must still run.
        if self._is_async:
            return await job.run_async(self._step_async(verb, value), self._context)
        run = operator.call if self._context is None else self._context.run
        return await job.run_sync(lambda: run(self._step, verb, value))

    def _step(self, verb: str, value: Any) -> bool:
        with self._noting_variables(), suppress(StopIteration):
            getattr(self._generator, verb)(value)
            return True
        return False

    async def _step_async(self, verb: str, value: Any) -> bool:
        with self._noting_variables(), suppress(StopAsyncIteration):
            await getattr(self._generator, "a" + verb)(value)
            return True
        return False

    @contextmanager
    def _noting_variables(self) -> Iterator[None]:
        before = dict(self._context or {})
        yield
        now = (self._context or {}).items()
        self._set = {key: value for key, value in now if before.get(key, self) is not value}
