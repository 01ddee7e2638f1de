"""The types of what `Server.include` takes. They are here so that they need no extra."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from ssl import SSLContext
from typing import Any, Literal, Protocol, TypedDict


class ForeignServer(Protocol):
    """A server object of the official SDK, or of FastMCP."""

    @property
    def name(self) -> str: ...

    @property
    def instructions(self) -> str | None: ...


class CommandParameters(Protocol):
    """The official SDK's `StdioServerParameters`."""

    command: str
    args: list[str]


Includable = ForeignServer | CommandParameters | str | Path | Sequence[str | Path]


class UpstreamOptions(TypedDict, total=False):
    """What `include` takes for a server that is not ours. The gateway's page explains each."""

    era: Literal["auto", "legacy", "modern"]
    shared: bool
    tools: Sequence[str] | None
    exclude_tools: Sequence[str]
    timeout: float | None
    wait: float
    max_sessions: int | None
    idle_timeout: float

    # For a command.
    env: Mapping[str, str] | None
    cwd: str | Path | None

    # For a URL. A server object takes `forward_headers` too.
    headers: Mapping[str, str] | None
    forward_headers: Sequence[str]
    auth: Any  # An `httpx2.Auth`, which only the extra has.
    verify: SSLContext | None
    transport: Literal["http", "sse"] | None
