"""What the ways to reach an upstream have in common."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any, Literal, NamedTuple

from mcp_asgi.handlers.items import as_tuple
from mcp_asgi.protocol.jsonrpc import Json

Era = Literal["auto", "legacy", "modern"]
Headers = Mapping[str, str]

_HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_OUR_HEADERS = re.compile(
    r"mcp-(session-id|protocol-version|method|name|param-.*)|content-length|transfer-encoding"
)


class ClientProfile(NamedTuple):
    """The client that a session stands for."""

    headers: Headers
    capabilities: Json
    older: bool = False  # Whether it is from before 2026.
    many_users: bool = (
        False  # Whether it is many people, so that no call may leave state for the next.
    )


# Also takes a function to call if the session shows to be dead. Yields the SDK's pair of streams.
Opener = Callable[[ClientProfile, Callable[[], None]], AbstractAsyncContextManager[Any]]


class Target(ABC):
    place: str  # For the log. It holds no credentials.
    max_sessions = 1000
    forwarded: Sequence[str] = ()
    remote = False  # Whether every worker reaches the same server.
    in_process = False
    is_command = False  # Whether each session is a process, which keeps state in any era.

    @abstractmethod
    def ways(self, era: Era) -> Sequence[tuple[Opener, Era]]:
        """What to try, in order."""

    async def admit(self, headers: Headers) -> None:  # noqa: B027
        """Raise unless the upstream's own guards let this request through."""

    async def asks_in_rounds(self, tool: str) -> bool:
        """Whether a tool is known to work in the modern era alone."""
        return False

    async def close(self) -> None:  # noqa: B027
        """Release what outlasts the sessions."""


def header_name(name: str) -> str:
    if not isinstance(name, str) or not _HEADER_NAME.fullmatch(name):
        raise ValueError("a header's name is one word, as in 'Authorization'")
    if _OUR_HEADERS.fullmatch(name.lower()):
        raise ValueError(f"the header {name!r} belongs to the protocol")
    return name.lower()


def header_names(names: Sequence[str]) -> list[str]:
    return [header_name(name) for name in as_tuple(names)]
