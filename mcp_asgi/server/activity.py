"""Read a server's audit trail."""

from mcp_asgi.server.audit import Activity, read_activity
from mcp_asgi.server.server import Server, state_of


def recent_activity(server: Server, *, limit: int = 100) -> list[Activity]:
    """Return the newest audit records in the server's store, for all users. This blocks."""
    return read_activity(state_of(server).store, None, limit)
