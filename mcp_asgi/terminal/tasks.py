"""Follow a call that the server has made a task of, until it has a result."""

import asyncio
from collections.abc import Sequence
from typing import Any, Literal

from mcp.client.extension import ClaimContext, ClientExtension, ResultClaim
from mcp.shared.exceptions import MCPError
from mcp_types import (
    CallToolResult,
    ElicitRequestFormParams,
    ElicitRequestURLParams,
    Request,
    Result,
)
from pydantic import TypeAdapter

from mcp_asgi.protocol.errors import CANCELLED
from mcp_asgi.protocol.jsonrpc import Json
from mcp_asgi.terminal import display, questions

_JSON: TypeAdapter[Any] = TypeAdapter(Json)
_QUESTION: TypeAdapter[Any] = TypeAdapter(ElicitRequestURLParams | ElicitRequestFormParams)


class _Created(Result):
    result_type: Literal["task"] = "task"
    task_id: str


class _TaskRequest(Request[Json, str]):
    name_param = "taskId"


class FollowTasks(ClientExtension):
    identifier = "io.modelcontextprotocol/tasks"

    def claims(self) -> Sequence[ResultClaim[Any]]:
        return [ResultClaim(result_type="task", model=_Created, resolve=_follow)]


async def _follow(created: _Created, context: ClaimContext) -> CallToolResult:
    async def send(method: str, **params: Any) -> Json:
        request = _TaskRequest(method=method, params={"taskId": created.task_id, **params})
        return dict(await context.session.send_request(request, _JSON))

    display.note(f"Running as the task {created.task_id}. It goes on if this command is stopped.")
    shown, answered = None, set[str]()
    while (task := await send("tasks/get"))["status"] in ("working", "input_required"):
        if (message := task.get("statusMessage")) and message != shown:
            display.note(shown := message)
        for key, question in task.get("inputRequests", {}).items():
            if key not in answered:
                answered.add(key)
                await send("tasks/update", inputResponses={key: await _ask(question)})
        await asyncio.sleep(task.get("pollIntervalMs", 1000) / 1000)
    if task["status"] == "completed":
        return CallToolResult.model_validate(task["result"])
    error = task.get("error") or {"code": CANCELLED, "message": "The task was cancelled."}
    raise MCPError(error["code"], error["message"])


async def _ask(question: Json) -> Json:
    answer = await questions.ask(None, _QUESTION.validate_python(question["params"]))
    return dict(answer.model_dump(mode="json", by_alias=True, exclude_none=True))
