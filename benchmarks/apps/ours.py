"""mcp-asgi, with its default settings."""

import asyncio
from typing import Annotated

from benchmarks.apps import offer, shapes
from mcp_asgi import Ask, Context, Server, Upload


def build(setup, host=None):
    mcp = Server("bench", backplane=setup.get("redis_url"))
    if setup["upstream"]:
        mcp.include(setup["upstream_at"])
    elif setup["views"]:
        host.expose(mcp)
    elif setup["tools"]:
        guards = {role: [host.guard(role)] for role in ("staff", "admin") if setup["guarded"]}
        for name, function, role in offer.tools(setup["tools"]):
            mcp.tool(function, name=name, guards=guards.get(role, ()))
    elif setup["resources"]:
        for uri, name, function in offer.resources(setup["resources"]):
            mcp.resource(uri, name=name)(function)
    else:
        _basics(mcp)
    return mcp


def _basics(mcp):
    for function in (offer.add, offer.add_async, offer.echo, *map(shapes.tool, shapes.SHAPES)):
        mcp.tool(function)
    mcp.prompt(offer.greet)
    mcp.resource(offer.NEWS)(offer.news)

    @mcp.tool
    async def progress(steps: int, ctx: Context) -> int:
        for step in range(steps):
            ctx.progress(step + 1, steps)
            await asyncio.sleep(0)
        return steps

    @mcp.tool
    async def upload(file: Upload) -> int:
        return file.size

    @mcp.tool
    async def confirm(answer: Annotated[offer.Confirm, Ask("Go ahead?")]) -> bool:
        return answer.yes

    @mcp.tool
    async def announce() -> bool:
        mcp.notify_resource_updated(offer.NEWS)
        return True


def app(setup, host):
    return host.mount(build(setup, host))
