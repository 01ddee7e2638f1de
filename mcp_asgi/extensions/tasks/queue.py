"""What a web process does with tasks: add them, hand them to the backend, and find lost ones."""

import asyncio
import secrets
import time
from collections.abc import Callable
from contextlib import suppress

from mcp_asgi.extensions.tasks.backends import WORKERS, TaskBackend
from mcp_asgi.extensions.tasks.records import TaskStore
from mcp_asgi.extensions.tasks.task import Task, TaskInput
from mcp_asgi.extensions.tasks.worker import Worker
from mcp_asgi.handlers.call import Call
from mcp_asgi.handlers.items import Item
from mcp_asgi.handlers.principal import Principal
from mcp_asgi.http.bare_opener import BareOpener
from mcp_asgi.http.opener import RequestOpener
from mcp_asgi.protocol import jsonrpc
from mcp_asgi.protocol.errors import ConfigurationError, ToolError, Unavailable
from mcp_asgi.runtime import timers
from mcp_asgi.runtime.loggers import get_logger
from mcp_asgi.runtime.threads import Daemon, at_fork
from mcp_asgi.runtime.waiting import blocking
from mcp_asgi.server.catalog import is_read_only
from mcp_asgi.server.state import ServerState
from mcp_asgi.store.base import digest

logger = get_logger()

_SWEEP_LIMIT = 1000


class TaskQueue:
    def __init__(self, server: ServerState, backend: TaskBackend) -> None:
        self.server = server
        self.backend = backend
        self.tasks = TaskStore(server, backend.keep)
        self._worker = WORKERS[server.name] = Worker(server, self.tasks, self._get_opener)
        self._sweeper = Daemon("task-sweeper", self._sweep)
        self._reset()
        at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self.is_started = False
        self._paused_until = 0.0
        self._opener: RequestOpener | None = None
        self._server_loop: asyncio.AbstractEventLoop | None = None

    def start(self) -> None:
        """This waits for a request, so that a command or a forking master takes no tasks."""
        self._server_loop = asyncio._get_running_loop()
        self.is_started = True
        self._sweeper.wake()

    def _get_opener(self) -> RequestOpener:
        if self._opener is None:
            opener, options = self._new_opener(), self.backend.options
            opener.load_user = options.get("load_user", opener.load_user)
            opener.act_as = options.get("act_as", opener.act_as)
            self._opener = opener
        self._opener.server_loop = self._server_loop
        return self._opener

    def _new_opener(self) -> RequestOpener:
        if make := self.backend.options.get("opener", self.server.new_opener):
            return make()
        if not self.server.bare_routers:
            raise ConfigurationError(
                f"No app in this process is known to mount the server {self.server.name!r}. "
                "Have the worker import the module that mounts it. If that is on a router, "
                "pass the tasks' backend opener=lambda: StarletteOpener(app)."
            )
        return BareOpener(self.server)

    # For requests

    async def submit(self, call: Call, item: Item) -> Task:
        """Store a call as a task. Once this returns, every worker can find it."""
        caller, now = call.caller, time.time()
        principal = Principal.of(caller)
        self._get_opener().check(principal)
        params = {"name": item.key, "arguments": call.params.arguments, "_meta": call.meta}
        given = TaskInput(
            principal=principal.to_json(),
            protocol=call.version,
            capabilities=call.capabilities,
            params=jsonrpc.encode(params).decode(errors="replace"),
        )
        task = Task(
            id=secrets.token_hex(16),
            owner=digest(caller.owner()),
            client_id=caller.client_id,
            tool=item.key,
            scopes=list(item.scopes),
            read_only=is_read_only(item),
            idempotent=bool(item.options.get("idempotent")),
            created_at=now,
            updated_at=now,
            expires_at=now + self.backend.keep,
            due=now + timers.task_lease,
            question_state=call.question_state.dump() if call.question_state else None,
        )
        await blocking(self._add, task, given)
        return task

    def _add(self, task: Task, given: TaskInput) -> None:
        if not self.tasks.add(task, given, limit := self.backend.max_open):
            raise ToolError(
                f"You have {limit} unfinished tasks, which is the limit. "
                "Wait for one to end, or cancel one."
            )
        self._send(task)

    async def find(self, call: Call, id: str) -> Task | None:
        """Return the caller's own task. To anyone else it does not exist."""
        caller, task = call.caller, await self.get(id)
        if task is None or task.owner != digest(caller.owner()):
            return None
        may_use_tool = caller.scopes.issuperset(task.scopes) and (
            task.read_only or not caller.is_read_only
        )
        return task if may_use_tool and task.client_id == caller.client_id else None

    async def get(self, id: str) -> Task | None:
        is_quick = self.tasks.store.is_local
        task = self.tasks.get(id) if is_quick else await blocking(self.tasks.get, id)
        if task is not None and self._needs_recovery(task):
            # The sweeper would do this too, but a serverless host runs no thread between requests.
            with suppress(Unavailable):
                return await self.change(id, Task.recover) or task
        return task

    async def change(self, id: str, step: Callable[[Task], bool]) -> Task | None:
        return await blocking(self._change, id, step)

    def _change(self, id: str, step: Callable[[Task], bool]) -> Task | None:
        task = self.tasks.change(id, step)
        if task is not None and task.state == "queued":
            self._send(task)
        return task

    def _send(self, task: Task) -> None:
        """A failure only delays the task, as the sweeper sends what stays queued again."""
        if time.monotonic() < self._paused_until:
            return
        try:
            self.backend.send(self.server.name, task.id)
        except Exception:
            # Each try at a broker that is down would hold a request's thread for seconds.
            self._paused_until = time.monotonic() + timers.task_lease / 2
            logger.exception("The task %s is stored, and will be sent to its queue again", task.id)

    # In the background

    def _needs_recovery(self, task: Task) -> bool:
        return task.is_overdue and not (task.state == "queued" and self.backend.reads_store)

    def _sweep(self) -> float | None:
        try:
            store = self.tasks.store
        except ConfigurationError as error:
            logger.error("Tasks cannot run. %s", error)
            return None
        with suppress(Unavailable):
            self._recover_all()
        store.release()
        self.server.store.writer.wake()  # It deletes the tasks that have expired.
        return timers.task_lease / 6

    def _recover_all(self) -> None:
        running = self.tasks.oldest("running", _SWEEP_LIMIT)
        queued = self.tasks.oldest("queued", 1 if self.backend.reads_store else _SWEEP_LIMIT)
        deadline = time.monotonic() + timers.task_lease / 4
        for task in filter(self._needs_recovery, running + queued):
            self._change(task.id, Task.recover)
            if time.monotonic() > deadline:  # A slow broker must not hide the next lost worker.
                break
        if queued and self.backend.reads_store:
            self._send(queued[0])
