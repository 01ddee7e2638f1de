"""A small site for trying limits. `SERVER_OPTIONS` and `MOUNT_OPTIONS` are JSON."""

import asyncio
import itertools
import json
import os
from pathlib import Path
from typing import Annotated

from mcp_asgi import Ask, Context, Server, asgi_app, wsgi_app

FOLDER = Path(os.environ["TMPDIR"])
mcp = Server("small", **json.loads(os.environ.get("SERVER_OPTIONS", "{}")))


@mcp.tool
async def wait(gate: str) -> str:
    while not (FOLDER / gate).exists():
        await asyncio.sleep(0.1)
    return gate


@mcp.tool
async def ask_and_wait(gate: str, sure: Annotated[bool, Ask("Sure?")]) -> str:
    return await wait(gate)


@mcp.tool(rerun=True)
async def ask(times: int, ctx: Context) -> int:
    return sum(ctx.elicit(f"Question {number}?", bool) for number in range(times))


@mcp.tool
async def report(times: int, ctx: Context) -> None:
    for number in range(times):
        ctx.progress(number + 1, times)


@mcp.tool
async def log(times: int, size: int, ctx: Context) -> str:
    for _ in range(times):
        ctx.log("x" * size)
    (FOLDER / "logged").touch()
    return "logged"


@mcp.tool
def notify(uri: str, times: int = 1) -> None:
    for _ in range(times):
        mcp.notify_resource_updated(uri)


@mcp.resource("notes://{name}")
async def note(name: str) -> str:
    return ""


@mcp.completion
async def numbers(value: str):
    return itertools.count() if value == "endless" else range(int(value))


options = json.loads(os.environ["MOUNT_OPTIONS"])
asgi = asgi_app(mcp, auth=None, **options)
wsgi = wsgi_app(mcp, auth=None, **options)
