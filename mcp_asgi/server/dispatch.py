"""Answer one request of the stateless protocol."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, TypeVar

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
from mcp_asgi.runtime.job import Stopped
from mcp_asgi.server import observe
from mcp_asgi.server.call import Call
from mcp_asgi.server.failures import Failure, Unexpected, Unfinished, as_result, passes, translate
from mcp_asgi.server.interview import Unanswered
from mcp_asgi.server.items import Item, Kind

if TYPE_CHECKING:
    from mcp_asgi.server.server import Server

T = TypeVar("T")
Method = Callable[[Call], Awaitable[Json]]


def dispatch(call: Call, method: Method | None = None) -> Awaitable[Json]:
    """Return a request's result, or raise McpError. A transport may bring its own method."""
    method = method or _METHODS.get(call.method, _unknown)
    if hooks := call.server.hooks:
        method = partial(observe.through, hooks, method=method)
    if observe.wanted():
        return observe.record(call, partial(_settled, method=method))
    return _settled(call, method)


async def _settled(call: Call, method: Method) -> Json:
    """Turn every way in which a method can end into a result or an McpError."""
    server = call.server
    server.watchdog.enter(call)
    try:
        if server.deferred:
            server.prepare()
        server.serving = True
        if server.unchecked:
            server.check()
        try:
            result = await method(call)
            if call.has_run and result.get("isError"):
                call.caller.fail(Failure(Unfinished("The tool returned an error.")))
            return result
        except (Unanswered, BaseExceptionGroup, Exception):
            if call.interview is None or not call.interview.open:
                raise
        result = await call.interview.result()
        call.caller.fail(Failure(Unfinished("The call has stopped at a question.")))
        return result
    except (Stopped, BaseExceptionGroup, SystemExit, Exception) as problem:
        return await _failed(call, problem)
    except asyncio.CancelledError as problem:
        if _is_ours(call):
            raise
        return await _failed(call, problem)
    finally:
        call.emit = None
        server.watchdog.calls.discard(call)


def _is_ours(call: Call) -> bool:
    """Whether the task that serves the request was cancelled, and not one of the handler's."""
    task = asyncio.current_task() if asyncio._get_running_loop() else None
    if task is not None and task.cancelling():
        call.cancel()
        return True
    return False


async def _failed(call: Call, problem: BaseException) -> Json:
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


def required(value: T | None, name: str) -> T:
    if value is None:
        raise McpError(INVALID_PARAMS, f"Invalid params: {name!r} is missing.", status=400)
    return value


def capabilities(server: "Server") -> Json:
    items, remote = server.catalog.items, bool(server.catalog.sources.offers)
    offered: Json = {"logging": {}}
    for kind in ("tools", "prompts"):
        if remote or items[kind]:
            offered[kind] = {"listChanged": True}
    if remote or items["resources"] or items["resourceTemplates"]:
        offered["resources"] = {"subscribe": True, "listChanged": True}
    if remote or items["prompts"] or items["resourceTemplates"]:
        offered["completions"] = {}
    return offered


def introduction(server: "Server") -> Json:
    instructions = {"instructions": str(server.instructions)} if server.instructions else {}
    return {"capabilities": capabilities(server), **instructions}


async def _unknown(call: Call) -> Json:
    raise McpError(METHOD_NOT_FOUND, f"Method not found: {quoted(call.method)}", status=404)


async def _discover(call: Call) -> Json:
    server = call.server
    return {"supportedVersions": call.offered, **introduction(server), **server.list_hints}


async def _list(kind: Kind, call: Call) -> Json:
    server = call.server
    shelf = await server.catalog.listed(kind, call)
    refused = [key for key, guard in shelf.guards.items() if not await passes([guard], call)]
    page = shelf.page(call.params.cursor, server.page_size, frozenset(refused))
    personal = shelf.guards or server.catalog.sources.offers
    return page | server.list_hints | ({"cacheScope": "private"} if personal else {})


async def _upstream(kind: Kind, key: str, call: Call) -> Item:
    if item := await call.server.catalog.sources.find(kind, key, call):
        return item
    if kind == "resources":
        raise NotFound(f"Resource not found: {quoted(key)}")
    raise McpError(INVALID_PARAMS, f"Unknown {kind.removesuffix('s')}: {quoted(key)}")


def _complete(call: Call) -> Awaitable[Json]:
    ref, argument = required(call.params.ref, "ref"), required(call.params.argument, "argument")
    if ref.type == "ref/prompt":
        return _use("prompts", call, required(ref.name, "ref.name"), argument)
    uri = required(ref.uri, "ref.uri")
    return _use("resourceTemplates" if "{" in uri else "resources", call, uri, argument)


async def _use(
    kind: Kind, call: Call, key: str | None = None, completing: Argument | None = None
) -> Json:
    """Find an item, check that the caller may use it, and run it or complete its argument."""
    server, params = call.server, call.params
    if key is None:
        key = required(params.uri, "uri") if kind == "resources" else required(params.name, "name")
    item = server.catalog.own(kind, key) or await _upstream(kind, key, call)
    if item.headers and call.headers is not None:
        headers.check_mirrored(call.headers, item.headers, call.arguments)
    server.watchdog.check_room()
    call.timeout = item.timeout or server.timeout
    if item.guards or item.scopes:
        await item.admit(call)
    if params.request_state is not None:
        await call.interviewing().restore(params.request_state)
    if call.cancelled:
        raise Stopped
    method = item.run if completing is None else partial(item.complete, completing)
    if item.middleware:
        return await observe.through(list(chain.from_iterable(item.middleware)), call, method)
    return await method(call)


async def admit_subscription(uri: str, call: Call) -> None:
    """Raise unless the caller can read the resource, since its updates tell of it too.

    Only reading shows that: the check may be a decorator, or a line of the handler.
    """
    read = Call(call.caller, call.server, call.id, "resources/read", Params(uri=uri), call.version)
    read.session = call.session
    await dispatch(read)


_METHODS: dict[str, Method] = {
    "server/discover": _discover,
    "tools/list": partial(_list, "tools"),
    "tools/call": partial(_use, "tools"),
    "prompts/list": partial(_list, "prompts"),
    "prompts/get": partial(_use, "prompts"),
    "resources/list": partial(_list, "resources"),
    "resources/templates/list": partial(_list, "resourceTemplates"),
    "resources/read": partial(_use, "resources"),
    "completion/complete": _complete,
}
