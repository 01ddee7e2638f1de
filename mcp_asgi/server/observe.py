"""Watch requests go by: users' middleware, the log of calls, and tracing."""

import inspect
import logging
import operator
import re
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from contextvars import ContextVar, copy_context
from typing import Any

import msgspec

from mcp_asgi.protocol import jsonrpc
from mcp_asgi.protocol.errors import CANCELLED, McpError, Refusal, quoted
from mcp_asgi.protocol.jsonrpc import Json
from mcp_asgi.runtime.job import Job
from mcp_asgi.runtime.waiting import stepped
from mcp_asgi.server import telemetry
from mcp_asgi.server.call import Call
from mcp_asgi.server.context import Context

logger = logging.getLogger("mcp_asgi.calls")

Method = Callable[[Call], Awaitable[Json]]

_USERINFO = re.compile(r"(?<=://)[^/]*@")


def wanted() -> bool:
    return logger.isEnabledFor(logging.INFO) or telemetry.enabled()


async def record(call: Call, method: Method) -> Json:
    name, outcome, code = _name(call), "cancelled", None
    with telemetry.span(call, name) if telemetry.enabled() else nullcontext() as fail:
        try:
            result = await method(call)
            outcome = _outcome(call, result)
            return result
        except McpError as error:
            if error.code != CANCELLED:
                outcome, code = "refused" if isinstance(error, Refusal) else "error", error.code
            raise
        finally:
            if fail is not None and outcome not in ("ok", "input_required"):
                kind = "cancelled" if outcome == "cancelled" else str(code or "tool_error")
                fail(kind, code)
            if logger.isEnabledFor(logging.INFO):
                _log(call, name, outcome)


def _name(call: Call) -> str | None:
    """What the request is about. A URI loses the parts in which credentials travel."""
    name = Context(call).name
    return name and _USERINFO.sub("", name[:2000].partition("?")[0].partition("#")[0])


def _outcome(call: Call, result: Json) -> str:
    if result.get("isError"):
        return "refused" if isinstance(call.error, Refusal) else "tool_error"
    return "input_required" if result.get("resultType") == "input_required" else "ok"


def _log(call: Call, name: str | None, outcome: str) -> None:
    seconds, user = time.monotonic() - call.started, None
    with suppress(Exception):  # A user who cannot be named must not fail a call that has run.
        user = call.caller.log_name()
    facts = {
        "mcp_server": call.server.name,
        "mcp_method": call.method[:100],
        "mcp_name": name,
        "mcp_user": user,
        "mcp_duration": seconds,
        "mcp_outcome": outcome,
    }
    text = "method=%s name=%s user=%s duration=%.1fms outcome=%s"
    values = [quoted(call.method), quoted(name), quoted(user), seconds * 1000, outcome]
    if call.server.log_arguments:
        try:
            facts["mcp_arguments"] = call.arguments
        except McpError:
            facts["mcp_arguments"] = bytes(call.params.arguments).decode(errors="replace")
        text, values = text + " arguments=%.2000r", [*values, facts["mcp_arguments"]]
    logger.info(text, *values, extra=facts)


def log_messages(verb: str, messages: jsonrpc.Message | list[jsonrpc.Message]) -> None:
    for each in messages if isinstance(messages, list) else [messages]:
        logging.getLogger("mcp_asgi").debug(
            "%s method=%s id=%s", verb, quoted(each.method), quoted(each.id)
        )


async def through(hooks: Sequence[Any], call: Call, method: Method) -> Json:
    """Run a method inside middleware: generators that get its result, or its exception."""
    if not hooks:
        return await method(call)
    call.caller.runs_more = True
    hook = _Hook(hooks[0](Context(call)), call)
    if not await hook.advance("send", None):
        raise RuntimeError(f"The middleware {hook.name} returned before its yield.")
    try:
        with hook.variables():
            result = await through(hooks[1:], call, method)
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
        self._context = copy_context() if self._is_async == stepped.get() else None
        self._set: dict[ContextVar[Any], Any] = {}

    @contextmanager
    def variables(self) -> Iterator[None]:
        """Let the handler see the context variables that the hook has set."""
        with ExitStack() as stack:
            for variable, value in self._set.items():
                stack.callback(variable.reset, variable.set(value))
            if self._set:
                self._caller.unpack()
            yield

    async def finish(self, verb: str, value: Any) -> None:
        if await self.advance(verb, value):
            raise RuntimeError(f"The middleware {self.name} yielded twice.")

    async def advance(self, verb: str, value: Any) -> bool:
        """Run to the next `yield` or to the end, and return whether it was a `yield`."""
        job = Job(self._caller)  # Its own: an audit must be written even after a cancellation.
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
