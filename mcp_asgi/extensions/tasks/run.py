"""One run of a task: an ordinary `tools/call`, in a request that is opened for its principal."""

import time
from collections.abc import Callable
from functools import partial

import msgspec

from mcp_asgi.extensions.tasks.task import MAX_FALSE_STARTS, Task, TaskInput
from mcp_asgi.handlers.call import Call
from mcp_asgi.handlers.caller import Caller
from mcp_asgi.handlers.failures import Unexpected
from mcp_asgi.handlers.principal import Principal
from mcp_asgi.http.opener import RequestOpener, RequestRefused
from mcp_asgi.protocol import jsonrpc
from mcp_asgi.protocol.errors import CANCELLED, INTERNAL_ERROR, McpError, Refusal
from mcp_asgi.protocol.jsonrpc import Json
from mcp_asgi.runtime.job import Job
from mcp_asgi.runtime.loggers import get_logger
from mcp_asgi.server.dispatch import dispatch
from mcp_asgi.server.state import ServerState

logger = get_logger()

Step = Callable[[Task], bool]
_MAX_MESSAGE = 1000
_EXPIRED = "The task has waited for so long that its arguments have expired."


class TaskCall(Call):
    """The call that a worker makes. The extension lets it through to the handler."""

    def is_abandoned(self) -> bool:
        return False  # A task that finishes in spite of a cancellation is shown as completed.


class Run:
    def __init__(self, task: Task, given: TaskInput | None, token: str) -> None:
        self.task = task
        self._given = given
        self.token = token  # The task's lease names it.
        self.progress: Json = {}  # The worker saves it in the background, so no handler waits.
        self.renewed_at = time.monotonic()
        self._call: Call | None = None
        self._cancelled = False

    def cancel(self) -> None:
        """Ask the handler to stop. Safe from any thread."""
        self._cancelled = True
        if self._call is not None:
            self._call.job.cancel()

    def execute(self, server: ServerState, opener: Callable[[], RequestOpener]) -> Step:
        """Return how the run has ended. By then the host has committed or rolled back."""
        if (given := self._given) is None:
            return partial(Task.fail, error=McpError(INTERNAL_ERROR, _EXPIRED))
        try:
            work = partial(self._call_tool, server, given)
            principal = Principal.from_json(given.principal)
            result = opener().run_from_thread(principal, work, transaction=False)
            return self._ending(result)
        except Exception as problem:
            if self._call is not None and not isinstance(problem, McpError):
                raise  # The request was torn down under the handler.
            error = self._explain(problem)
            if self._may_start_later(problem):
                return Task.put_back
        return Task.stop if error.code == CANCELLED else partial(Task.fail, error=error)

    def _may_start_later(self, problem: Exception) -> bool:
        """Whether to queue the task again, because the app failed before the tool was called.

        That happens when its database is down. The task goes back to the queue only once the
        store can be written again, so a long outage of the store uses up just one try.
        """
        is_refusal = isinstance(problem, Refusal) and problem.status < 500
        has_tries_left = self.task.false_starts + 1 < MAX_FALSE_STARTS
        return self._call is None and not is_refusal and has_tries_left

    async def _call_tool(self, server: ServerState, given: TaskInput, caller: Caller) -> Json:
        task, data = self.task, given.params.encode()
        params = jsonrpc.read_params(data, "tools/call")
        params.meta = {**(params.meta or {}), "progressToken": task.id}
        call = self._call = TaskCall(
            caller,
            server,
            task.id,
            "tools/call",
            params,
            given.protocol,
            b'{"params":%b}' % data,
            given.capabilities,
            job=Job(caller),
            emit=self._note_progress,
        )
        if task.question_state is not None:
            call.get_question_state().load(task.question_state, task.answers)
        if self._cancelled:
            call.job.cancel()
        return await dispatch(server, call)

    def _note_progress(self, message: bytes, is_progress: bool) -> None:
        if is_progress:
            report = msgspec.json.decode(message)["params"]
            del report["progressToken"]
            if "message" in report:
                report["message"] = report["message"][:_MAX_MESSAGE]
            self.progress = report

    def _ending(self, result: Json) -> Step:
        if result.get("resultType") != "input_required":
            return partial(Task.complete, result=jsonrpc.raw({"resultType": "complete"} | result))
        assert self._call is not None
        state = self._call.get_question_state().dump()
        return partial(Task.ask, questions=result["inputRequests"], question_state=state)

    def _explain(self, problem: Exception) -> McpError:
        if isinstance(problem, RequestRefused):
            # The details are about the app's insides, and are for its developer.
            logger.warning("The task %s could not start. %s", self.task.id, problem.message)
            reason = f"The task did not start: the app refused it with status {problem.status}."
            return Refusal(problem.status, reason)
        if isinstance(problem, McpError):
            return problem
        error = Unexpected(problem, f"the task {self.task.id}")
        error.log()
        return error
