"""A task as it is stored, the steps of its life, and how it looks to a client.

    queued -> running -> completed, failed or cancelled
       ^         |
       +- asking-+

Each step is a method that returns whether it has changed anything. `TaskStore.change` saves the
change only if nobody else has made one meanwhile, which is why a task cannot start twice.
"""

import time
from datetime import UTC, datetime
from typing import Literal

from msgspec import Raw, Struct

from mcp_asgi.protocol import jsonrpc
from mcp_asgi.protocol.errors import INTERNAL_ERROR, McpError
from mcp_asgi.protocol.jsonrpc import Json
from mcp_asgi.runtime import timers

FORMAT_VERSION = 1
# An idempotent task runs again if its worker dies, but not forever, since it may be the cause.
MAX_ATTEMPTS = 3
# A false start is a run in which the app failed before it called the tool. One database outage can
# cause several, because each thread finds out separately that its connection is broken.
MAX_FALSE_STARTS = 10
POLL_MILLISECONDS = 1000

State = Literal["queued", "running", "asking", "completed", "failed", "cancelled"]
_FINAL = ("completed", "failed", "cancelled")
_STATUS = {"queued": "working", "running": "working", "asking": "input_required"}
_MAX_RESEND_SECONDS = 600
_REPRIEVES = 2  # The first may have waited for a lock, and be over by the time it is written.
_LOST = "The worker stopped while it ran this task. The task may have partly run."


class TaskInput(Struct, kw_only=True):
    """What a run needs. It can be large, so it is apart from the record that polls read."""

    version: int = FORMAT_VERSION
    principal: str
    protocol: str
    capabilities: Json
    params: str  # The JSON of the call's name, arguments and `_meta`.


class Task(Struct, kw_only=True):
    version: int = FORMAT_VERSION
    id: str
    owner: str  # The digest of `Caller.owner`.
    client_id: str | None
    tool: str
    scopes: list[str]  # Those that the tool needs, and so does whoever asks about the task.
    read_only: bool
    idempotent: bool
    created_at: float
    updated_at: float
    expires_at: float

    state: State = "queued"
    due: float = 0  # When a queued task is sent again, or a running one's lease is over.
    resends: int = 0
    run: str | None = None  # The run that holds the lease.
    reprieves: int = 0  # How often others have found the lease over, and extended it a little.
    lost_runs: int = 0
    false_starts: int = 0  # Runs in which the app has failed before the handler could start.
    cancel_requested: bool = False
    progress: Json = {}  # The `progress`, `total` and `message` of the last report.

    rounds: int = 0
    question_state: str | None = None
    questions: dict[str, Json] = {}  # Those with no answer yet, by their keys on the wire.
    answers: dict[str, Json] = {}  # By the keys that the handler knows.

    result: Raw = Raw(b"null")
    error: Json | None = None

    @property
    def is_final(self) -> bool:
        return self.state in _FINAL

    @property
    def is_overdue(self) -> bool:
        return self.state in ("queued", "running") and self.due < time.time()

    # What a worker does

    def claim(self, run: str) -> bool:
        if self.state != "queued":
            return False
        self.run = run
        self.renew(run, {})
        return self._enter("running")

    def is_held_by(self, run: str) -> bool:
        return self.state == "running" and self.run == run

    def renew(self, run: str, progress: Json) -> bool:
        self.due, self.reprieves = time.time() + timers.task_lease, 0
        if progress != self.progress:
            self.progress, self.updated_at = progress, time.time()
        return self.run == run

    def ask(self, questions: dict[str, Json], question_state: str) -> bool:
        if self.cancel_requested:
            return self.stop()
        # A key may never come twice in a task, although a handler may use its own again.
        self.rounds += 1
        self.questions = {f"{self.rounds}.{key}": each for key, each in questions.items()}
        self.question_state, self.answers = question_state, {}
        return self._enter("asking")

    def complete(self, result: Raw) -> bool:
        self.result = result
        return self._enter("completed")

    def fail(self, error: McpError) -> bool:
        self.error = {"code": error.code, "message": jsonrpc.printable(error.message)}
        if error.data is not None:
            self.error["data"] = error.data
        return self._enter("failed")

    def stop(self) -> bool:
        return self._enter("cancelled")

    def put_back(self) -> bool:
        """The handler has not started, so it is safe to try again."""
        self.false_starts += 1
        return self.stop() if self.cancel_requested else self.queue()

    def lose(self) -> bool:
        """The run has ended, and nobody knows how far it got."""
        self.lost_runs += 1
        if self.idempotent and self.lost_runs < MAX_ATTEMPTS and not self.cancel_requested:
            return self.queue()
        return self.fail(McpError(INTERNAL_ERROR, _LOST))

    # What a client does

    def queue(self) -> bool:
        self.due, self.resends = time.time() + timers.task_lease, 0
        return self._enter("queued")

    def answer(self, responses: dict[str, Json]) -> bool:
        answered = self.questions.keys() & responses.keys()
        for key in answered:
            del self.questions[key]
            self.answers[key.partition(".")[2]] = responses[key]
        return bool(answered) and (self._enter("asking") if self.questions else self.queue())

    def cancel(self) -> bool:
        """A running task stays so until its handler has really stopped."""
        if self.is_final or self.cancel_requested:
            return False
        self.cancel_requested = True
        return self.state == "running" or self.stop()

    # What anyone does who finds it overdue

    def recover(self) -> bool:
        if not self.is_overdue:
            return False
        if self.state == "queued":
            self.resends += 1
            wait = timers.task_lease * 2 ** min(self.resends, 10)
            self.due = time.time() + min(wait, _MAX_RESEND_SECONDS)
            return True
        if self.reprieves == _REPRIEVES:
            return self.lose()
        # The worker may have been unable to write, as while a handler holds SQLite's lock. If
        # this write gets through then so can the worker's, so it has a little more time.
        self.due, self.reprieves = time.time() + timers.task_lease / 4, self.reprieves + 1
        return True

    def _enter(self, state: State) -> bool:
        self.state, self.updated_at = state, time.time()
        if state != "running":
            self.run, self.progress = None, {}
        if self.is_final:
            self.question_state, self.questions, self.answers = None, {}, {}
        return True

    # On the wire

    def summary(self) -> Json:
        found = {
            "taskId": self.id,
            "status": _STATUS.get(self.state, self.state),
            "createdAt": _timestamp(self.created_at),
            "lastUpdatedAt": _timestamp(self.updated_at),
            "ttlMs": round((self.expires_at - self.created_at) * 1000),
            "pollIntervalMs": POLL_MILLISECONDS,
        }
        return found | {"statusMessage": message} if (message := self.message()) else found

    def detailed(self) -> Json:
        details: dict[State, Json] = {
            "asking": {"inputRequests": self.questions},
            "completed": {"result": self.result},
            "failed": {"error": self.error},
        }
        return self.summary() | details.get(self.state, {})

    def message(self) -> str:
        if self.error is not None:
            return str(self.error["message"])
        if self.state == "queued":
            return "Waiting for a worker."
        numbers = (self.progress[name] for name in ("progress", "total") if name in self.progress)
        count, text = " of ".join(map(str, numbers)), self.progress.get("message")
        return f"{text} ({count})" if text else count


def _timestamp(seconds: float) -> str:
    moment = datetime.fromtimestamp(seconds, UTC)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")
