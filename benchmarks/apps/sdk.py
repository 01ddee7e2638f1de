"""The official SDK: JSON replies unless a case streams, and no logging, tracing or
output validation.
"""

import asyncio
import binascii
from typing import Annotated

from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.auth.provider import AccessToken
from mcp.server.auth.settings import AuthSettings
from mcp.server.mcpserver import Context, Elicit, MCPServer, Resolve
from mcp.types import CallToolResult, TextContent
from pydantic import BaseModel

from benchmarks.apps import offer, shapes


class Tokens:
    known = AccessToken(token=offer.TOKEN, client_id="1", scopes=["staff"])

    async def verify_token(self, token):
        return self.known if token == offer.TOKEN else None


class Guarded(MCPServer):
    """The SDK has no guards for single tools, so this is what its users must write."""

    def __init__(self, *args, roles, **options):
        auth = AuthSettings(issuer_url="http://127.0.0.1", resource_server_url=None)
        super().__init__(*args, token_verifier=Tokens(), auth=auth, **options)
        self.roles = roles

    async def list_tools(self):
        scopes = get_access_token().scopes
        return [tool for tool in await super().list_tools() if self.roles[tool.name] in scopes]

    async def call_tool(self, name, *args, **options):
        if self.roles[name] not in get_access_token().scopes:
            raise PermissionError(name)
        return await super().call_tool(name, *args, **options)


def build(setup):
    tools = list(offer.tools(setup["tools"]))
    if setup["guarded"]:
        mcp = Guarded("bench", log_level="WARNING", roles={name: role for name, _, role in tools})
    else:
        mcp = MCPServer("bench", log_level="WARNING")
    # Its documented way to turn tracing off. Ours does nothing until there is a provider.
    mcp.middleware[:] = [
        each for each in mcp.middleware if type(each).__name__ != "OpenTelemetryMiddleware"
    ]
    for name, function, _ in tools:
        mcp.tool(name)(function)
    for uri, name, function in offer.resources(setup["resources"]):
        mcp.resource(uri, name=name)(function)
    if not tools and not setup["resources"]:
        _basics(mcp)
    return mcp


class File(BaseModel):
    name: str
    base64: str


def _result(text, data):
    return CallToolResult(content=[TextContent(type="text", text=text)], structured_content=data)


def _number(value):
    return _result(str(value), {"result": value})


def _rows(encode):
    async def rows(count: int, script: str):
        return _result(*encode(count, script))

    return rows


def _basics(mcp):
    """Tools that make their own results have no output schema, and so skip its validation."""
    mcp.tool(structured_output=False)(offer.echo)  # Or it would send the text twice.
    mcp.prompt()(offer.greet)
    mcp.resource(offer.NEWS)(offer.news)
    for shape in shapes.SHAPES:
        mcp.tool(shape)(_rows(shapes.encoder(shape)))

    @mcp.tool()
    def add(a: int, b: int):
        return _number(a + b)

    @mcp.tool()
    async def add_async(a: int, b: int):
        return _number(a + b)

    @mcp.tool()
    async def upload(file: File):
        return _number(len(binascii.a2b_base64(file.base64)))

    @mcp.tool()
    async def progress(steps: int, ctx: Context):
        for step in range(steps):
            await ctx.report_progress(step + 1, steps)
            await asyncio.sleep(0)
        return _number(steps)

    async def ask() -> Elicit[offer.Confirm]:
        return Elicit("Go ahead?", offer.Confirm)

    @mcp.tool()
    async def confirm(answer: Annotated[offer.Confirm, Resolve(ask)]) -> bool:
        return answer.yes


def app(setup, host):
    mcp = build(setup)
    if setup["mode"] == "sse":
        return mcp.sse_app(sse_path="/mcp/sse")
    return host.around(mcp.streamable_http_app(json_response=setup["mode"] == "json"))


def stdio(setup):
    build(setup).run()
