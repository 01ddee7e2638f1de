"""The log record, the trace span and the audit record of each request."""

import logging
import re
import time
from contextlib import nullcontext, suppress

from mcp_asgi.handlers.call import Call, Method
from mcp_asgi.handlers.context import Context
from mcp_asgi.protocol import jsonrpc
from mcp_asgi.protocol.errors import CANCELLED, McpError, Refusal, quoted
from mcp_asgi.protocol.jsonrpc import Json
from mcp_asgi.runtime.loggers import get_logger
from mcp_asgi.server import audit, telemetry
from mcp_asgi.server.state import ServerState

logger = get_logger("mcp_asgi.calls")

_USERINFO = re.compile(r"(?<=://)[^/]*@")


def enabled() -> bool:
    return logger.isEnabledFor(logging.INFO) or telemetry.enabled()


async def record(server: ServerState, call: Call, method: Method) -> Json:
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
                _log(call, name, outcome, server.log_arguments)
            if call.caller.is_audited and call.method in audit.AUDITED_METHODS:
                audit.record_call(server.store, call.caller, call.method, name or "", outcome)


def _name(call: Call) -> str | None:
    """What the request is about. A URI loses the parts in which credentials travel."""
    name = Context(call).name
    return name and _USERINFO.sub("", name[:2000].partition("?")[0].partition("#")[0])


def _outcome(call: Call, result: Json) -> str:
    if result.get("isError"):
        return "refused" if isinstance(call.error, Refusal) else "tool_error"
    return "input_required" if result.get("resultType") == "input_required" else "ok"


def _log(call: Call, name: str | None, outcome: str, with_arguments: bool) -> None:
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
    if with_arguments:
        try:
            facts["mcp_arguments"] = call.arguments
        except McpError:
            facts["mcp_arguments"] = bytes(call.params.arguments).decode(errors="replace")
        text, values = text + " arguments=%.2000r", [*values, facts["mcp_arguments"]]
    logger.info(text, *values, extra=facts)


def log_messages(verb: str, messages: jsonrpc.RpcMessage | list[jsonrpc.RpcMessage]) -> None:
    for each in messages if isinstance(messages, list) else [messages]:
        logging.getLogger("mcp_asgi").debug(
            "%s method=%s id=%s", verb, quoted(each.method), quoted(each.id)
        )
