"""Standing streams and shutdown, on each kind of web server."""

import json
import os
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from asgiref.wsgi import WsgiToAsgi

from mcp_asgi import Server, wsgi_app
from tests.harness.in_process import on_a_loop
from tests.harness.matrix import extra, mainly
from tests.harness.processes import eventually, serve
from tests.harness.sites import PROGRESS, SHORT_TIMERS, Site, tag
from tests.harness.wire import ERAS, MODERN, RpcError, Wire, accept, text

OLD = "2025-11-25"
LISTEN = {"notifications": {"toolsListChanged": True}}


def hold_stream(wire):
    """Return a standing stream, or the status that refused it."""
    try:
        if wire.era == MODERN:
            return wire.start("subscriptions/listen", **LISTEN)
        events = wire.connect().stream or wire.get()
    except RpcError as error:
        return error.status
    return events if events.response.is_success else events.response.status_code


@pytest.mark.parametrize(
    ("host", "server"),
    [
        ("starlette", "uvicorn"),
        ("django-fast", "uvicorn"),
        extra("asgi", "granian"),
        extra("django-fast", "granian"),
        extra("asgi", "gunicorn-asgi"),
        ("asgi", "hypercorn"),
        extra("fastapi", "hypercorn"),
        extra("flask", "gthread"),
        ("django-wsgi", "gevent"),
    ],
)
def test_at_sigterm_streams_end_and_calls_finish(host, server):
    with Site(host, server) as site:
        standing = [hold_stream(site.wire(era)) for era in ERAS]
        gate, wires = tag(), [site.wire(era) for era in ERAS]
        call = {"name": "gated_async", "arguments": {"gate": gate}, "_meta": PROGRESS}
        running = [wire.begin("tools/call", **call) for wire in wires]
        assert all(events.next()["params"]["progress"] == 1 for events in running)
        site.workers[0].terminate()
        ends = [events.rest(timeout=2) for events in standing]
        assert ends[0][-1]["result"]["resultType"] == "complete"
        site.open_gate(gate)
        assert [text(w.finish(e)) for w, e in zip(wires, running, strict=True)] == [gate] * 3
        site.clients.close()
        site.workers[0].popen.wait(15)


@pytest.mark.parametrize(
    ("host", "server", "allowed"),
    [
        ("flask", "sync", 0),
        ("django-wsgi", "gthread-4", 2),
        ("flask", "waitress", 2),
        ("wsgi", "granian-wsgi", 2),
        ("wsgi", "uwsgi-2", 1),
        extra("flask", "uwsgi-1", 0),
        extra("django-wsgi", "uwsgi", 2),
        extra("flask", "gevent", 50),
    ],
)
def test_streams_never_starve_a_wsgi_site(host, server, allowed):
    with Site(host, server) as site, ThreadPoolExecutor(50) as pool:
        wires = [site.wire(ERAS[number % 3]) for number in range(50)]
        outcomes = list(pool.map(hold_stream, wires))
        refused = {(w.era, o) for w, o in zip(wires, outcomes, strict=True) if isinstance(o, int)}
        assert sum(not isinstance(each, int) for each in outcomes) == allowed
        assert refused <= {(MODERN, 503), (OLD, 405), ("sse", 503)}
        assert (allowed == 50) != ("gunicorn --threads" in site.log)
        assert [httpx.get(site.url + "/page").text for _ in range(5)] == ["page"] * 5
        # With no thread to wait on, a 2025 client polls for its question and its result.
        for era in (MODERN, OLD):
            assert site.wire(era).value("refund", tag="x", answers=[accept(yes=True)])["sure"]
        site.clients.close()
        if allowed:
            wire = site.wire()
            eventually(lambda: not isinstance(hold_stream(wire), int))


def test_a_client_that_cannot_poll_is_told_so_on_a_sync_worker():
    with Site("wsgi", "sync") as site:
        result = site.wire("2025-06-18").call("refund", tag="x")
        assert "cannot keep a stream open" in text(result)


def test_gevent_with_an_app_that_was_imported_before_its_patches():
    app, env = "tests.conformance.serve:app", {"CONFORMANCE_HOST": "django-wsgi"}
    with serve("gevent", app, "--preload", env=env) as server, Wire(server.url + "/mcp") as wire:
        events = wire.start("tools/call", name="test_tool_with_progress", _meta=PROGRESS)
        assert wire.http.get(server.url + "/another").status_code == 404
        assert text(wire.finish(events)) == "Done."


@pytest.mark.parametrize("host", [extra("flask"), "django-wsgi"])
def test_gevent(host):
    with Site(host, "gevent") as site:
        for era in ERAS:
            wire, gate = site.wire(era, "bob", headers={"X-Tag": "mine"}), tag()
            assert wire.value("same_thread", _meta=PROGRESS)["tag"] == "mine"
            assert wire.value("globals_async", _meta=PROGRESS)[1] == "bob"
            assert wire.value("refund", tag="x", answers=[accept(yes=True)])["user"] == "bob"
            assert wire.value("write", text=tag(), _meta=PROGRESS) == 1
            for tool in ("gated", "gated_async"):
                call = {"name": tool, "arguments": {"gate": gate + tool}, "_meta": PROGRESS}
                events = wire.begin("tools/call", **call)
                assert events.next()["params"]["progress"] == 1
                # The running loop must not trip Django's guard against the ORM in async code.
                assert site.wire(era).value("count", text="none") == 0
                site.open_gate(gate + tool)
                assert text(wire.finish(events)) == gate + tool
        wires = [site.wire(ERAS[number % 3]) for number in range(9)]
        with ThreadPoolExecutor(9) as pool:
            assert all(pool.map(use_async_handlers, wires))
        assert "Traceback" not in site.log


def test_an_async_handler_can_use_a_thread_under_gevent():
    script = """
        from gevent import monkey
        monkey.patch_all()
        import asyncio, time
        from mcp_asgi import Server
        from mcp_asgi.testing import Client

        async def wait() -> str:
            return await asyncio.to_thread(lambda: time.sleep(0.05) or "Done.")

        mcp = Server("gevent")
        mcp.tool(wait)
        print(Client(mcp).call("wait").value)
    """
    command = [sys.executable, "-c", textwrap.dedent(script)]
    assert subprocess.run(command, capture_output=True, timeout=60).stdout == b"Done.\n"


def use_async_handlers(wire):
    """Each of these crosses between gevent's thread and the loop's."""
    for _ in range(20):
        wire.value("whoami_async", wait=0.001)
        wire.value("touch_async", uri="orders://1")
        failed = wire.call("fail", how="expected", _meta=PROGRESS)
    return failed["isError"]


@pytest.mark.parametrize("server", ["waitress", "granian-wsgi", "sync"])
def test_events_arrive_as_they_are_sent_on_other_wsgi_servers(server):
    with Site("flask", server) as site:
        for era in (MODERN, OLD) if server == "sync" else ERAS:
            wire, gate = site.wire(era), tag()
            events = wire.begin(
                "tools/call", name="gated", arguments={"gate": gate}, _meta=PROGRESS
            )
            assert events.next()["params"]["progress"] == 1
            site.open_gate(gate)
            assert text(wire.finish(events)) == gate
        abandoned, wire = tag(), site.wire()
        arguments = {"count": 3000, "pause": 0.01, "tag": abandoned}
        events = wire.start("tools/call", name="chatter", arguments=arguments, _meta=PROGRESS)
        events.next()
        events.close()
        site.wait_until(abandoned, "ended")


@pytest.mark.parametrize(("multithread", "allowed"), [(False, 0), (True, 1)])
def test_an_unknown_server_keeps_its_last_thread(multithread, allowed):
    script = f"""
        from werkzeug.test import Client
        from mcp_asgi import Server, wsgi_app
        client = Client(wsgi_app(Server("unknown"), auth=None))
        streams = [client.get("/mcp/sse", multithread={multithread}) for _ in range(3)]
        print(sum(each.status_code == 200 for each in streams))
    """
    command = [sys.executable, "-c", textwrap.dedent(script)]
    assert int(subprocess.check_output(command, timeout=60)) == allowed


def test_asgirefs_adapter_has_one_thread_and_so_no_streams():
    with on_a_loop(WsgiToAsgi(wsgi_app(Server("adapted"), auth=None))) as worker:
        for era, status in zip(ERAS[1:], (405, 503), strict=True):
            with Wire(worker.url + "/mcp", era, {"Connection": "close"}) as wire:
                assert hold_stream(wire) == status


@pytest.mark.parametrize(
    ("host", "server"),
    [
        ("flask", "uwsgi"),
        ("django-fast", "daphne"),
        extra("django-wsgi", "uwsgi"),
        extra("fastapi", "daphne"),
        extra("django-fast", "hypercorn"),
        ("fastapi", "hypercorn"),
    ],
)
def test_calls_progress_questions_and_changes(host, server):
    with Site(host, server) as site:
        for era in (MODERN, OLD, "2025-06-18", "sse"):
            wire, gate = site.wire(era, "bob"), tag()
            call = {"name": "gated", "arguments": {"gate": gate}, "_meta": PROGRESS}
            events = wire.begin("tools/call", **call)
            assert events.next()["params"]["progress"] == 1
            site.open_gate(gate)
            assert text(wire.finish(events)) == gate
            assert wire.value("refund", tag="x", answers=[accept(yes=True)])["user"] == "bob"
        wire, wanted = site.wire(), {"resourceSubscriptions": ["orders://1"]}
        changes = wire.start("subscriptions/listen", notifications=wanted)
        changes.next()
        wire.value("touch_async", uri="orders://1")
        assert changes.next()["params"]["uri"] == "orders://1"
        message = wire.message("tools/call", name="add", arguments={"a": 1})
        chunks = iter([b" " * 100_000, json.dumps(message).encode()])
        chunked = wire.http.post(wire.url, content=chunks, headers=wire.headers(message))
        assert chunked.json()["result"]["structuredContent"] == {"result": 2}
        assert "Traceback" not in site.log


def test_granian_with_one_thread_has_no_streams_and_other_views_keep_their_context():
    with Site("django-wsgi", "granian-wsgi", "--blocking-threads", "1") as site:
        assert hold_stream(site.wire()) == 503
        site.wire().http.get(site.url + "/page", headers={"X-Language": "fr"})
        events = {"Accept": "text/event-stream"}
        assert site.wire().http.post(site.url + "/lazy", headers=events).text == "Ja"


def test_preload_and_a_read_only_project(tmp_path):
    (tmp_path / "early.py").write_text(
        "from tests.apps.common import mcp\n"
        "from tests.apps.bare_site import tagged_wsgi\n"
        "from werkzeug.test import Client\n"
        "# Start every thread and connection before the fork.\n"
        "mcp.notify_tools_changed()\n"
        "call = {'name': 'add', 'arguments': {'a': 1}}\n"
        "body = {'jsonrpc': '2.0', 'id': 1, 'method': 'tools/call', 'params': call}\n"
        "assert Client(tagged_wsgi).post('/open', json=body).json['result']\n"
    )
    tmp_path.chmod(0o555)
    options = ["--preload", "--workers", "2", "--config", tmp_path / "early.py"]
    with Site("wsgi", "gthread", *options, PYTHONPATH=".", PYTHONDONTWRITEBYTECODE="1") as site:
        for era in ERAS * 3:
            wire = site.wire(era)
            assert wire.value("survey", answers=[accept(name="Ada"), accept(value=True)])
        assert "Timed out" in text(site.wire().call("hurried", gate=tag()))
        assert os.listdir(tmp_path) == ["early.py"]


@pytest.mark.parametrize("host", ["wsgi", "flask", "django-wsgi"])
def test_script_name(host):
    with Site(host, SCRIPT_NAME="/app") as site:
        wire = site.wire("sse", path="/app/open")
        assert wire.value("add", a=1) == 2
        assert wire.messages_url.startswith(site.url + "/app/open/messages?")


@pytest.mark.parametrize(
    "host",
    mainly(
        ["asgi", "starlette", "fastapi", "django-asgi", "django-fast"],
        "asgi",
        "fastapi",
        "django-fast",
    ),
)
def test_root_path(host):
    with Site(host, None, "--root-path", "/app") as site:
        wire = site.wire("sse", path="/nested/mcp")
        wire.open_sse()
        assert wire.messages_url.startswith(site.url + "/app/nested/mcp/messages?")
        wire.messages_url = wire.messages_url.replace("/app", "")  # As the proxy would.
        wire.server = {}
        assert wire.value("add", a=1) == 2


def test_a_quiet_stream_gets_heartbeats():
    with Site("starlette", **SHORT_TIMERS) as on_loop, Site("wsgi") as on_thread:
        quiet = [hold_stream(site.wire(era)) for era in ERAS for site in (on_loop, on_thread)]
        call = {"name": "gated", "arguments": {"gate": tag()}, "_meta": PROGRESS}
        quiet.append(on_loop.wire().start("tools/call", **call))
        before = [events.heartbeats for events in quiet]
        eventually(
            lambda: all(e.heartbeats > n + 1 for e, n in zip(quiet, before, strict=True)), 20
        )


def test_the_cap_on_streams():
    with Site("asgi") as site:
        first, second, third = (hold_stream(site.wire(path="/few")) for _ in range(3))
        assert (isinstance(second, int), third) == (False, 503)
        assert "max_streams=" in site.log
        first.close()
        eventually(lambda: not isinstance(hold_stream(site.wire(path="/few")), int))


def test_streams_whose_clients_have_gone_make_room_at_once():
    with Site("flask", "gthread-4") as site:
        for _ in range(10):
            events = hold_stream(site.wire("sse"))
            assert not isinstance(events, int)
            events.close()
