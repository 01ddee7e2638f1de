"""The adapter that docs/adapters.md builds, on a real server."""

import re
import threading
from types import SimpleNamespace
from typing import Annotated

import pytest
from quart import abort, g

from mcp_asgi import Ask, Context, ToolError
from tests.harness.in_process import on_a_loop
from tests.harness.processes import ROOT, eventually
from tests.harness.wire import MODERN, RpcError, Wire, accept, text


@pytest.fixture(scope="module")
def page():
    names = {}
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/adapters.md").read_text(), re.DOTALL)
    exec("\n".join(blocks), names)
    page = SimpleNamespace(**names, statuses=[], proceed=threading.Event())

    @page.app.after_request
    def note_status(response):
        page.statuses.append(response.status_code)
        return response

    def nobody(view):
        async def guarded():
            abort(403, "Staff only.")

        return guarded

    page.mcp.tool(lambda: "secret", name="staff", guards=[nobody])
    page.mcp.tool(lambda: "mine", name="own", guards=[page.token_required])

    @page.mcp.tool
    def refund(sure: Annotated[bool, Ask("Refund?")]) -> str:
        return f"{g.user} {sure}"

    @page.mcp.tool
    def refuse():
        raise ToolError("Not today.")

    @page.mcp.tool
    def slow(ctx: Context) -> bool:
        ctx.progress(1)
        return page.proceed.wait(10)

    with on_a_loop(page.app) as worker:
        page.url = worker.url + "/mcp"
        yield page


@pytest.fixture(params=[MODERN, "2025-11-25", "sse"])
def client(request, page):
    with Wire(page.url, request.param, {"Authorization": "Bearer demo"}) as wire:
        yield wire.connect()


def test_handlers_have_the_apps_context(client):
    assert text(client.call("order", id=7)) == "ada's order at shop"
    assert text(client.call("refund", [accept(value=True)])) == "ada True"


def test_http_errors_are_tool_errors(client):
    result = client.call("order", id=8, _meta={"progressToken": 1})
    assert result["isError"] and text(result) == "No such order."


def test_the_apps_decorators_guard_tools(client):
    assert text(client.call("staff")) == "Staff only."
    assert text(client.call("own")) == "mine"
    assert "staff" not in [tool["name"] for tool in client.request("tools/list")["tools"]]


def test_a_stranger_gets_a_401(page):
    with Wire(page.url) as stranger, pytest.raises(RpcError) as refusal:
        stranger.call("order", id=7)
    assert refusal.value.status == 401


def test_a_failed_tool_is_a_failed_view(page, client):
    page.statuses.clear()
    assert text(client.call("refuse")) == "Not today."
    eventually(lambda: 500 in page.statuses)


def test_progress_arrives_while_the_handler_runs(page, client):
    page.proceed.clear()
    events = client.start("tools/call", name="slow", _meta={"progressToken": 1})
    assert events.next()["method"] == "notifications/progress"
    page.proceed.set()
    assert client.finish(events)["structuredContent"] == {"result": True}
