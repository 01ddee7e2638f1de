"""Run tasks on the workers of `django.tasks`.

This file is not named `tasks.py`, because Celery would import that in every project.
"""

from typing import Unpack

from django.tasks import task

from mcp_asgi.extensions.tasks import TaskBackend, TaskOptions, run_task
from mcp_asgi_django.checks import mounts


class DjangoTasks(TaskBackend):
    """`backend` is an alias in the TASKS setting, and `queue` is one of that backend's queues."""

    def __init__(
        self, backend: str | None = None, queue: str | None = None, **options: Unpack[TaskOptions]
    ) -> None:
        super().__init__(**options)
        self._task = run.using(backend=backend, queue_name=queue)

    def send(self, server: str, task_id: str) -> None:
        self._task.enqueue(server, task_id)


@task
def run(server: str, task_id: str) -> None:
    mounts()  # A worker may not have loaded the URLs yet, which mount the server.
    run_task(server, task_id)
