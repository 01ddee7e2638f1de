"""What a handler's run needs to know of its server."""

from dataclasses import dataclass

from mcp_asgi.backplane.hub import Hub


@dataclass(eq=False, kw_only=True)
class ServerSettings:
    name: str
    hub: Hub
    secret: str | bytes | None
    question_timeout: float
