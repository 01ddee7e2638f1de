"""Answer one request of the stateless protocol."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from itertools import chain

from mcp_asgi.handlers.call import Call, Method
from mcp_asgi.handlers.context import Context
from mcp_asgi.handlers.extension_methods import as_json_object
from mcp_asgi.handlers.failures import Failure, Unexpected, Unfinished, as_result
from mcp_asgi.handlers.items import Kind
from mcp_asgi.handlers.question_state import Unanswered
from mcp_asgi.handlers.translation import passes, translate
from mcp_asgi.protocol import headers, versions
from mcp_asgi.protocol.errors import (
    INTERNAL_ERROR,
    INVALID_PARAMS,
    METHOD_NOT_FOUND,
    RESOURCE_NOT_FOUND,
    McpError,
    NotFound,
    Refusal,
    quoted,
)
from mcp_asgi.protocol.jsonrpc import Argument, Json, Params
from mcp_asgi.runtime.job import Job, Stopped
from mcp_asgi.server import logs, middleware
from mcp_asgi.server.catalog import is_read_only
from mcp_asgi.server.state import ServerState


def dispatch(server: ServerState, call: Call, method: Method | None = None) -> Awaitable[Json]:
    """Return a request's result, or raise McpError. A transport may bring its own method."""
    if server.deferred:  # Such work may add a forwarder.
        with suppress(Exception):  # `_run_method` tries again, and reports the failure.
            server.prepare()
    if server.catalog.forwarders:
        server.catalog.forward(call)
    method = method or partial(_METHODS.get(call.method, _extension_method), server)
    if hooks := server.hooks:
        method = partial(middleware.run_hooks, hooks, method=method)
    if call.caller.is_audited or logs.enabled():
        return logs.record(server, call, partial(_run_method, server, method=method))
    return _run_method(server, call, method)


async def _run_method(server: ServerState, call: Call, method: Method) -> Json:
    """Turn every way in which a method can end into a result or an McpError."""
    server.watchdog.enter(call)
    try:
        if server.deferred:
            server.prepare()
        server.serving = True
        if server.pending_checks:
            server.check()
        try:
            result = await method(call)
            if call.has_run and result.get("isError"):
                call.caller.fail(Failure(Unfinished("The tool returned an error.")))
            return result
        except Unanswered, BaseExceptionGroup, Exception:
            if call.question_state is None or not call.question_state.open:
                raise
        result = await call.question_state.result()
        call.caller.fail(Failure(Unfinished("The call has stopped at a question.")))
        return result
    except (Stopped, BaseExceptionGroup, SystemExit, Exception) as problem:
        return await _answer_failure(call, problem)
    except asyncio.CancelledError as problem:
        if _is_request_cancelled(call):
            raise
        return await _answer_failure(call, problem)
    finally:
        call.emit = None
        server.watchdog.calls.discard(call)


def _is_request_cancelled(call: Call) -> bool:
    """Whether the request's own task was cancelled, and not a task that the handler started."""
    task = asyncio.current_task() if asyncio._get_running_loop() else None
    if task is not None and task.cancelling():
        call.job.cancel()
        return True
    return False


async def _answer_failure(call: Call, problem: BaseException) -> Json:
    while isinstance(problem, BaseExceptionGroup) and len(problem.exceptions) == 1:
        problem = problem.exceptions[0]
    if isinstance(problem, Stopped):
        error = call.error = call.why_stopped()
    else:
        error = call.error = await translate(call.caller, problem, call.method)
    if call.has_run or isinstance(error, Refusal | Unexpected):
        call.caller.fail(Failure.of(problem, error))
    if result := as_result(call.method, error):
        return result
    if call.timed_out:
        raise McpError(INTERNAL_ERROR, error.message)
    if call.method.startswith("resources/") and isinstance(error, NotFound):
        code = INVALID_PARAMS if call.version >= versions.STATELESS else RESOURCE_NOT_FOUND
        raise McpError(code, error.message, {"uri": call.params.uri})
    raise error


def required[T](value: T | None, name: str) -> T:
    if value is None:
        raise McpError(INVALID_PARAMS, f"Invalid params: {name!r} is missing.", status=400)
    return value


def capabilities(server: ServerState) -> Json:
    items, remote = server.catalog.items, bool(server.catalog.sources.offers)
    offered: Json = {"logging": {}}
    for kind in ("tools", "prompts"):
        if remote or items[kind]:
            offered[kind] = {"listChanged": True}
    if remote or items["resources"] or items["resourceTemplates"]:
        offered["resources"] = {"subscribe": True, "listChanged": True}
    if remote or items["prompts"] or items["resourceTemplates"]:
        offered["completions"] = {}
    if server.extensions:
        offered["extensions"] = server.extensions
    return offered


def introduction(server: ServerState, for_session: bool = False) -> Json:
    instructions = {"instructions": str(server.instructions)} if server.instructions else {}
    offered = capabilities(server)
    if for_session and (hidden := server.stateless_extensions):
        offered["extensions"] = {k: v for k, v in server.extensions.items() if k not in hidden}
    return {"capabilities": offered, **instructions}


async def _extension_method(server: ServerState, call: Call) -> Json:
    if (handler := server.methods.get(call.method)) is None:
        raise McpError(METHOD_NOT_FOUND, f"Method not found: {quoted(call.method)}", status=404)
    server.watchdog.check_room()
    call.timeout = server.timeout
    return await handler(call)


async def _discover(server: ServerState, call: Call) -> Json:
    return {"supportedVersions": call.offered, **introduction(server), **server.list_hints}


async def _list_items(kind: Kind, server: ServerState, call: Call) -> Json:
    snapshot = await server.catalog.listed(kind, call)
    refused = [key for key, guard in snapshot.guards.items() if not await passes([guard], call)]
    if call.caller.is_read_only:
        snapshot = snapshot.read_only
    page = snapshot.page(call.params.cursor, server.page_size, frozenset(refused))
    # Even a full token's list is private, since a cache would give it to a read-only one.
    personal = snapshot.guards or server.catalog.sources.offers or call.caller.token
    return page | server.list_hints | ({"cacheScope": "private"} if personal else {})


def _unknown(kind: Kind, key: str) -> McpError:
    if kind == "resources":
        return NotFound(f"Resource not found: {quoted(key)}")
    return McpError(INVALID_PARAMS, f"Unknown {kind.removesuffix('s')}: {quoted(key)}")


def _complete(server: ServerState, call: Call) -> Awaitable[Json]:
    ref, argument = required(call.params.ref, "ref"), required(call.params.argument, "argument")
    if ref.type == "ref/prompt":
        return _use_item("prompts", server, call, required(ref.name, "ref.name"), argument)
    uri = required(ref.uri, "ref.uri")
    return _use_item(
        "resourceTemplates" if "{" in uri else "resources", server, call, uri, argument
    )


async def _use_item(
    kind: Kind,
    server: ServerState,
    call: Call,
    key: str | None = None,
    completing: Argument | None = None,
) -> Json:
    """Find an item, check that the caller may use it, and run it or complete its argument."""
    params = call.params
    if key is None:
        key = required(params.uri, "uri") if kind == "resources" else required(params.name, "name")
    item = server.catalog.own(kind, key) or await server.catalog.sources.find(kind, key, call)
    if call.check_target is not None:
        call.check_target(item)
    if item is None:
        raise _unknown(kind, key)
    if item.headers and call.headers is not None:
        headers.check_mirrored(call.headers, item.headers, call.arguments)
    server.watchdog.check_room()
    call.timeout = item.timeout or server.timeout
    if call.caller.is_read_only and not is_read_only(item):
        raise Refusal(403, "This connection is read-only, and this tool may change data.")
    if item.guards or item.scopes:
        await item.admit(call)
    if params.request_state is not None:
        await call.get_question_state().restore(params.request_state)
    if call.job.cancelled:
        raise Stopped
    method = item.run if completing is None else partial(item.complete, completing)
    for name in item.needs if completing is None else ():
        method = partial(server.built_in(name).run_item, item, method)
    if server.interceptors and completing is None:
        method = partial(_intercept, server, method)
    if item.middleware:
        return await middleware.run_hooks(list(chain.from_iterable(item.middleware)), call, method)
    return await method(call)


async def _intercept(server: ServerState, method: Method, call: Call) -> Json:
    """Let each extension answer in the item's place."""
    for interceptor in server.interceptors:
        if (result := await call.job.run(interceptor, Context(call))) is not None:
            return as_json_object(result)
    return await method(call)


async def admit_subscription(server: ServerState, uri: str, call: Call) -> None:
    """Raise unless the caller can read the resource, because its updates reveal when it changes.

    It does a real read, because the permission check may be in a decorator or in the handler.
    """
    read = Call(
        call.caller,
        server,
        call.id,
        "resources/read",
        Params(uri=uri),
        call.version,
        job=Job(call.caller),
        session=call.session,
    )
    await dispatch(server, read)


_METHODS: dict[str, Callable[[ServerState, Call], Awaitable[Json]]] = {
    "server/discover": _discover,
    "tools/list": partial(_list_items, "tools"),
    "tools/call": partial(_use_item, "tools"),
    "prompts/list": partial(_list_items, "prompts"),
    "prompts/get": partial(_use_item, "prompts"),
    "resources/list": partial(_list_items, "resources"),
    "resources/templates/list": partial(_list_items, "resourceTemplates"),
    "resources/read": partial(_use_item, "resources"),
    "completion/complete": _complete,
}
