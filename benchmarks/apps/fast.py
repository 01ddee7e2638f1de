"""FastMCP: JSON replies unless a case streams, and no logging, tracing or output validation."""

import asyncio
import logging
from contextlib import asynccontextmanager

import fastmcp
from fastmcp import Client, Context, FastMCP
from fastmcp.server.providers.proxy import FastMCPProxy
from fastmcp.tools import ToolResult

from benchmarks.apps import offer, shapes

logging.disable(logging.INFO)
fastmcp.settings.telemetry_mode = "off"


def build(setup):
    if upstream := setup.get("upstream_at"):
        return _proxy(Client(upstream))
    mcp = FastMCP("bench", dereference_schemas=False)
    for name, function, _ in offer.tools(setup["tools"]):
        mcp.tool(function, name=name)
    if not setup["tools"]:
        _basics(mcp)
    return mcp


def _proxy(client):
    """By default a proxy connects anew for each request, which is many times slower."""

    @asynccontextmanager
    async def connected(server):
        async with client:
            yield

    return FastMCPProxy(client_factory=lambda: client, lifespan=connected)


def _number(value):
    return ToolResult(str(value), {"result": value})


def _basics(mcp):
    encode = shapes.encoder("dataclasses")

    @mcp.tool
    def add(a: int, b: int):
        return _number(a + b)

    @mcp.tool
    async def add_async(a: int, b: int):
        return _number(a + b)

    @mcp.tool
    async def dataclasses(count: int, script: str):
        return ToolResult(*encode(count, script))

    @mcp.tool
    async def progress(steps: int, ctx: Context):
        for step in range(steps):
            await ctx.report_progress(step + 1, steps)
            await asyncio.sleep(0)
        return _number(steps)


def app(setup, host):
    mcp = FastMCP.from_fastapi(host.with_view()) if setup["views"] else build(setup)
    return mcp.http_app("/mcp", json_response=setup["mode"] == "json")


def stdio(setup):
    build(setup).run(show_banner=False)
