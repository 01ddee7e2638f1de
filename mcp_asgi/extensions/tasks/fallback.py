"""Tasks for clients that lack the extension: a call waits a while, and `task_status` goes on."""

import time
from contextlib import suppress
from functools import partial
from typing import Annotated

import msgspec
from pydantic import Field

from mcp_asgi.extensions.tasks.queue import TaskQueue
from mcp_asgi.extensions.tasks.records import topic
from mcp_asgi.extensions.tasks.task import Task
from mcp_asgi.handlers.arguments import Arguments
from mcp_asgi.handlers.call import Call
from mcp_asgi.handlers.context import Context
from mcp_asgi.handlers.items import Item
from mcp_asgi.handlers.questions import Question, missing_capabilities
from mcp_asgi.http import shutdown
from mcp_asgi.protocol.errors import NotFound, ToolError, Unavailable, quoted
from mcp_asgi.protocol.jsonrpc import Json
from mcp_asgi.runtime.job import Stopped
from mcp_asgi.runtime.waiting import Signal

STATUS_TOOL = "task_status"
TASK_META = "mcp-asgi/task"  # Where a program finds the id and status of an unfinished task.
KEPT = "mcp-asgi task"  # Names the task in a call's question state. No parameter can be so named.
_LOOK_SECONDS = 0.5  # A worker on another machine may share no backplane with us.


class Waiting:
    """A call that waits for a task, and passes its progress and questions on to the client."""

    def __init__(self, queue: TaskQueue, call: Call, task: Task) -> None:
        self._queue = queue
        self._call = call
        self._task = task

    async def result(self, seconds: float) -> Json:
        call = self._call
        # The wait ends by itself and with the task's id, which a timeout would lose.
        deadline = time.monotonic() + min(seconds, call.timeout or seconds)
        call.timeout = None
        call.caller.output.acknowledge()
        # The task may need the very database connection that this request has checked out.
        async with call.caller.second_request():
            await self._wait_until(deadline)
        return _as_result(self._task)

    async def _wait_until(self, deadline: float) -> None:
        hub, signal = self._queue.server.hub, Signal()
        hub.watch(name := topic(self._task.id), signal)
        try:
            while True:
                with suppress(Unavailable):  # On a 503 the client would start a second task.
                    await self._look()
                left = deadline - time.monotonic()
                if self._task.is_final or left <= 0 or shutdown.has_begun():
                    return
                await signal.wait(min(left, _LOOK_SECONDS))
        finally:
            hub.unwatch(name, signal)

    async def _look(self) -> None:
        if self._call.job.cancelled:
            raise Stopped
        if (task := await self._queue.get(self._task.id)) is None:
            raise unknown_task(self._task.id)
        self._task = task
        if report := task.progress:
            Context(self._call).progress(
                report["progress"], report.get("total"), report.get("message")
            )
        if task.state == "asking":
            await self._queue.change(task.id, partial(Task.answer, responses=self._ask(task)))

    def _ask(self, task: Task) -> dict[str, Json]:
        """End the call with the task's questions. When it comes back, this returns the answers."""
        state = self._call.get_question_state()
        state.kept[KEPT] = task.id
        answers = state.ask([_Relayed(key, request) for key, request in task.questions.items()])
        return dict(zip(task.questions, answers, strict=True))


class _Relayed(Question):
    """A question that a handler has asked in a worker. It checks the answer there."""

    def __init__(self, key: str, request: Json) -> None:
        self.key, self.method, self._request = key, request["method"], request

    def params(self, version: str) -> Json:
        return dict(self._request["params"])

    def missing(self, capabilities: Json) -> Json | None:
        return missing_capabilities(self._request, capabilities)

    def read(self, answer: Json) -> Json:
        return answer


def _as_result(task: Task) -> Json:
    if task.state == "completed":
        return msgspec.json.decode(task.result, type=Json)
    if task.state == "failed":
        raise ToolError(f"The task failed. {task.message()}")
    if task.state == "cancelled":
        raise ToolError("The task was cancelled.")
    status = f" Status: {message}" if (message := task.message()) else ""
    text = (
        f"{task.tool} has not finished yet, and goes on in the background. Do not call it again. "
        f'To wait for its result, call {STATUS_TOOL} with task_id="{task.id}".{status}'
    )
    return {"content": [{"type": "text", "text": text}], "_meta": {TASK_META: task.summary()}}


def unknown_task(id: str) -> NotFound:
    return NotFound(f"There is no task {quoted(id)}. It may have expired.")


class StatusTool(Item):
    """It is no handler, since a handler would wait inside the host's transaction."""

    kind = "tools"
    omitted_is_null = False

    def __init__(self, queue: TaskQueue) -> None:
        self._queue = queue
        self._arguments = Arguments(
            {
                "task_id": str,
                "wait": _flag(True, "Wait a while for it to end. False returns at once."),
                "cancel": _flag(False, "Stop the task."),
            }
        )
        listing = {
            "name": STATUS_TOOL,
            "description": (
                "Get the result of a tool call that went on in the background, or cancel it. "
                "If it has not finished yet, call this again."
            ),
            "inputSchema": self._arguments.schema,
            # A read-only connection needs it too, and finds only the tasks of read-only tools.
            "annotations": {"readOnlyHint": True},
        }
        super().__init__(listing, {})

    async def run(self, call: Call) -> Json:
        given = self._arguments.parse(bytes(call.params.arguments))
        if (task := await self._queue.find(call, given["task_id"])) is None:
            raise unknown_task(given["task_id"])
        if given["cancel"]:
            await self._queue.change(task.id, Task.cancel)
        seconds = self._queue.backend.wait if given["wait"] else 0
        return await Waiting(self._queue, call, task).result(seconds)


def _flag(default: bool, description: str) -> object:
    return Annotated[bool, Field(default, description=description)]
