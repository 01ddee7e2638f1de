"""The interface that a backplane implements.

Every method may block, may be called from any thread, and raises BackplaneError on failure.
Logs and records have separate names. A write to either is *news* about its name.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from mcp_asgi.protocol.errors import Unavailable

FORMAT = 1  # In every file name and key, so that releases with other formats never meet.
START = "0"  # The cursor before a log's first entry.
PAGE = 256

Record = Mapping[str, bytes]


class BackplaneError(Unavailable):
    """The cause is logged, not shown: it may name hosts and paths."""

    def __init__(self) -> None:
        super().__init__("The server's backplane is unavailable. Try again shortly.")


class Post(NamedTuple):
    log: str
    data: bytes
    ttl: float


class Backplane(ABC):
    # Seconds that other workers' `peek` may need to see a write. 0 also means that reads are
    # local, and may run on an event loop.
    lag = 0.0

    @abstractmethod
    def append(self, posts: Sequence[Post], number: int) -> None:
        """Add entries to logs, in order. Each stays for at least its ttl, space permitting.

        The process's one writer numbers its batches from 1. One that it tries again, after a
        failure, is still added only once.
        """

    @abstractmethod
    def read(self, log: str, after: str) -> list[tuple[str, bytes]]:
        """Return up to PAGE entries that follow a cursor, each with its own cursor."""

    @abstractmethod
    def end(self, log: str) -> str:
        """Return a cursor after which only entries yet to be appended will be read."""

    @abstractmethod
    def put(self, key: str, field: str, value: bytes, ttl: float, replace: bool = True) -> None:
        """Set a field of a record, and keep the record for at least `ttl` more seconds."""

    @abstractmethod
    def take(self, key: str, field: str) -> bytes | None:
        """Remove a field. Of several takers, exactly one gets its value."""

    @abstractmethod
    def get(self, key: str) -> Record:
        """Return a record, which is empty if it does not exist."""

    @abstractmethod
    def peek(self, key: str) -> Record | None:
        """Return a record without waiting on anything, or None if only `get` can tell."""

    @abstractmethod
    def news(self) -> set[str] | None:
        """Wait briefly for writes, and return their names. None means "possibly any".

        Only the process's one listener calls this.
        """

    def wants_listener(self) -> bool:
        """Whether `news` should be called although no stream is waiting for any."""
        return False

    def rest(self) -> None:  # noqa: B027
        """The listener is stopping: release what `news` holds."""
