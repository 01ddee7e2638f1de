"""`include(..., listed=False)` of another server, through the gateway."""

import sys

import pytest
from mcp.server.mcpserver import MCPServer
from mcp_types import ToolAnnotations

from tests.gateway.conftest import _older_features_are_meant, front, sdk_url  # noqa: F401
from tests.gateway.support import BOTH, including, names, new_server
from tests.gateway.upstreams import sdk_server
from tests.harness.wire import accept, text
from tests.search.support import THREE, found

# ruff: noqa: F811


@pytest.mark.parametrize("era", BOTH)
def test_an_upstreams_tools_are_found_and_called(front, sdk_url, era):
    client = front(including(sdk_url + "/mcp", "up", listed=False, exclude_tools=["crash"]))(era)
    assert names(client) == THREE and names(client, "prompts")
    assert found(client, "greet")[0] == "up_greet" and found(client, "crash") == []
    assert client.value("call_tool", name="up_add", arguments='{"a": 1, "b": 2}') == 3
    assert text(client.call("call_tool", [accept(name="Ann")], name="up_greet")) == "Hello, Ann"
    client.call("call_tool", _meta={"progressToken": 1}, name="up_work")
    assert [each["params"].get("progress") for each in client.notifications[:3]] == [1, 2, 3]
    # The upstream wants this argument in a header too, which only the gateway can add.
    assert client.value("call_tool", name="up_where", arguments={"region": "eu"}) == "eu"
    assert "no tool" in text(client.call("call_tool", name="up_crash"))


def test_an_upstreams_hints_and_changes_count(front):
    upstream = MCPServer("hints")
    upstream.add_tool(lambda: "read", "peek", annotations=ToolAnnotations(read_only_hint=True))
    upstream.add_tool(lambda: "wrote", "poke")
    upstream.add_tool(lambda: "app", "redraw", meta={"ui": {"visibility": ["app"]}})
    client = front(including(upstream, listed=False))()
    assert found(client) == ["peek", "poke"]
    assert client.value("call_read_tool", name="peek") == "read"
    assert "may change data" in text(client.call("call_read_tool", name="poke"))
    assert "no tool" in text(client.call("call_tool", name="redraw"))
    upstream.remove_tool("peek")
    upstream.add_tool(lambda: "new", "prod")
    assert found(client, "prod") == ["prod"]


def test_the_inclusions_guards_hold(front):
    guards = [lambda request: request.headers["x-user"] == "staff"]
    connect = front(including(sdk_server(), listed=False, guards=guards))
    call = {"name": "add", "arguments": {"a": 1, "b": 2}}
    assert found(connect()) == [] and connect().call("call_tool", **call)["isError"]
    assert connect(user="staff").value("call_tool", **call) == 3


@pytest.mark.parametrize("upstream_first", [True, False])
@pytest.mark.parametrize("unlisted_by", ["inner", "outer"])
def test_an_upstream_of_an_included_server(front, upstream_first, unlisted_by):
    inner, outer = new_server(), new_server()
    steps = [
        lambda: inner.include(sdk_server(), "up", listed=unlisted_by != "inner"),
        lambda: outer.include(inner, "in", listed=unlisted_by != "outer"),
    ]
    for step in steps if upstream_first else reversed(steps):
        step()
    client = front(outer)()
    assert names(client) == THREE and found(client, "greet")[0] == "in_up_greet"


def test_our_own_tool_hides_an_upstreams_of_the_same_name(front):
    for listed in (True, False):
        server = including(sdk_server(), listed=listed)
        server.tool(lambda: "ours", name="add", listed=False)
        client = front(server)()
        assert "add" not in names(client) and found(client, "add").count("add") == 1
        assert client.value("call_tool", name="add") == "ours"


def test_an_upstream_that_is_down_is_named_and_the_rest_is_searched(front):
    server = including([sys.executable, "-c", ""], "down", listed=False)
    server.tool(lambda: 1, name="ours", listed=False)
    result = front(server)().value("search_tools")
    assert [tool["name"] for tool in result["tools"]] == ["ours"]
    assert "not searched" in result["note"] and "'down'" in result["note"]
