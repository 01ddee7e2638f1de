"""What one process does for a server's tasks: run them, hold their leases, and recover others'."""

import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from mcp_asgi.extensions.tasks.records import TaskStore
from mcp_asgi.extensions.tasks.run import Run, Step
from mcp_asgi.extensions.tasks.task import Task
from mcp_asgi.http.opener import RequestOpener
from mcp_asgi.protocol.errors import Unavailable
from mcp_asgi.runtime import timers
from mcp_asgi.runtime.threads import Daemon, at_fork
from mcp_asgi.server.state import ServerState

_TICK_SECONDS = 0.25  # How soon progress is saved, and a cancellation is noticed.
_SAVE_ATTEMPTS = 300  # A second apart.


class Worker:
    """Every method blocks."""

    def __init__(
        self, server: ServerState, tasks: TaskStore, opener: Callable[[], RequestOpener]
    ) -> None:
        self.tasks = tasks
        self._server = server
        self._opener = opener
        self._leases = Daemon("task-leases", self._keep_leases)
        self._reset()
        at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._runs: set[Run] = set()

    def claim(self, id: str) -> Run | None:
        """Of all who try for one queued task, in any process, only one gets a run."""
        # The input is read first, so that a store that fails now leaves the task queued.
        given, token = self.tasks.get_input(id), secrets.token_hex(8)
        task = self.tasks.change(id, partial(Task.claim, run=token))
        return Run(task, given, token) if task else None

    def execute(self, run: Run) -> None:
        self._runs.add(run)
        self._leases.wake()
        ending: Step = Task.lose
        try:
            ending = run.execute(self._server, self._opener)
        finally:
            run.cancel()  # A job queue's time limit interrupts this thread, and not the handler's.
            self._finish(run, ending)

    def _finish(self, run: Run, ending: Step) -> None:
        """The work is done and cannot be repeated, so its result outwaits a store that is down."""
        try:
            for _ in range(_SAVE_ATTEMPTS):
                with suppress(Unavailable):
                    self.tasks.change(
                        run.task.id, lambda task: task.is_held_by(run.token) and ending(task)
                    )
                    break
                self.tasks.store.release()
                time.sleep(1)
        finally:
            self._runs.discard(run)
        self._server.hub.try_flush()  # A job worker's process may exit without warning.

    def _keep_leases(self) -> float | None:
        if not self._runs:
            self.tasks.store.disconnect()
            return None
        try:
            for run in list(self._runs):
                self._keep_lease(run)
        except Unavailable:
            self.tasks.store.release()
        return _TICK_SECONDS

    def _keep_lease(self, run: Run) -> None:
        task, progress = self.tasks.get(run.task.id), run.progress
        if task is None or not task.is_held_by(run.token):
            run.cancel()  # Others have given it up for lost, and may be running it again.
            return
        if task.cancel_requested:
            run.cancel()
        is_due = time.monotonic() - run.renewed_at > timers.task_lease / 3
        if is_due or task.reprieves or progress != task.progress:
            self.tasks.change(task.id, partial(Task.renew, run=run.token, progress=progress))
            run.renewed_at = time.monotonic()
