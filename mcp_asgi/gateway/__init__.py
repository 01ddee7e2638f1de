"""Offer other MCP servers as part of ours: server objects, stdio commands and URLs.

A call goes down this list, and its result comes back up:

    upstream    the catalog's source: `include`, and finding an item
    remote      an upstream's tool, prompt or resource, and its results in the caller's version
    visit       who is asking, and which link serves them
    pool        one process's links to an upstream: how many, and until when
    relay       one call in flight, which may outlast the request that began it
    link        one user's lasting tie to an upstream: reconnection, lists, subscriptions
    connection  one session of either era, on the official SDK's dispatcher
    target      the way there: a `command`, a `url`, or an `embedded` server object

`settings` holds what they all share. From `pool` down, all runs on the process's background loop.
"""

from importlib.util import find_spec

from mcp_asgi.protocol.errors import ConfigurationError

if find_spec("mcp") is None:
    raise ConfigurationError("Including another kind of server needs the extra mcp-asgi[gateway].")

from mcp_asgi.gateway.bridging import bridge
from mcp_asgi.gateway.pool import stop
from mcp_asgi.gateway.upstream import include
from mcp_asgi.gateway.visit import current_request, current_user

__all__ = ["bridge", "current_request", "current_user", "include", "stop"]
