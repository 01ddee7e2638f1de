"""A call through `call_tool` is a direct call in all but its name."""

import asyncio
import json
import logging
import random
from typing import Annotated

import pytest

from mcp_asgi import (
    Ask,
    ConfigurationError,
    Confirm,
    Context,
    Extension,
    Server,
    ToolError,
    mcp_header,
    recent_activity,
)
from mcp_asgi.host import state_of
from mcp_asgi.testing import Client
from tests.gateway.support import serving
from tests.harness.calls import call, rpc
from tests.harness.wire import accept
from tests.oauth.test_guard import challenged_scopes, guard, token
from tests.search.support import THREE, found, server_with
from tests.server.test_observing import otel  # noqa: F401


@pytest.fixture
def mcp(tmp_path):
    mcp = Server("calling", store=f"sqlite:///{tmp_path}/store")

    @mcp.tool(listed=False, read_only=True)
    def add(a: int = 0, b: int = 0) -> int:
        return a + b

    @mcp.tool(listed=False)
    def wipe(what: str, sure: Annotated[Confirm, Ask("Sure?")]) -> str:
        return what

    @mcp.tool
    def shown() -> str:
        return "shown"

    return mcp


@pytest.fixture
def client(mcp):
    return Client(mcp)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"a": 1, "b": 2}, 3),
        ('{"a": 1, "b": 2}', 3),
        ('\n {"a": "4"} ', 4),
        ({"a": 10**30}, 10**30),
        *((nothing, 0) for nothing in (None, "", " ", "{}", "null", [], {})),
    ],
)
def test_arguments_as_models_send_them(client, arguments, expected):
    assert client.call("call_read_tool", name="add", arguments=arguments).value == expected


def test_all_the_arguments_may_be_one_string_or_left_out(mcp, client):
    whole = json.dumps({"name": "add", "arguments": json.dumps({"a": 5})})
    result = rpc(mcp, "tools/call", name="call_tool", arguments=whole)
    assert result["structuredContent"] == {"result": 5}
    assert client.call("call_tool", name="add").value == 0


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({}, "name: Give the name of a tool"),
        ({"name": 5}, "name: Give the name of a tool"),
        ({"name": "add", "a": 1}, "a: Unknown argument. The tool's own arguments go inside"),
        ({"name": "add", "arguments": "{a: 1}"}, "arguments: Input should be a JSON object"),
        ({"name": "add", "arguments": [1]}, "arguments: Input should be a JSON object"),
        ({"name": "add", "arguments": {"a": "x"}}, "a: Input should be a valid integer"),
        ({"name": "nope"}, "There is no tool 'nope'. Find its name with search_tools."),
        ({"name": ""}, "There is no tool ''"),
        ({"name": "shown"}, "Call it directly."),
        ({"name": "call_tool", "arguments": {"name": "wipe"}}, "Call it directly."),
    ],
)
@pytest.mark.parametrize("caller", THREE[1:])
def test_a_mistake_is_explained_to_the_model(client, caller, given, message):
    result = client.call(caller, given)
    assert result.is_error and message in result.text


def test_any_arguments_get_a_result_and_no_crash(mcp, caplog):
    pick = random.Random(15).choice
    scraps = [None, 1, "", "add", "wipe", '"', "{", "[" * 5000, '"\\ud800"', [], [{}], {"a": 1}]
    for _ in range(200):
        given = {pick(["name", "arguments", "x"]): pick(scraps) for _ in range(3)}
        arguments = pick([given, json.dumps(given), pick(scraps)])
        result = rpc(mcp, "tools/call", name="call_read_tool", arguments=arguments)
        assert result.get("isError") or result["structuredContent"]["result"] in (0, 1)
    assert not caplog.records


def test_call_read_tool_runs_only_what_reads(client):
    given = {"name": "wipe", "arguments": {"what": "all"}}
    refused = client.call("call_read_tool", given)
    assert (refused.text, refused.questions) == (
        "'wipe' may change data. Run it with call_tool.",
        [],
    )
    assert client.call("call_tool", given, answers=[{"yes": True}]).value == "all"


def test_an_answer_holds_only_for_the_arguments_that_it_was_asked_for(mcp):
    def wipe(what, **more):
        arguments = {"name": "wipe", "arguments": {"what": what}}
        return rpc(mcp, "tools/call", name="call_tool", arguments=arguments, **more)

    asked = wipe("one")
    answers = dict.fromkeys(asked["inputRequests"], accept(yes=True))
    again = {"requestState": asked["requestState"], "inputResponses": answers}
    assert "not issued" in wipe("all", **again)["message"]
    assert wipe("one", **again)["content"][0]["text"] == "one"


def test_an_unlisted_tool_can_be_called_by_its_name(client):
    assert client.call("add", a=2).value == 2


def test_middleware_and_interceptors_see_the_tool_itself_once(mcp, client):
    seen = []

    def note(ctx):
        seen.append((ctx.name, ctx.arguments, ctx.params["name"], ctx.params["arguments"]))

    @mcp.middleware
    def watch(ctx):
        note(ctx)
        yield

    class Answering(Extension):
        def interceptor(self):
            return lambda ctx: note(ctx) or {"content": [{"type": "text", "text": "later"}]}

    Answering().install(mcp)
    assert client.call("call_tool", name="add", arguments='{"a": 1}').text == "later"
    assert seen == [("add", {"a": 1}) * 2] * 2


def test_middleware_sees_the_tool_in_the_request_that_registers_it():
    mcp = Server("late")
    state_of(mcp).defer(lambda: mcp.tool(lambda: "ran", name="late", listed=False))

    @mcp.middleware
    def refuse(ctx):
        raise ToolError(f"Not {ctx.name}.")
        yield

    assert call(mcp, "call_tool", name="late")["content"][0]["text"] == "Not late."


def test_the_tools_own_timeout_holds(mcp, client):
    @mcp.tool(listed=False, timeout=0.05)
    async def hang(ctx: Context) -> None:
        await asyncio.sleep(60)

    assert client.call("call_tool", name="hang").text == "Timed out after 0.05 seconds."


def test_the_log_and_the_audit_trail_name_the_tool(mcp, caplog):
    caplog.set_level(logging.INFO, "mcp_asgi.calls")
    with serving(mcp, audit=True) as connect:
        for name in ("add", "wipe"):
            connect().call("call_read_tool", name=name)
    expected = [("add", "ok"), ("wipe", "refused")]
    logged = [record for record in caplog.records if record.name == "mcp_asgi.calls"]
    assert [(record.mcp_name, record.mcp_outcome) for record in logged] == expected
    assert sorted((each.name, each.outcome) for each in recent_activity(mcp)) == expected


def test_metrics_name_the_tool_unless_the_name_is_made_up(client, otel):  # noqa: F811
    for name in ("add", "dreamt-of"):
        client.call("call_tool", name=name)
    points = otel.points("mcp.server.operation.duration")
    assert {point.attributes["gen_ai.tool.name"] for point in points} == {"add", "_OTHER"}


def test_one_challenge_names_the_mounts_scopes_and_the_tools():
    mcp = server_with({"writer": ""}, scopes=["write"])
    with serving(mcp, guard(token(), scopes=["read"])) as connect:
        wire = connect(headers={"Authorization": "Bearer x"})
        message = wire.message("tools/call", name="call_tool", arguments={"name": "writer"})
        assert challenged_scopes(wire.post(message).response) == ["read", "write"]


# Registering


@pytest.mark.parametrize("count", [1, 1000])
def test_the_list_is_small_for_any_number_of_tools(count):
    listing = rpc(server_with({f"tool_{n}": "Text." for n in range(count)}), "tools/list")
    assert [tool["name"] for tool in listing["tools"]] == THREE
    assert [tool["annotations"]["readOnlyHint"] for tool in listing["tools"]] == [True, True, False]
    assert len(json.dumps(listing)) < 3000


def test_an_included_server_shares_the_three_tools_of_the_outer_one(mcp):
    outer = Server("outer")
    outer.include(mcp, "in")
    mcp.tool(lambda: "later", name="later", listed=False)
    client = Client(outer)
    assert list(client.tools()) == [*THREE, "in_shown"]
    assert found(client) == ["in_add", "in_wipe", "in_later"]
    mcp.remove_tool("later")
    assert found(client, "later") == []


def test_an_inclusion_unlists_only_tools_and_only_in_the_outer_server():
    inner, outer, passed = Server("inner"), Server("outer"), []
    inner.tool(lambda: "ran", name="first")
    inner.prompt(lambda: "Hello", name="greeting")
    outer.include(inner, "in", listed=False)
    inner.tool(lambda: "ran", name="second")

    @inner.middleware
    def watch(ctx):
        passed.append(ctx.name)
        yield

    client = Client(outer)
    assert (list(client.tools()), list(client.prompts())) == (THREE, ["in_greeting"])
    assert client.call("call_tool", name="in_second").value == "ran"
    assert passed == ["in_second"]
    assert list(Client(inner).tools()) == ["first", "second"]


def test_a_taken_name_is_refused_before_anything_is_added():
    mcp = Server("taken")
    mcp.tool(lambda: 1, name="call_tool")
    with pytest.raises(ConfigurationError, match="needs the name 'call_tool'"):
        mcp.tool(lambda: 1, name="other", listed=False)
    assert list(Client(mcp).tools()) == ["call_tool"]


def test_what_needs_the_list_is_refused(mcp):
    def where(region: Annotated[str, mcp_header("Region")]) -> str:
        return region

    with pytest.raises(ConfigurationError, match=r"mcp_header.*cannot be listed=False"):
        mcp.tool(where, listed=False)
    with pytest.raises(ConfigurationError, match="part of an MCP App"):
        mcp.tool(lambda: 1, name="app", meta={"ui": {"resourceUri": "ui://a"}}, listed=False)
