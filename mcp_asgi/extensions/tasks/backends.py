"""Where tasks run. A backend carries only a task's id, and the store says whether it may start."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypedDict, Unpack
from weakref import WeakValueDictionary

from mcp_asgi.extensions.tasks.run import Run
from mcp_asgi.extensions.tasks.worker import Worker
from mcp_asgi.http import shutdown
from mcp_asgi.http.act_as import ActAs
from mcp_asgi.http.opener import RequestOpener, UserLoader
from mcp_asgi.protocol.errors import ConfigurationError, Unavailable
from mcp_asgi.runtime.loggers import get_logger
from mcp_asgi.runtime.threads import on_worker_thread

logger = get_logger()

WORKERS: WeakValueDictionary[str, Worker] = WeakValueDictionary()  # By the server's name.
_CANDIDATES = 10  # Threads that look at the same moment all want the oldest task.


class TaskOptions(TypedDict, total=False):
    """What every backend takes.

    Attributes:
        keep: Seconds for which a task is kept after its last change. The default is a day.
        max_open: Tasks that one user may have unfinished. The default is 100.
        wait: Seconds that a call waits if its client lacks the extension. The default is 20.
        load_user: A function from a user's id to the user, if the host has none of its own.
        act_as: A function from the user to headers that the app's own auth accepts.
        opener: A function that returns the `RequestOpener`, in place of the mount's own.
    """

    keep: float
    max_open: int
    wait: float
    load_user: UserLoader
    act_as: ActAs
    opener: Callable[[], RequestOpener]


class TaskBackend(ABC):
    """Subclass it for another job queue."""

    reads_store = False  # Whether it finds queued tasks itself, so that no message can be lost.

    def __init__(self, **options: Unpack[TaskOptions]) -> None:
        name = type(self).__name__
        if unknown := options.keys() - TaskOptions.__optional_keys__:
            known = ", ".join(TaskOptions.__annotations__)
            raise ConfigurationError(f"{name} has no option {min(unknown)}=. It has: {known}.")
        self.options = options
        self.keep = options.get("keep", 86400)
        self.max_open = options.get("max_open", 100)
        self.wait = options.get("wait", 20)
        if min(self.keep, self.max_open) <= 0 or self.wait < 0:
            raise ConfigurationError(f"{name} needs keep= and max_open= above 0, and wait= from 0.")

    @abstractmethod
    def send(self, server: str, task_id: str) -> None:
        """Have a worker call `run_task` with these. It does no harm if several do."""


def run_task(server: str, task_id: str) -> None:
    """Run a queued task until it ends or asks a question. Leave any other task alone."""
    if (worker := WORKERS.get(server)) is None:
        raise ConfigurationError(
            f"This process has no server {server!r} with task tools. "
            "Have the worker import the module that mounts it."
        )
    if run := worker.claim(task_id):
        worker.execute(run)


class ThreadTasks(TaskBackend):
    """Run tasks on up to `threads` threads in each web process. This is the default."""

    reads_store = True

    def __init__(self, threads: int = 4, **options: Unpack[TaskOptions]) -> None:
        super().__init__(**options)
        if type(threads) is not int or threads < 0:
            raise ConfigurationError(f"ThreadTasks takes a number of threads, not {threads!r}.")
        self._free = threading.Semaphore(threads)

    def send(self, server: str, task_id: str) -> None:
        self._add_thread(WORKERS[server])

    def _add_thread(self, worker: Worker) -> None:
        if self._free.acquire(blocking=False):
            on_worker_thread(self._start_thread, worker)

    def _start_thread(self, worker: Worker) -> None:
        try:
            threading.Thread(None, self._drain, "mcp-asgi-task", [worker], daemon=True).start()
        except RuntimeError:  # The system has no thread to spare. The next sweep tries again.
            self._free.release()

    def _drain(self, worker: Worker) -> None:
        try:
            with suppress(Unavailable):
                while run := self._claim_oldest(worker):
                    worker.tasks.store.release()  # The run may be long, and has its own thread.
                    worker.execute(run)
        except Exception:
            logger.exception("A task's run was interrupted")
        finally:
            self._free.release()
            worker.tasks.store.disconnect()

    def _claim_oldest(self, worker: Worker) -> Run | None:
        # A process that is stopping leaves the queue to those that take its place.
        while not shutdown.has_begun() and (queued := worker.tasks.oldest("queued", _CANDIDATES)):
            for task in queued:
                if run := worker.claim(task.id):
                    if task is not queued[-1]:
                        self._add_thread(worker)
                    return run
        return None


class CeleryTasks(TaskBackend):
    """Run tasks on the workers of a Celery app, in its default queue or in `queue`."""

    def __init__(self, app: Any, queue: str | None = None, **options: Unpack[TaskOptions]) -> None:
        super().__init__(**options)
        if not hasattr(app, "send_task"):
            raise ConfigurationError(f"CeleryTasks takes your Celery app first, not {app!r}.")
        self._queue = queue
        self._task = app.task(name="mcp_asgi.run_task", ignore_result=True, shared=False)(run_task)

    def send(self, server: str, task_id: str) -> None:
        # We send the task again ourselves, so a request need not wait for Celery's retries.
        self._task.apply_async((server, task_id), queue=self._queue, retry=False)
