"""Watch requests go by: users' middleware, the log of calls, and tracing."""

import inspect
import logging
import sys
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import nullcontext, suppress
from typing import Any

import msgspec

from mcp_asgi.protocol import jsonrpc
from mcp_asgi.protocol.errors import CANCELLED, McpError, Refusal, quoted
from mcp_asgi.protocol.jsonrpc import Json
from mcp_asgi.runtime.job import Job
from mcp_asgi.server import telemetry
from mcp_asgi.server.call import Call
from mcp_asgi.server.context import Context

logger = logging.getLogger("mcp_asgi.calls")

Method = Callable[[Call], Awaitable[Json]]


def wanted() -> bool:
    return logger.isEnabledFor(logging.INFO) or (
        "opentelemetry.sdk" in sys.modules and telemetry.enabled()
    )


async def record(call: Call, method: Method) -> Json:
    context, outcome = Context(call), "cancelled"
    with telemetry.span(call, context.name) if telemetry.enabled() else nullcontext() as report:
        try:
            result = await method(call)
            outcome = "tool_error" if result.get("isError") else result.get("resultType", "ok")
            return result
        except McpError as error:
            outcome = "refused" if isinstance(error, Refusal) else "error"
            outcome = "cancelled" if error.code == CANCELLED else outcome
            if report is not None:
                report(str(error.code))
            raise
        finally:
            if report is not None and outcome == "tool_error":
                report(outcome)
            if logger.isEnabledFor(logging.INFO):
                await _log(call, context.name, outcome)


async def _log(call: Call, name: str | None, outcome: str) -> None:
    user = None
    with suppress(Exception):  # A user who cannot be named must not fail a call that has run.
        user = await call.caller.log_name()
    facts = {
        "mcp_server": call.server.name,
        "mcp_method": call.method,
        "mcp_name": name,
        "mcp_user": user,
        "mcp_duration": time.monotonic() - call.started,
        "mcp_outcome": outcome,
    }
    text = "method=%s name=%s user=%s duration=%.1fms outcome=%s"
    values = [*map(quoted, (call.method, name, user)), (time.monotonic() - call.started) * 1000]
    values.append(outcome)
    if call.server.log_arguments:
        facts["mcp_arguments"] = call.arguments
        text, values = text + " arguments=%.2000r", [*values, call.arguments]
    logger.info(text, *values, extra=facts)


async def through(hooks: Sequence[Any], call: Call, method: Method) -> Json:
    """Run a method inside middleware: generators that get its result, or its exception."""
    if not hooks:
        return await method(call)
    generator = hooks[0](Context(call))
    if await _advance(call, generator, "send", None) is not _YIELDED:
        raise RuntimeError(f"The middleware {hooks[0].__qualname__} returned before its yield.")
    try:
        result = await through(hooks[1:], call, method)
    except BaseException as problem:
        await _advance(call, generator, "throw", problem)
        raise
    # Middleware gets plain data, and its changes to that count.
    plain: Json = msgspec.json.decode(jsonrpc.encode(result))
    await _advance(call, generator, "send", plain)
    return plain


_YIELDED = object()


async def _advance(call: Call, generator: Any, verb: str, value: Any) -> object:
    def step() -> object:
        with suppress(StopIteration):
            getattr(generator, verb)(value)
            return _YIELDED
        return None

    async def step_async() -> object:
        with suppress(StopAsyncIteration):
            await getattr(generator, "a" + verb)(value)
            return _YIELDED
        return None

    # A job of its own: an audit must be written even if the call was cancelled.
    return await Job(call.caller).run(step_async if inspect.isasyncgen(generator) else step)
