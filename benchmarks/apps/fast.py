"""FastMCP: JSON replies unless a case streams, and no logging of requests."""

import asyncio
import logging

from fastmcp import Context, FastMCP
from fastmcp.server import create_proxy

from benchmarks.apps import offer

logging.disable(logging.INFO)


def build(setup):
    if upstream := setup.get("upstream_at"):
        return create_proxy(upstream)
    mcp = FastMCP("bench", dereference_schemas=False)
    for name, function, _ in offer.tools(setup["tools"]):
        mcp.tool(function, name=name)
    if not setup["tools"]:
        _basics(mcp)
    return mcp


def _basics(mcp):
    for function in (offer.add, offer.add_async, offer.rows):
        mcp.tool(function)

    @mcp.tool
    async def progress(steps: int, ctx: Context) -> int:
        for step in range(steps):
            await ctx.report_progress(step + 1, steps)
            await asyncio.sleep(0)
        return steps


def app(setup, host):
    mcp = FastMCP.from_fastapi(host.with_view()) if setup["views"] else build(setup)
    return mcp.http_app("/mcp", json_response=setup["mode"] == "json")


def stdio(setup):
    build(setup).run(show_banner=False)
