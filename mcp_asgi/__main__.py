"""`python -m mcp_asgi` is the `mcp-asgi` command."""

from mcp_asgi.cli import main

main()
