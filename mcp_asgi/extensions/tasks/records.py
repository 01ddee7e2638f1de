"""One server's tasks in the store. Every method blocks."""

import re
import time
from collections.abc import Callable
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from mcp_asgi.extensions.tasks.task import FORMAT_VERSION, State, Task, TaskInput
from mcp_asgi.protocol.errors import Unavailable
from mcp_asgi.server.state import ServerState
from mcp_asgi.store.base import Record, Store, digest

TASK, INPUT = "task", "task_input"
_ID = re.compile(r"[0-9a-f]{32}")
_NEWS_SECONDS = 60


class _Versioned(msgspec.Struct):
    version: int


def topic(id: str) -> str:
    """The backplane's log in which a task's changes are announced. The entries say no more."""
    return f"task/{id}"


class TaskStore:
    def __init__(self, server: ServerState, keep: float) -> None:
        self.keep = keep
        self._server = server
        self._tag_suffix = "-" + digest(server.name)[:32]  # Servers may share a store.

    @property
    def store(self) -> Store:
        return self._server.store.open()

    def add(self, task: Task, given: TaskInput, max_open: int) -> bool:
        """Return False if its owner has too many open tasks."""
        input_record = Record(
            kind=INPUT, key=task.id, data=_encode(given), expires_at=task.expires_at
        )
        return self.store.add_capped(max_open, self._as_record(task, 0), input_record)

    def get(self, id: str) -> Task | None:
        record = self._record(id)
        return _decode(record, Task) if record else None

    def get_input(self, id: str) -> TaskInput | None:
        record = self.store.get(INPUT, id) if _ID.fullmatch(id) else None
        return _decode(record, TaskInput) if record else None

    def oldest(self, state: State, limit: int) -> list[Task]:
        found = []
        tag = state + self._tag_suffix
        for record in self.store.find(TASK, tag=tag, limit=limit, oldest_first=True):
            with suppress(Unavailable):  # A newer release's workers will see to that one.
                found.append(_decode(record, Task))
        return found

    def change(self, id: str, step: Callable[[Task], bool]) -> Task | None:
        """Take a step atomically. Return the changed task, or None if the step did not apply."""
        while record := self._record(id):
            task = _decode(record, Task)
            updated_at = task.updated_at
            if not step(task):
                return None
            is_news = task.updated_at != updated_at
            if is_news or task.state == "running":
                task.expires_at = time.time() + self.keep
            if self.store.update(self._as_record(task, record.revision)):
                self._changed(task, is_news)
                return task
        return None

    def _changed(self, task: Task, is_news: bool) -> None:
        if is_news:
            self._server.hub.post(topic(task.id), b"1", _NEWS_SECONDS, expendable=True)
        if task.is_final:
            with suppress(Unavailable):  # It expires anyway.
                self.store.delete(INPUT, task.id)

    def _record(self, id: str) -> Record | None:
        record = self.store.get(TASK, id) if _ID.fullmatch(id) else None
        return record if record and record.tag.endswith(self._tag_suffix) else None

    def _as_record(self, task: Task, revision: int) -> Record:
        record = Record(
            kind=TASK,
            key=task.id,
            data=_encode(task),
            tag=task.state + self._tag_suffix,
            created_at=task.created_at,
            expires_at=task.expires_at,
            revision=revision,
        )
        # Only an open task is filed under its owner, so counting those reads no finished ones.
        return record if task.is_final else replace(record, owner=task.owner)


def _encode(value: Task | TaskInput) -> str:
    return msgspec.json.encode(value).decode()


def _decode[T: (Task, TaskInput)](record: Record, kind: type[T]) -> T:
    if msgspec.json.decode(record.data, type=_Versioned).version != FORMAT_VERSION:
        raise Unavailable("A newer release of the server has stored this task. Try again shortly.")
    return msgspec.json.decode(record.data, type=kind)
