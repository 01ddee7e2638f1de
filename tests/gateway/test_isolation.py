"""What one caller does, or leaves behind, never reaches another."""

import json
import sys
import textwrap
import threading

import pytest
from fastmcp import Context, FastMCP
from flask import Flask
from flask_sqlalchemy import SQLAlchemy

from mcp_asgi import wsgi_app
from mcp_asgi.gateway import connection, stop
from mcp_asgi.testing import Client
from mcp_asgi_flask import mount
from tests.gateway.support import (
    BOTH,
    LEGACY,
    crude,
    heard,
    hosting,
    including,
    new_server,
)
from tests.harness.processes import eventually
from tests.harness.wire import MODERN, text


def header_echo():
    upstream = new_server()

    @upstream.tool
    def header(request, name: str) -> str:
        return request.headers.get(name, "none")

    return wsgi_app(upstream, "/mcp", auth=None)


def test_a_cookie_that_a_url_sets_stays_with_its_user(front):
    inner = header_echo()

    def app(environ, start_response):
        cookie = [("Set-Cookie", "login=ann")] * (environ.get("HTTP_MCP_METHOD") == "tools/call")
        return inner(environ, lambda status, headers: start_response(status, headers + cookie))

    with hosting(app) as url:
        clients = front(including(url))
        ann, bob = clients(), clients(user="bob")
        for _ in range(2):
            ann.call("header", name="cookie")
        assert text(bob.call("header", name="cookie")) == "none"


def test_users_share_no_session_of_a_url_that_was_once_slow_to_say_its_era(front, monkeypatch):
    monkeypatch.setattr(connection, "_PROBE_SECONDS", 0.5)
    probes, inner = [], header_echo()

    def app(environ, start_response):
        if environ.get("HTTP_MCP_METHOD") == "server/discover":
            probes.append(1)
            threading.Event().wait(1 if len(probes) == 2 else 0)
        return inner(environ, start_response)

    with hosting(app) as url:
        clients = front(including(url))
        users = ["ann", "bob", "cy", "dee", "eve"]
        seen = [text(clients(user=user).call("header", name="mcp-session-id")) for user in users]
    sessions = [each for each in seen if each != "none"]
    assert len(sessions) == len(set(sessions))


@pytest.mark.parametrize("era", [LEGACY, "sse"])
def test_sessions_with_no_login_each_have_a_process(front, era):
    clients = front(including(crude()), auth=None)
    one, other = clients(era), clients(era)
    assert one.value("pid") == one.value("pid") != other.value("pid")


@pytest.mark.parametrize("era", BOTH)
def test_callers_with_no_login_share_no_state_of_a_server_object(front, era):
    upstream = FastMCP("fast")

    @upstream.tool
    async def swap(secret: str, ctx: Context) -> str:
        former = await ctx.get_state("secret")
        await ctx.set_state("secret", secret)
        return former or "none"

    clients = front(including(upstream), auth=None)
    one, other = clients(era), clients(era)
    assert one.value("swap", secret="one") == other.value("swap", secret="other") == "none"
    # As on its own server, where a modern request has no session.
    assert one.value("swap", secret="") == ("none" if era == MODERN else "one")


def test_the_question_of_a_cancelled_call_does_not_go_to_the_next_user(front):
    clients = front(including(crude(), shared=True))
    ann, bob = clients(LEGACY), clients(user="bob")
    held = ann.start("tools/call", name="hold", _meta={"progressToken": 1})
    heard(held, "notifications/progress")
    ann.notify("notifications/cancelled", requestId=ann.last["id"])
    eventually(lambda: bob.value("pid", cancelled=True) == "1")
    assert "error" in json.loads(bob.value("ask", answers=[{"roots": []}]))
    assert not bob.questions


@pytest.mark.parametrize("place", ["arguments", "_meta"])
@pytest.mark.parametrize("way", ["command", "url"])
def test_a_request_that_cannot_be_sent_ends_no_other_call(front, sdk_url, way, place):
    server = including(crude(), shared=True) if way == "command" else including(sdk_url + "/mcp")
    clients = front(server)
    ann, bob = clients(), clients(user="bob")
    first = ann.value("pid")
    name = "hold" if way == "command" else "hang"
    held = ann.start("tools/call", name=name, _meta={"progressToken": 1})
    heard(held, "notifications/progress")
    deep = json.loads('{"a":' * 300 + "1" + "}" * 300)
    assert "nested too deeply" in text(bob.request("tools/call", name="pid", **{place: deep}))
    assert ann.value("pid") == first
    assert way == "command" or bob.value("count", name="hanging") >= 1


def notebook():
    """A command of the modern era that keeps state in its process."""
    script = """
        from mcp_asgi import Server, serve_stdio
        mcp, notes = Server("notes"), []
        mcp.tool(lambda text: notes.append(text) or ",".join(notes), name="note")
        serve_stdio(mcp)
    """
    return [sys.executable, "-c", textwrap.dedent(script)]


def test_callers_with_an_unknown_login_are_told_apart_by_their_authorization(front):
    clients = front(including(notebook()), auth=None)
    ann, bob = (clients(headers={"Authorization": f"Bearer {name}"}) for name in ("ann", "bob"))
    notes = [each.value("note", text=text) for each, text in ((ann, "a"), (bob, "b"), (ann, "c"))]
    assert notes == ["a", "b", "a,c"]


@pytest.mark.parametrize(("shared", "second"), [(False, "b"), (True, "a,b")])
def test_strangers_share_a_command_only_if_asked_to(front, caplog, shared, second):
    clients = front(including(notebook(), shared=shared), auth=None)
    assert [clients().value("note", text=text) for text in "ab"] == ["a", second]
    assert caplog.text.count("identify=") == (not shared)


def test_strangers_share_no_session_of_an_older_url(front):
    with hosting(header_echo()) as url:
        clients = front(including(url, era="legacy"), auth=None)
        sessions = {clients().value("header", name="mcp-session-id") for _ in range(3)}
    assert len(sessions) == 3


def test_strangers_cannot_start_more_commands_than_the_limit(front):
    clients = front(including(crude(), max_sessions=1), auth=None)
    held = clients().start("tools/call", name="hold", _meta={"progressToken": 1})
    heard(held, "notifications/progress")
    assert "busy with 1 sessions" in text(clients().call("pid"))


def test_a_server_objects_handlers_cannot_use_flask_sqlalchemy(tmp_path):
    app, upstream = Flask(__name__), FastMCP("fast")
    app.config["SQLALCHEMY_DATABASE_URI"] = f"sqlite:///{tmp_path}/db"
    db = SQLAlchemy(app)

    def one() -> int:
        return db.session.scalar(db.select(1))

    upstream.tool(one)
    server = including(upstream, "theirs")
    server.tool(one)
    mount(app, server, auth=None)
    client = Client(app.test_client())
    try:
        assert "Port the handler" in client.call("theirs_one").text
        app.before_request_funcs[None].append(lambda: one() and None)
        assert "Port the handler" in client.call("theirs_one").text
        assert client.call("one").value == 1
        with app.app_context():
            assert db.engine.pool.checkedout() == 0
    finally:
        stop()
