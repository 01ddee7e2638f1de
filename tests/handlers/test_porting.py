"""Code that was written for the official SDK or FastMCP works, or is told what to write."""

from typing import Any

import fastmcp
import pytest
from fastmcp.dependencies import Depends
from fastmcp.exceptions import ToolError
from fastmcp.prompts import Message, PromptResult
from fastmcp.resources import ResourceResult
from fastmcp.tools import ToolResult
from fastmcp.utilities.types import File
from mcp import types
from mcp.server import mcpserver
from mcp.server.mcpserver.prompts.base import AssistantMessage

from mcp_asgi import ConfigurationError, Context, Image, Server
from mcp_asgi.testing import Client
from tests.harness.calls import call, rpc, tools
from tests.harness.wire import text

NO = {"type": "text", "text": "No."}
PNG = {"type": "image", "data": "/w==", "mimeType": "image/png"}


@pytest.fixture
def mcp():
    return Server("test")


@pytest.mark.parametrize("is_declared", [True, False])
@pytest.mark.parametrize(
    ("value", "sent"),
    [
        (types.CallToolResult(content=[NO], is_error=True), {"content": [NO], "isError": True}),
        (ToolResult("No.", is_error=True), {"content": [NO], "isError": True}),
        (ToolResult("No.", {"a": 1}), {"content": [NO], "structuredContent": {"a": 1}}),
        (types.TextContent(**NO), {"content": [NO]}),
        (["No.", mcpserver.Image(data=b"\xff", format="png")], {"content": [NO, PNG]}),
    ],
)
def test_their_results(mcp, value, sent, is_declared):
    def get():
        return value

    kind = list[str | mcpserver.Image] if isinstance(value, list) else type(value)
    get.__annotations__["return"] = kind if is_declared else Any
    mcp.tool(get)
    result = call(mcp, "get")
    assert {key: result[key] for key in result.keys() - {"resultType", "_meta"}} == sent
    assert "outputSchema" not in tools(mcp)["get"]


def test_their_files_prompts_resources_and_errors(mcp):
    @mcp.tool
    def refuse():
        raise ToolError("No.")

    @mcp.resource(uri="a://")
    def document() -> ResourceResult:
        return ResourceResult("No.")

    mcp.tool("file")(lambda: File(data=b"\xff", format="pdf"))
    mcp.tool("ask")(lambda: types.InputRequiredResult(request_state="a"))
    mcp.prompt("sdk")(lambda: [AssistantMessage("No.")])
    mcp.prompt("fast")(lambda: PromptResult([Message("No.", "assistant")]))
    assert text(call(mcp, "refuse")) == "No." and call(mcp, "ask")["isError"]
    assert call(mcp, "file")["content"][0]["resource"]["blob"] == "/w=="
    assert rpc(mcp, "resources/read", uri="a://")["contents"][0]["text"] == "No."
    for name in ("sdk", "fast"):
        messages = rpc(mcp, "prompts/get", name=name)["messages"]
        assert messages == [{"role": "assistant", "content": NO}]


@pytest.mark.parametrize(
    "hints",
    [
        {"readOnlyHint": True, "title": "A"},
        {"read_only_hint": True, "title": "A"},
        types.ToolAnnotations(read_only_hint=True, title="A"),
    ],
)
def test_their_annotations_and_icons(mcp, hints):
    mcp.tool(lambda: 1, name="a", annotations=hints, icons=[types.Icon(src="data:,")])
    tool = tools(mcp)["a"]
    assert (tool["annotations"], tool["title"]) == ({"readOnlyHint": True}, "A")
    assert tool["icons"] == [{"src": "data:,"}]


def test_their_logging_and_progress(mcp):
    @mcp.tool
    async def work(ctx: Context) -> str:
        await ctx.report_progress(progress=1, total=2)
        for log in (ctx.debug, ctx.info, ctx.warning, ctx.error):
            await log("Working")
        return "Done."

    result = Client(mcp).call("work")
    assert [each["progress"] for each in result.progress] == [1]
    assert [each["level"] for each in result.logs] == ["debug", "info", "warning", "error"]


def sdk_context(ctx: mcpserver.Context): ...
def fast_context(ctx: fastmcp.Context | None = None): ...
def dependency(user: str = Depends(str)): ...


async def session(context: Context):
    await context.session.send_tool_list_changed()


async def awaits(ctx: Context):
    await ctx.elicit("Sure?")


def image():
    return Image(data=b"", format="png")


@pytest.mark.parametrize(
    ("mistake", "fix"),
    [
        (lambda mcp: mcp.tool(sdk_context), "Import it from mcp_asgi"),
        (lambda mcp: mcp.tool(fast_context), "Import it from mcp_asgi"),
        (lambda mcp: mcp.tool(dependency), "FastAPI's Depends"),
        (lambda mcp: mcp.tool(session), "notify_tools_changed"),
        (lambda mcp: mcp.tool(awaits), "raises Declined"),
        (lambda mcp: mcp.tool(image), "mime_type="),
        (lambda mcp: mcp.tool(image, auth=bool), "guards="),
        (lambda mcp: Server("a", lifespan=None), "start-up"),
        (lambda mcp: mcp.run(), "serve_stdio"),
    ],
)
def test_the_rest_names_our_equivalent(mcp, mistake, fix):
    with pytest.raises((ConfigurationError, TypeError, AttributeError), match=fix):
        mistake(mcp)
