"""The server that the tests of stdio, custom transports and the command line talk to."""

import asyncio
import os
import subprocess
import sys
import time
from typing import Annotated

from mcp_asgi import Ask, Confirm, Context, Server, ToolError


def build(**options):
    mcp = Server("pipes", **options)
    stopped = []

    @mcp.tool
    def add(a: int, b: int) -> int:
        """Add two numbers."""
        return a + b

    @mcp.tool
    async def echo(text: str, times: int = 1) -> str:
        """Repeat [bold]text[/bold]."""
        return text * times

    @mcp.tool
    def count(to: int, ctx: Context) -> str:
        for done in range(1, to + 1):
            ctx.progress(done, to)
        ctx.log("counted", "warning")
        return "done"

    @mcp.tool
    async def nap(seconds: float) -> str:
        try:
            await asyncio.sleep(seconds)
        except asyncio.CancelledError:
            stopped.append("nap")
            raise
        return "rested"

    @mcp.tool
    def spin(ctx: Context) -> None:
        try:
            for done in range(3000):
                ctx.progress(done)
                time.sleep(0.01)
        finally:
            stopped.append("spin")

    @mcp.tool
    def stops() -> list[str]:
        return stopped

    @mcp.tool
    def delete(sure: Annotated[Confirm, Ask("Delete it?")]) -> str:
        stopped.append("delete")
        return "deleted" if sure.yes else "kept"

    @mcp.tool
    def noisy() -> str:
        print("from print")
        os.write(1, b"from the descriptor\n")
        code = "import sys; print('from a child', repr(sys.stdin.read()))"
        subprocess.run([sys.executable, "-S", "-c", code], check=True)
        return "quiet"

    @mcp.tool
    def fail() -> None:
        raise ToolError("No luck.\x1b[2J")

    @mcp.tool(guards=[lambda request: True])
    def guarded() -> str:
        return "secret"

    @mcp.tool
    def whoami(ctx: Context) -> str:
        return str(ctx.user)

    @mcp.tool
    def touch(uri: str) -> None:
        mcp.notify_resource_updated(uri)

    @mcp.resource("notes://{name}")
    def note(name: str) -> str:
        return f"note {name}"

    @mcp.prompt
    def greet(name: str) -> str:
        return f"Hello, {name}"

    return mcp


mcp = build()
