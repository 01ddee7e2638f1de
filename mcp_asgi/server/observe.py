"""Watch requests go by: users' middleware, the log of calls, and tracing."""

import inspect
import logging
import re
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import nullcontext, suppress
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
                await _log(call, name, outcome)


def _name(call: Call) -> str | None:
    """What the request is about. A URI loses the parts in which credentials travel."""
    name = Context(call).name
    return name and _USERINFO.sub("", name[:2000].partition("?")[0].partition("#")[0])


def _outcome(call: Call, result: Json) -> str:
    if result.get("isError"):
        return "refused" if isinstance(call.error, Refusal) else "tool_error"
    return "input_required" if result.get("resultType") == "input_required" else "ok"


async def _log(call: Call, name: str | None, outcome: str) -> None:
    seconds, user = time.monotonic() - call.started, None
    with suppress(Exception):  # A user who cannot be named must not fail a call that has run.
        user = await call.caller.log_name()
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
        facts["mcp_arguments"] = call.arguments
        text, values = text + " arguments=%.2000r", [*values, facts["mcp_arguments"]]
    logger.info(text, *values, extra=facts)


async def through(hooks: Sequence[Any], call: Call, method: Method) -> Json:
    """Run a method inside middleware: generators that get its result, or its exception."""
    if not hooks:
        return await method(call)
    generator = hooks[0](Context(call))
    if not await _advance(call, generator, "send", None):
        raise RuntimeError(f"The middleware {generator.__qualname__} returned before its yield.")
    try:
        result = await through(hooks[1:], call, method)
    except BaseException as problem:
        await _finish(call, generator, "throw", problem)
        raise  # Middleware may replace an exception, but there is no result to put in its place.
    # Middleware gets plain data, and its changes to that count.
    plain: Json = msgspec.json.decode(jsonrpc.encode(result))
    await _finish(call, generator, "send", plain)
    return plain


async def _finish(call: Call, generator: Any, verb: str, value: Any) -> None:
    if await _advance(call, generator, verb, value):
        raise RuntimeError(f"The middleware {generator.__qualname__} yielded twice.")


async def _advance(call: Call, generator: Any, verb: str, value: Any) -> bool:
    """Run to the next `yield` or to the end, and return whether it was a `yield`."""

    def step() -> bool:
        with suppress(StopIteration):
            getattr(generator, verb)(value)
            return True
        return False

    async def step_async() -> bool:
        with suppress(StopAsyncIteration):
            await getattr(generator, "a" + verb)(value)
            return True
        return False

    # A job of its own: an audit must be written even if the call was cancelled.
    job = Job(call.caller)
    if not inspect.isasyncgen(generator):
        return await job.run_sync(step)
    if stepped.get():
        getattr(call.caller.user, "is_authenticated", None)  # It cannot load lazily on a loop.
    return await job.run_async(step_async())
