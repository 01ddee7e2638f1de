"""The base class of the three kinds of upstream: a command, a URL and a server object."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any, Literal, NamedTuple

from mcp_asgi.handlers.items import as_tuple
from mcp_asgi.protocol.jsonrpc import Json

Era = Literal["auto", "legacy", "modern"]
Headers = Mapping[str, str]
Streams = AbstractAsyncContextManager[Any]  # It yields the SDK's read and write streams.

_HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_OUR_HEADERS = re.compile(
    r"mcp-(session-id|protocol-version|method|name|param-.*)|content-length|transfer-encoding"
)


class ClientProfile(NamedTuple):
    """The client that a session stands for."""

    headers: Headers
    capabilities: Json
    legacy: bool = False  # Whether it speaks a protocol from before 2026.
    multi_user: bool = False  # Whether users share it, so that no call may leave state behind.


# It opens a connection, and calls its second argument if it finds that to be dead.
Opener = Callable[[ClientProfile, Callable[[], None]], Streams]


class Target(ABC):
    log_name: str  # It holds no credentials.
    max_sessions = 1000
    forwarded: Sequence[str] = ()  # The names of the caller's headers that are passed on.
    remote = False  # Whether every worker reaches the same server.
    in_process = False
    is_command = False  # Whether each session is a process, which keeps state in any era.

    @abstractmethod
    def attempts(self, era: Era) -> Sequence[tuple[Opener, Era]]:
        """Return the transports and eras to try, in order."""

    async def authenticate(self, headers: Headers) -> None:  # noqa: B027
        """Raise unless the upstream's own guards let this request through."""

    async def needs_modern_era(self, tool: str) -> bool:
        """Whether a tool is known to work only in the modern era."""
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
