"""The Tasks extension: which calls become tasks, and the methods by which clients follow them."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import msgspec
from msgspec import Struct

from mcp_asgi.extensions.tasks.backends import TaskBackend, ThreadTasks
from mcp_asgi.extensions.tasks.fallback import KEPT, STATUS_TOOL, StatusTool, Waiting, unknown_task
from mcp_asgi.extensions.tasks.feed import TaskFeed
from mcp_asgi.extensions.tasks.queue import TaskQueue
from mcp_asgi.extensions.tasks.run import TaskCall
from mcp_asgi.extensions.tasks.task import Task
from mcp_asgi.handlers.call import Call, Method
from mcp_asgi.handlers.context import Context
from mcp_asgi.handlers.items import Item
from mcp_asgi.protocol import headers, jsonrpc, versions
from mcp_asgi.protocol.errors import (
    INVALID_PARAMS,
    METHOD_NOT_FOUND,
    MISSING_CAPABILITY,
    McpError,
    ToolError,
)
from mcp_asgi.protocol.jsonrpc import Json
from mcp_asgi.runtime.job import Stopped, steppable
from mcp_asgi.server.extension import BuiltIn, in_test_client
from mcp_asgi.server.server import Server

ID = "io.modelcontextprotocol/tasks"
MAX_LISTENED = 100  # Tasks in one `subscriptions/listen` request.


class _Named(Struct, rename="camel"):
    task_id: str


class _Answers(Struct, rename="camel"):
    input_responses: dict[str, Any]


class _Filter(Struct, rename="camel"):
    task_ids: list[str] | None = None


class _Listen(Struct):
    notifications: _Filter


class Tasks(BuiltIn):
    id = ID
    is_stateless_only = True  # The tasks of 2025-11-25 are another protocol.

    def __init__(self, server: Server) -> None:
        super().__init__(server)
        backend = ThreadTasks() if self.state.task_backend is None else self.state.task_backend
        if not isinstance(backend, TaskBackend):
            raise ValueError(
                f"Server(tasks=) takes ThreadTasks(), CeleryTasks(app) or DjangoTasks(), "
                f"not {backend!r}"
            )
        self._queue = TaskQueue(self.state, backend)

    def item_added(self, item: Item) -> None:
        mode = item.options["task"]
        if mode is not True and mode != "required":
            raise ValueError(f'task= takes True or "required", not {mode!r}')
        if mode is True and not isinstance(
            self.state.catalog.own("tools", STATUS_TOOL), StatusTool
        ):
            with self.state.adding_local_items():
                self.state.add(StatusTool(self._queue))

    # Calls of tools

    def interceptor(self) -> Callable[[Context], Any]:
        return self._start_at_first_call

    @steppable
    async def _start_at_first_call(self, ctx: Context) -> None:
        """Tasks from before a deploy go on after any call. Later calls pay nothing for this."""
        self._start(ctx._call)
        if self._queue.is_started:
            others = (each for each in self.state.interceptors if each != self._start_at_first_call)
            self.state.interceptors = list(others)

    async def run_item(self, item: Item, run: Method, call: Call) -> Json:
        if isinstance(call, TaskCall):
            call.timeout = item.timeout  # The server's is meant for requests.
        if _runs_in_place(call):
            return await run(call)
        if call.question_state is not None and (id := call.question_state.kept.get(KEPT)):
            return await self._wait(call, await self._find(call, id))
        if item.options["task"] == "required":
            _require_extension(call)
        await item.prepare(call)
        task = await self._queue.submit(call, item)
        if _has_extension(call):
            return {"resultType": "task", **task.summary()}
        return await self._wait(call, task)

    async def _wait(self, call: Call, task: Task) -> Json:
        try:
            return await Waiting(self._queue, call, task).result(self._queue.backend.wait)
        except Stopped:
            # The client has given up before it got the id, and could never ask for the result.
            await self._queue.change(task.id, Task.cancel)
            raise

    # The extension's methods

    def core_methods(self) -> Mapping[str, Method]:
        return {"tasks/get": self._get, "tasks/update": self._update, "tasks/cancel": self._cancel}

    async def _get(self, call: Call) -> Json:
        return (await self._named_task(call)).detailed()

    async def _update(self, call: Call) -> Json:
        task, given = await self._named_task(call), _params(call, _Answers).input_responses
        if not all(isinstance(given[key], dict) for key in given.keys() & task.questions.keys()):
            raise McpError(INVALID_PARAMS, "Invalid params: a response is an object.", status=400)
        responses = {key: each for key, each in given.items() if isinstance(each, dict)}
        await self._queue.change(task.id, partial(Task.answer, responses=responses))
        return {}

    async def _cancel(self, call: Call) -> Json:
        await self._queue.change((await self._named_task(call)).id, Task.cancel)
        return {}

    async def open_feed(self, call: Call) -> TaskFeed | None:
        if not (ids := _params(call, _Listen).notifications.task_ids):
            return None
        _require_extension(call)
        if len(ids) > MAX_LISTENED:
            raise McpError(INVALID_PARAMS, f"The limit is {MAX_LISTENED} tasks in one stream.")
        self._start(call)
        own = [id for id in dict.fromkeys(ids) if await self._queue.find(call, id)]
        return TaskFeed(self._queue.tasks, own) if own else None

    async def _named_task(self, call: Call) -> Task:
        if call.version < versions.STATELESS:
            raise McpError(METHOD_NOT_FOUND, f"{call.method} needs protocol {versions.STATELESS}.")
        _require_extension(call)
        id = _params(call, _Named).task_id
        if call.headers is not None:
            headers.check_name(call.headers, id)
        self._start(call)
        return await self._find(call, id)

    async def _find(self, call: Call, id: str) -> Task:
        if (task := await self._queue.find(call, id)) is None:
            raise unknown_task(id)
        return task

    def _start(self, call: Call) -> None:
        if not self._queue.is_started and not _runs_in_place(call):
            self._queue.start()


def _runs_in_place(call: Call) -> bool:
    """Whether a task tool's handler runs in this very call.

    A command or a stdio server ends with its client, and a test's data is in its transaction.
    """
    if isinstance(call, TaskCall) or not call.caller.mount_key:
        return True
    return in_test_client.get() and not _has_extension(call)


def _has_extension(call: Call) -> bool:
    declared = call.capabilities.get("extensions")
    return call.version >= versions.STATELESS and isinstance(declared, dict) and ID in declared


def _require_extension(call: Call) -> None:
    if _has_extension(call):
        return
    message = f"This needs a client that supports the extension {ID}."
    if call.version < versions.STATELESS:
        raise ToolError(message)
    data = {"requiredCapabilities": {"extensions": {ID: Json()}}}
    raise McpError(MISSING_CAPABILITY, message, data, status=400)


def _params[T](call: Call, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(jsonrpc.raw_params(call.source), type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise McpError(INVALID_PARAMS, f"Invalid params: {error}", status=400) from None
