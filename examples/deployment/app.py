"""A notice board that any number of processes serve. They share nothing but Redis."""

import os
import secrets
import socket
from typing import Annotated

from redis.asyncio import BlockingConnectionPool, Redis

from mcp_asgi import Ask, Confirm, Server, ToolError, asgi_app

REDIS_URL, API_KEY = os.environ["REDIS_URL"], os.environ["API_KEY"]
if len(API_KEY) < 16:
    raise RuntimeError("API_KEY must have at least 16 characters.")

mcp = Server("board", backplane=REDIS_URL)
store = Redis.from_pool(BlockingConnectionPool.from_url(REDIS_URL, decode_responses=True))


@mcp.resource("board://notice")
async def notice() -> str:
    """The current notice. Subscribers hear of a change, whichever process made it."""
    return await store.get("board:notice") or ""


@mcp.tool
async def post_notice(text: str, confirm: Annotated[Confirm, Ask("Replace the notice?")]) -> str:
    """Replace the notice. One process may ask the user, and another get the answer."""
    if not confirm.yes:
        raise ToolError("The user said no.")
    await store.set("board:notice", text)
    mcp.notify_resource_updated("board://notice")
    return "Posted."


@mcp.tool(read_only=True)
async def served_by() -> str:
    """Name the process that answers."""
    return f"{socket.gethostname()}:{os.getpid()}"


async def api_key(request):
    sent = request.headers.get("authorization", "").encode()
    return "operator" if secrets.compare_digest(sent, f"Bearer {API_KEY}".encode()) else None


app = asgi_app(mcp, "/mcp", auth=api_key, rate_limit="600/minute")
