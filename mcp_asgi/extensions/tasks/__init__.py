"""Tasks: calls that outlast their request. Pass one of these backends as `Server(tasks=)`."""

from mcp_asgi.extensions.tasks.backends import (
    CeleryTasks,
    TaskBackend,
    TaskOptions,
    ThreadTasks,
    run_task,
)
from mcp_asgi.extensions.tasks.extension import Tasks

__all__ = ["CeleryTasks", "TaskBackend", "TaskOptions", "Tasks", "ThreadTasks", "run_task"]
