"""After a question, an upstream's call reaches its client through the call log."""

import base64
import json
import threading

import anyio
import pytest
from mcp.server.mcpserver import Context

from mcp_asgi.host import state_of
from mcp_asgi.runtime import timers
from tests.gateway.support import including
from tests.gateway.test_questions import one_round
from tests.gateway.upstreams import Name, sdk_server
from tests.harness.wire import accept, text


@pytest.fixture
def short_timers(monkeypatch):
    monkeypatch.setattr(timers, "patience", 1)
    monkeypatch.setattr(timers, "sign_of_life", 0.1)


def test_a_quiet_call_is_not_taken_for_lost(front, short_timers):
    upstream = sdk_server()

    @upstream.tool()
    async def ponder(ctx: Context) -> str:
        answer = await ctx.elicit("Who?", Name)
        await anyio.sleep(1.5)
        return answer.data.name

    assert front(including(upstream))().value("ponder", answers=[accept(name="Ann")]) == "Ann"


def test_progress_from_long_before_the_answer_does_not_make_the_call_overdue(front, short_timers):
    upstream, waited = sdk_server(), threading.Event()

    @upstream.tool()
    async def chatter(ctx: Context) -> str:
        async def report():
            await anyio.sleep(0.1)
            await ctx.report_progress(1)
            await anyio.sleep(1.2)
            waited.set()

        async with anyio.create_task_group() as group:
            group.start_soon(report)
            return (await ctx.elicit("Who?", Name)).data.name

    client = front(including(upstream))()
    asked = client.finish(client.start("tools/call", name="chatter", _meta={"progressToken": 1}))
    assert waited.wait(10)
    assert text(one_round(client, "chatter", asked, accept(name="Ann"))) == "Ann"


def test_the_events_that_release_0_1_stored_are_read(front):
    upstream = sdk_server()
    holder, other = including(upstream), including(upstream)
    for server in (holder, other):  # They share a key but no backplane, so the holder is silent.
        state_of(server).name, state_of(server).secret = "twin", "s"
    one, two = (front(server)(headers={"Host": "127.0.0.1"}) for server in (holder, other))
    asked = one_round(one, "interview")
    kept = json.loads(base64.urlsafe_b64decode(asked["requestState"].split(".")[1] + "=="))["kept"]
    for stored in [
        b'["alive",null]',
        b'["progress",{"progress":1}]',
        b'["result",{"content":[{"type":"text","text":"From 0.1"}]}]',
    ]:
        state_of(other).hub.post(f"relay/{kept['ticket']}/{kept['leg']}", stored, 60)
    assert text(one_round(two, "interview", asked, accept(name="Ann"))) == "From 0.1"
