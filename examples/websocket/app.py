"""MCP over a WebSocket, one message per frame.

Run it with `MCP_TOKEN=secret uvicorn examples.websocket.app:app`, and connect to /mcp with the
header `Authorization: Bearer secret`. uvicorn needs the `websockets` package for this.
"""

import os
import secrets
from contextlib import suppress

from starlette.applications import Starlette
from starlette.routing import WebSocketRoute
from starlette.websockets import WebSocket, WebSocketDisconnect

from mcp_asgi import Context, Server, Transport, serve

TOKEN = os.environ["MCP_TOKEN"]
mcp = Server("countdown")


@mcp.tool
def countdown(start: int, ctx: Context) -> str:
    """Count down, reporting each step."""
    for step in range(start):
        ctx.progress(step + 1, start, str(start - step))
    return f"Lift-off, {ctx.user}"


class WebSocketTransport(Transport):
    network = "tcp"

    def __init__(self, socket: WebSocket) -> None:
        self.socket = socket

    async def start(self) -> None:
        await self.socket.accept("mcp" if "mcp" in self.socket.scope["subprotocols"] else None)

    async def receive(self) -> str | bytes:
        event = await self.socket.receive()
        if event["type"] == "websocket.disconnect":
            # Not None: nobody is left to read replies, so running calls should be cancelled.
            raise WebSocketDisconnect(event["code"])
        return event.get("text") or event.get("bytes") or b""

    async def send(self, message: bytes) -> None:
        await self.socket.send_text(message.decode())

    async def close(self, error: BaseException | None) -> None:
        if not isinstance(error, WebSocketDisconnect):
            await self.socket.close(1011 if error else 1000)


async def endpoint(socket: WebSocket) -> None:
    # A token and not a cookie: any web page may open a WebSocket with its visitor's cookies.
    given = socket.headers.get("authorization", "")
    if not secrets.compare_digest(given.encode(), f"Bearer {TOKEN}".encode()):
        await socket.close(1008)
        return
    with suppress(WebSocketDisconnect):
        await serve(mcp, WebSocketTransport(socket), user="operator", request=socket)


app = Starlette(routes=[WebSocketRoute("/mcp", endpoint)])
