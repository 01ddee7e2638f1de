"""What all the sessions to one upstream have in common."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import get_args

from mcp_asgi.gateway.target import Era, Target
from mcp_asgi.handlers.items import as_tuple
from mcp_asgi.protocol.errors import Unavailable


@dataclass(eq=False)
class UpstreamSettings:
    """Its keyword-only fields are options of `include`, as typed in `UpstreamOptions`."""

    target: Target
    title: str  # Names the upstream in messages to callers.
    on_change: Callable[[str, str | None], None]
    stateless: bool = False  # Whether it is known to be a modern URL, which users can share.
    _: KW_ONLY
    era: Era = "auto"
    shared: bool = False
    tools: Sequence[str] | None = None
    exclude_tools: Sequence[str] = ()
    timeout: float | None = None
    wait: float = 10
    max_sessions: int | None = None
    idle_timeout: float = 1800

    def __post_init__(self) -> None:
        if self.era not in get_args(Era):
            raise ValueError('era= is "auto", "legacy" or "modern"')
        numbers = (self.timeout, self.wait, self.max_sessions, self.idle_timeout)
        if not all(number is None or number > 0 for number in numbers):
            raise ValueError("timeout=, wait=, max_sessions= and idle_timeout= must exceed 0")
        if self.shared and self.target.in_process:
            raise ValueError("shared= is for a command or a URL. A server object runs once anyway")

    @property
    def session_limit(self) -> int:
        return self.max_sessions or self.target.max_sessions

    def busy(self) -> Unavailable:
        return Unavailable(
            f"{self.title} is busy with {self.session_limit} sessions. Try again shortly."
        )

    def excludes(self, tool: object) -> bool:
        unlisted = self.tools is not None and tool not in as_tuple(self.tools)
        return unlisted or tool in as_tuple(self.exclude_tools)
