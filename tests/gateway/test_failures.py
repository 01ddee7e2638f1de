"""Upstreams that are down, slow, sloppy or wrongly given."""

import asyncio
import os
import signal
import socket
import subprocess
import sys
import textwrap
from contextlib import asynccontextmanager

import anyio
import pytest
from mcp.server.mcpserver import Context, MCPServer

from mcp_asgi import ConfigurationError, ToolError, wsgi_app
from mcp_asgi.gateway import connection, pool, session, stop
from tests.gateway.support import (
    BOTH,
    LEGACY,
    SDK_COMMAND,
    alive,
    crude,
    heard,
    hosting,
    including,
    listen,
    names,
    new_server,
    serve_sdk,
    serving,
)
from tests.gateway.upstreams import sdk_server
from tests.harness.processes import ROOT, eventually
from tests.harness.wire import MODERN, RpcError, text


@pytest.fixture
def closed_url():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"http://me:hunter2@127.0.0.1:{reserved.getsockname()[1]}/mcp?key=hunter2"


def test_upstreams_that_are_down_leave_the_others_up(front, closed_url, tmp_path, caplog):
    server = including(closed_url, "closed")
    server.include([tmp_path / "absent", "hunter2"], "absent")
    server.include(crude("mute"), "mute", wait=0.3)
    server.include(crude(), "fine")
    client = front(server)()
    assert names(client) == ["fine_pid", "fine_hold", "fine_ask"]
    assert client.value("fine_pid")
    for name, why in [
        ("closed", "it cannot be reached"),
        ("absent", "its command or folder was not found"),
        ("mute", "it has not started yet"),
    ]:
        result = client.call(f"{name}_tool")
        assert result["isError"]
        assert text(result) == f"The upstream server {name!r} is unavailable: {why}."
    assert "it cannot be reached" in caplog.text and "hunter2" not in caplog.text


def test_a_lone_upstream_that_is_down_says_so(front, closed_url):
    with pytest.raises(RpcError, match="cannot be reached"):
        names(front(including(closed_url))())


def test_it_starts_lazily_backs_off_and_announces_its_return(front, tmp_path):
    starts, mended = tmp_path / "starts", tmp_path / "mended"
    script = 'echo >> starts; test -e mended && exec "$@"'
    server = including(["sh", "-c", script, "sh", *crude()], cwd=tmp_path, era="legacy")
    client = front(server)()
    assert "tools" in client.request("server/discover")["capabilities"]
    assert not starts.exists()
    events = listen(client)
    for _ in range(30):
        assert client.call("pid")["isError"]
    assert len(starts.read_text()) < 10
    mended.touch()
    heard(events, "notifications/tools/list_changed")
    assert client.value("pid")


def test_a_call_that_may_have_run_is_not_sent_again(front, tmp_path, monkeypatch):
    monkeypatch.setenv("APP_SECRET", "s")
    client = front(including(SDK_COMMAND, env={"GIVEN": "g"}, wait=60))()
    assert [client.value("variable", name=name) for name in ("GIVEN", "APP_SECRET")] == [
        "g",
        "none",
    ]
    first = client.value("pid")
    result = client.call("crash", path=str(tmp_path / "runs"))
    assert result["isError"] and "may or may not have run" in text(result)
    assert client.value("pid") != first
    assert (tmp_path / "runs").read_text() == "ran\n"


def test_urls_and_their_subscriptions_come_back_after_a_restart(front, tmp_path):
    with serve_sdk() as process:
        ways = [("/mcp", "modern"), ("/mcp", "legacy"), ("/events", "auto")]
        clients = [front(including(process.url + path, era=era))() for path, era in ways]
        streams = [listen(client, "notes://1") for client in clients]
        result = clients[0].call("crash", path=str(tmp_path / "runs"))
        assert "may or may not have run" in text(result)
        process.kill()
        process.start()
        for client, events in zip(clients, streams, strict=True):
            eventually(lambda client=client: not client.call("pid").get("isError"), 40)
            heard(events, "notifications/tools/list_changed")
            heard(events, "notifications/resources/updated")  # It may have changed meanwhile.
            client.value("touch", uri="notes://1")
            heard(events, "notifications/resources/updated")
    assert (tmp_path / "runs").read_text() == "ran\n"


@pytest.mark.parametrize("habit", ["plain", "exits", "ignores"])
def test_sloppy_older_servers(front, habit, monkeypatch):
    monkeypatch.setattr(connection, "_PROBE_SECONDS", 0.3)
    client = front(including(crude(habit)))()
    assert client.request("tools/list")["tools"] == [
        {"name": name, "inputSchema": {"type": "object"}} for name in ("pid", "hold", "ask")
    ]
    assert names(client, "prompts") == names(client, "resources") == []
    assert client.request("resources/read", uri="made://up")["contents"][0]["text"] == "unlisted"


@pytest.mark.parametrize("era", BOTH)
def test_a_resource_that_no_list_has_can_be_followed(front, era):
    client = front(including(crude()))(era)
    if era == MODERN:
        events = listen(client, "made://up")
    else:  # It is told of an update at once, so the stream comes first.
        events = client.get()
        client.request("resources/subscribe", uri="made://up")
    assert heard(events, "notifications/resources/updated")["params"]["uri"] == "made://up"


def test_a_subscription_that_failed_is_made_again(front):
    attempts = []
    upstream = new_server()
    upstream.resource("notes://1", name="note")(lambda: "note")

    @upstream.middleware
    def busy_at_first(ctx):
        if ctx.method == "resources/subscribe" and (attempts.append(1) or len(attempts) == 1):
            raise ToolError("Busy.")
        yield

    with serving(upstream) as direct:
        client = front(including(direct().url))(LEGACY)
        for _ in range(3):
            client.request("resources/subscribe", uri="notes://1")
    assert len(attempts) == 2


def test_a_redirect_does_not_tell_callers_an_address(front):
    def app(environ, start_response):
        start_response("302 Found", [("Location", "http://127.0.0.1:1/hunter2")])
        return []

    with hosting(app) as url:
        result = front(including(url))().call("any")
    assert text(result) == "The upstream server is unavailable: it answered HTTP 302."


def test_a_lifespan_that_fails_later_is_logged_and_run_again(front, caplog):
    lives = []

    async def work(life):
        await life.wait()
        raise OSError("The pool broke.")

    @asynccontextmanager
    async def lifespan(_):
        lives.append(asyncio.Event())
        async with anyio.create_task_group() as group:
            group.start_soon(work, lives[-1])
            yield len(lives)
            group.cancel_scope.cancel()

    upstream = MCPServer("own", lifespan=lifespan)

    @upstream.tool()
    async def life(ctx: Context, end: bool = False) -> int:
        if end:
            lives[-1].set()
        return ctx.request_context.lifespan_context

    client = front(including(upstream))()
    client.call("life", end=True)
    eventually(lambda: text(client.call("life")) == "2")
    assert "The pool broke." in caplog.text


def test_our_own_items_come_first(front):
    server = including(sdk_server())
    server.tool(lambda: "ours", name="add")
    client = front(server)()
    assert (names(client).count("add"), client.value("add")) == (1, "ours")


def test_a_timeout_cancels_the_upstreams_call(front):
    upstream = sdk_server()
    client = front(including(upstream, timeout=0.5))()
    assert text(client.call("hang")) == "Timed out after 0.5 seconds."
    eventually(lambda: upstream.counts["hanging"] == 0)


def test_sessions_are_bounded(front):
    clients = front(including(crude(), max_sessions=1))
    first = clients().value("pid")
    bob = clients(user="bob")
    assert bob.value("pid") != first
    eventually(lambda: not alive(first))
    heard(
        bob.start("tools/call", name="hold", _meta={"progressToken": 1}), "notifications/progress"
    )
    with pytest.raises(RpcError, match="busy with 1 sessions"):
        clients().call("pid")


def test_a_session_with_subscriptions_gives_way_last_and_with_a_warning(front, caplog):
    clients = front(including(crude(), max_sessions=2))
    ann, bob = clients(), clients(user="bob")
    listen(ann, "made://up")
    first = ann.value("pid")
    bob.value("pid")
    listen(clients(user="cy"), "made://up")
    assert ann.value("pid") == first and "lost its subscriptions" not in caplog.text
    bob.value("pid")
    assert "lost its subscriptions" in caplog.text


def test_calls_that_wait_for_an_answer_are_bounded(front, monkeypatch):
    monkeypatch.setattr(pool, "MAX_OPEN_CALLS", 1)
    client = front(including(sdk_server()))()
    assert client.finish(client.start("tools/call", name="interview"))["inputRequests"]
    with pytest.raises(RpcError, match="has 1 calls open"):
        client.call("pid")


def test_a_list_that_is_cut_off_is_logged(front, monkeypatch, caplog):
    monkeypatch.setattr(session, "MAX_PAGES", 1)
    assert names(front(including(crude()))()) == ["pid"]
    assert "is cut off at 1 pages" in caplog.text


def test_a_url_that_goes_back_to_an_older_era_is_still_served(front):
    upstream = new_server()
    upstream.tool(lambda: "in", name="enter")
    inner, rolled_back = wsgi_app(upstream, "/mcp", auth=None), []

    def app(environ, start_response):
        if rolled_back and environ.get("HTTP_MCP_PROTOCOL_VERSION") == MODERN:
            start_response("400 Bad Request", [])
            return []
        return inner(environ, start_response)

    with hosting(app) as url:
        clients = front(including(url))
        assert clients().value("enter") == "in"
        rolled_back.append(True)
        eventually(lambda: text(clients(user="bob").call("enter")) == "in")


def test_idle_sessions_end_but_for_the_last(front):
    clients = front(including(crude(), idle_timeout=0.2))
    first, last = clients().value("pid"), clients(user="bob").value("pid")
    eventually(lambda: not alive(first))
    assert clients(user="bob").value("pid") == last


def test_upstreams_stop_with_us_and_a_fork_gets_its_own():
    script = """
        import os, sys
        from contextlib import asynccontextmanager
        from mcp.server.mcpserver import MCPServer
        from mcp_asgi import wsgi_app
        from werkzeug.test import Client
        from tests.harness.wire import Wire
        from tests.gateway.support import crude, including

        @asynccontextmanager
        async def lifespan(_):
            yield
            print("ended", flush=True)

        server = including(crude("lingers"), shared=True)
        server.include(MCPServer("own", lifespan=lifespan), "own")

        client, wire = Client(wsgi_app(server, "/mcp", auth=None)), Wire("")

        def use():
            for method in ("tools/list", "tools/call"):
                message = wire.message(method, name="pid")
                reply = client.post("/mcp", json=message, headers=wire.headers(message)).json
            print(reply["result"]["content"][0]["text"], flush=True)

        use()
        if child := os.fork():
            os.waitpid(child, 0)
        use()
    """
    command = [sys.executable, "-W", "ignore", "-c", textwrap.dedent(script)]
    output = subprocess.check_output(command, cwd=ROOT, text=True, timeout=90).split()
    left = [pid for pid in output if pid.isdigit() and alive(pid)]
    for pid in set(left):
        os.kill(int(pid), signal.SIGKILL)
    parents, childs = output[:2]
    assert output == [parents, childs, "ended", parents, "ended"]
    assert parents != childs and not left


@pytest.mark.parametrize(
    ("upstream", "options", "message"),
    [
        (3, {}, "not a int"),
        ("", {}, "not empty"),
        ("localhost:8000/mcp", {}, "starts with http"),
        ("ws://127.0.0.1/mcp", {}, "starts with http"),
        ("run 'it", {}, "No closing quotation"),
        ("run", {"headers": {}}, "headers= is not among its options: cwd, env"),
        ("run", {"env": {"N": 1}}, "takes strings"),
        ("run", {"era": "new"}, "era= is"),
        ("run", {"wait": 0}, "must exceed 0"),
        ("run", {"prefix": "my tools"}, "a prefix has only"),
        ("http://127.0.0.1", {"headers": {"X": "a\r\nY: hunter2"}}, "one line"),
        ("http://127.0.0.1", {"headers": {"X: hunter2": ""}}, "one word"),
        ("http://127.0.0.1", {"forward_headers": ["Mcp-Session-Id"]}, "belongs to the protocol"),
        ("http://127.0.0.1", {"headers": {"X": ""}, "forward_headers": "x"}, "is both"),
    ],
)
def test_mistakes_are_named_at_once(upstream, options, message):
    with pytest.raises(ConfigurationError, match=message) as error:
        new_server().include(upstream, **options)
    assert "hunter2" not in str(error.value)


def test_a_new_worker_takes_over_a_sessions_subscriptions(front):
    upstream = new_server()
    upstream.resource("notes://a", name="a")(lambda: "A note")
    with hosting(wsgi_app(upstream, auth=None)) as url:
        client = front(including(url))(LEGACY)
        client.request("resources/subscribe", uri="notes://a")
        stop()  # As when the worker that subscribed upstream ends.
        events = client.get()
        upstream.notify_resource_updated("notes://a")
        assert heard(events, "notifications/resources/updated")["params"]["uri"] == "notes://a"


def test_a_tool_that_exits_does_not_end_the_gateway(front):
    leaving = MCPServer("leaving")

    @leaving.tool()
    async def leave() -> str:
        sys.exit(3)

    server = including(leaving, timeout=2)
    server.include(crude())
    client = front(server)()
    assert client.call("leave")["isError"]
    assert client.value("pid").isdecimal()
