"""Servers written on the official SDK. `python -m tests.gateway.upstreams` serves one on stdio."""

import asyncio
import os
from collections import Counter
from contextlib import asynccontextmanager
from typing import Annotated

from mcp.server.mcpserver import Context, Elicit, MCPServer, Resolve
from mcp_types import (
    Completion,
    ElicitRequest,
    ElicitRequestFormParams,
    InputRequiredResult,
    ResourceLink,
    SamplingMessage,
    TextContent,
)
from pydantic import BaseModel, Field


def ask_in_rounds(ctx):
    if ctx.input_responses:
        return f"{ctx.request_state}, {ctx.input_responses['who'].content['name']}"
    params = ElicitRequestFormParams(message="Who?", requested_schema=Name.model_json_schema())
    requests = {"who": ElicitRequest(params=params)}
    return InputRequiredResult(input_requests=requests, request_state="Welcome")


class Name(BaseModel):
    name: str


def ask_name():
    return Elicit("Who are you?", Name)


def sdk_server(**options):
    counts = Counter()

    @asynccontextmanager
    async def lifespan(_):
        counts["lifespans"] += 1
        yield "state"

    server = MCPServer("sdk", instructions="Add things.", lifespan=lifespan, **options)
    server.counts = counts

    @server.tool()
    def add(a: int, b: int) -> int:
        return a + b

    @server.tool()
    def where(region: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Region"})]) -> str:
        return region

    @server.tool()
    def pid() -> int:
        return os.getpid()

    @server.tool()
    def count(name: str) -> int:
        return counts[name]

    @server.tool()
    def header(name: str, ctx: Context) -> str:
        return ctx.request_context.request.headers.get(name, "none")

    @server.tool()
    def variable(name: str) -> str:
        return os.environ.get(name, "none")

    @server.tool()
    def link() -> ResourceLink:
        return ResourceLink(type="resource_link", uri="notes://1", name="first")

    @server.tool()
    def crash(path: str) -> None:
        with open(path, "a") as file:
            file.write("ran\n")
        os._exit(1)

    @server.tool()
    async def work(ctx: Context) -> str:
        for step in (1, 2, 3):
            await ctx.report_progress(step, 3, f"step {step}")
        await ctx.warning("nearly")
        await ctx.debug("detail")
        return ctx.request_context.lifespan_context

    @server.tool()
    async def hang(ctx: Context) -> None:
        counts["hanging"] += 1
        await ctx.report_progress(1)
        try:
            await asyncio.sleep(60)
        finally:
            counts["hanging"] -= 1

    @server.tool()
    async def greet(who: Annotated[Name, Resolve(ask_name)]) -> str:
        """Asks in whichever way the era has."""
        counts["greetings"] += 1
        return f"Hello, {who.name}"

    @server.tool()
    def welcome(ctx: Context) -> str | InputRequiredResult:
        """Asks by ending a round, which only the modern era allows."""
        return ask_in_rounds(ctx)

    @server.tool()
    async def interview(ctx: Context) -> str:
        """Asks twice in mid-call, which only a session allows."""
        counts["interviews"] += 1
        counts["open interviews"] += 1
        try:
            first = await ctx.elicit("Who are you?", Name)
            if first.action != "accept":
                return first.action
            await ctx.report_progress(1, 2)
            message = SamplingMessage(role="user", content=TextContent(type="text", text="Hi"))
            reply = await ctx.session.create_message([message], max_tokens=5)
            return f"{first.data.name}: {reply.content.text}"
        finally:
            counts["open interviews"] -= 1

    @server.tool()
    async def grow(name: str, ctx: Context) -> None:
        server.add_tool(lambda: "new", name=name)
        await ctx.notify_tools_changed()
        await ctx.session.send_tool_list_changed()

    @server.tool()
    async def touch(uri: str, ctx: Context) -> None:
        await ctx.notify_resource_updated(uri)
        await ctx.session.send_resource_updated(uri)

    @server.resource("notes://index")
    def index() -> str:
        return "all notes"

    @server.resource("notes://{id}")
    def note(id: str) -> str:
        return f"note {id}"

    @server.prompt()
    def review(topic: str) -> str:
        return f"Review {topic}"

    @server.completion()
    async def complete(ref, argument, context):
        about = getattr(ref, "name", None) or ref.uri
        return Completion(values=[f"{about}:{argument.value}"])

    return server


def app():
    from starlette.applications import Starlette

    server = sdk_server()
    http = server.streamable_http_app()
    routes = [*http.routes, *server.sse_app(sse_path="/events").routes]
    return Starlette(routes=routes, lifespan=http.router.lifespan_context)


if __name__ == "__main__":
    sdk_server().run()
