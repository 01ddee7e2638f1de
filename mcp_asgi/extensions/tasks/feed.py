"""`notifications/tasks`, for the tasks that a `subscriptions/listen` request names."""

from collections.abc import Sequence
from contextlib import suppress

from mcp_asgi.extensions.tasks.records import TaskStore, topic
from mcp_asgi.protocol.errors import Unavailable
from mcp_asgi.protocol.jsonrpc import Json
from mcp_asgi.runtime.waiting import blocking


class TaskFeed:
    """Sends each task as it is now, and then again whenever it has changed."""

    interval = 2.0  # A worker on another machine may share no backplane with us.

    def __init__(self, tasks: TaskStore, ids: list[str]) -> None:
        self.agreed: Json = {"taskIds": ids}
        self.topics: Sequence[str] = [topic(id) for id in ids]
        self._tasks = tasks
        self._sent: dict[str, float | None] = dict.fromkeys(ids)  # The `updated_at` of open tasks.

    async def read(self) -> list[tuple[str, Json]]:
        changed = await blocking(self._changed) if self._sent else []
        return [("notifications/tasks", task) for task in changed]

    def _changed(self) -> list[Json]:
        changed = []
        with suppress(Unavailable):  # The next read catches up.
            for id, sent in list(self._sent.items()):
                task = self._tasks.get(id)
                if task is not None and task.updated_at != sent:
                    self._sent[id] = task.updated_at
                    changed.append(task.detailed())
                if task is None or task.is_final:
                    del self._sent[id]
        self._tasks.store.release()
        return changed
