"""Offer other MCP servers as part of ours: server objects, stdio commands and URLs.

A call goes down these modules, and its result comes back up:

    upstream    `include`, and the source in which the catalog finds an upstream's items
    items       a tool, prompt or resource, whose results are adapted to the caller's version
    request     who is calling, and which session serves them
    pool        one process's sessions with an upstream: how many there are, and for how long
    relay       one call in flight, which may outlast the request that began it
    session     one user's session: it reconnects, and remembers lists and subscriptions
    connection  one connection of either era, on the official SDK's JSON-RPC dispatcher
    target      how to connect: to a `command`, a `url`, or an `embedded` server object

`settings` holds what they all share. From `pool` down, the code runs on the background loop.
"""

from importlib.util import find_spec

from mcp_asgi.protocol.errors import ConfigurationError

if find_spec("mcp") is None:
    raise ConfigurationError("Including another kind of server needs the extra mcp-asgi[gateway].")

from mcp_asgi.gateway.bridging import bridge
from mcp_asgi.gateway.pool import stop
from mcp_asgi.gateway.request import current_request, current_user
from mcp_asgi.gateway.upstream import include

__all__ = ["bridge", "current_request", "current_user", "include", "stop"]
