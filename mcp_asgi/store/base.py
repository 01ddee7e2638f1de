"""`Store`: one table of records that expire, with atomic updates."""

import hashlib
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache

from msgspec import Struct, field

from mcp_asgi.protocol.errors import Unavailable
from mcp_asgi.protocol.hosts import hostname, is_loopback
from mcp_asgi.runtime.loggers import get_logger

logger = get_logger()

PURGE_ROWS = 1000  # The most that one purge deletes, so that it holds no lock for long.


class Record(Struct, frozen=True, kw_only=True):
    """One row. Once it has expired, no method of the store finds it.

    `key`, `owner` and `tag` have up to 100 characters of lower-case ASCII, as a hex digest has,
    because some databases ignore case when they compare.

    Attributes:
        kind: What it is, as in "grant". Keys are unique within a kind.
        data: JSON, whose form is up to the kind.
        owner: Whom it belongs to. Records can be found by it.
        tag: A second value to find records by, such as a status or a parent's key.
        revision: How often it has been updated.
    """

    kind: str
    key: str
    data: str
    owner: str = ""
    tag: str = ""
    created_at: float = field(default_factory=time.time)
    expires_at: float
    revision: int = 0


class Store(ABC):
    """Every method blocks, commits by itself, and raises `Unavailable` if the database fails.

    Where `owner` or `tag` is None, it matches every record.
    """

    is_local = False  # Whether `get` is so quick that an event loop may call it.

    @abstractmethod
    def get(self, kind: str, key: str) -> Record | None: ...

    @abstractmethod
    def add(self, *records: Record) -> bool:
        """Add all of them. If a key is taken, be it by an expired record, add none and say so."""

    def add_capped(self, limit: int, first: Record, *others: Record) -> bool:
        """Do as `add` does, unless the first record's owner has `limit` of its kind already.

        Except on SQLite, those who add at the same moment may pass the limit together.
        """
        return self.count(first.kind, owner=first.owner) < limit and self.add(first, *others)

    @abstractmethod
    def update(self, record: Record) -> Record | None:
        """Save a changed copy of a record, and return it with its new revision.

        Return None if another has updated or deleted it since it was read.
        """

    @abstractmethod
    def delete(self, kind: str, key: str) -> bool:
        """Return whether it was there. Of several who delete at once, one gets True."""

    @abstractmethod
    def delete_tagged(self, kind: str, tag: str) -> None: ...

    @abstractmethod
    def find(
        self,
        kind: str,
        *,
        owner: str | None = None,
        tag: str | None = None,
        limit: int,
        oldest_first: bool = False,
    ) -> Sequence[Record]:
        """Return records by their time of creation, with the newest first by default."""

    @abstractmethod
    def count(self, kind: str, *, owner: str | None = None, tag: str | None = None) -> int: ...

    @abstractmethod
    def purge(self) -> int:
        """Delete up to `PURGE_ROWS` records that have expired, and return their number."""

    def release(self) -> None:  # noqa: B027
        """Close this thread's connection if it is broken or too old, as a request's end does."""

    def disconnect(self) -> None:  # noqa: B027
        """Close this thread's connection. A background thread calls this before it ends."""


def digest(text: str) -> str:
    """Make a key, an owner or a tag of any text. A secret is stored only in this form."""
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()


@lru_cache(256)
def host_tag(host: str | None) -> str:
    """The tag by which each tenant's admin finds the records of its own host."""
    return digest("localhost" if not host or is_loopback(host) else hostname(host))


def row_id(kind: str, key: str) -> str:
    """The primary key. It is one column, since Django's admin cannot show a table with two."""
    return f"{kind}:{key}"


def as_row(record: Record) -> dict[str, object]:
    return {
        "id": row_id(record.kind, record.key),
        "kind": record.kind,
        "owner": record.owner,
        "tag": record.tag,
        "data": record.data,
        "created_at": record.created_at,
        "expires_at": record.expires_at,
        "revision": record.revision,
    }


READ_COLUMNS = ("id", "owner", "tag", "data", "created_at", "expires_at", "revision")
Row = tuple[str, str, str, str, float, float, int]


def from_row(row: Row) -> Record:
    id, owner, tag, data, created_at, expires_at, revision = row
    kind, _, key = id.partition(":")
    return Record(
        kind=kind,
        key=key,
        owner=owner,
        tag=tag,
        data=data,
        created_at=created_at,
        expires_at=expires_at,
        revision=revision,
    )


@contextmanager
def unavailable_on(*errors: type[Exception]) -> Iterator[None]:
    """Turn a database's errors into a 503, on which clients keep their tokens and try again."""
    try:
        yield
    except errors as error:
        raise report_outage("The store has failed", error) from error


def report_outage(summary: str, error: Exception) -> Unavailable:
    """Log a database's error, and return the one that the client gets."""
    # SQLAlchemy's own message would quote the statement's values.
    logger.error("%s: %s", summary, getattr(error, "orig", None) or error)
    return Unavailable("The server's database cannot be reached just now.")
