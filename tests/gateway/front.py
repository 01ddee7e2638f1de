"""A gateway to the URL in the environment."""

import os

from mcp_asgi import Server, asgi_app

mcp = Server("front")
mcp.include(os.environ["UPSTREAM"], wait=60)
app = asgi_app(mcp, "/mcp", auth=None)
