"""A local gateway: a tool of our own and other servers, as one entry in a client's settings.

mcp-asgi stdio examples.gateway.local:mcp
"""

from datetime import date
from pathlib import Path

from mcp_asgi import Server
from mcp_asgi.gateway import bridge

mcp = Server("desk")
mcp.include(bridge(config=Path(__file__).with_name("mcp.jsonc")))


@mcp.tool(read_only=True)
def today() -> str:
    """Today's date on this computer."""
    return date.today().isoformat()
