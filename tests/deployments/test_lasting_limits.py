"""The limits on what lasts: questions, streams, sessions and what waits for the backplane.

Time passes by moving back the expiries in the backplane's file.
"""

import json
import resource
import socket
import sqlite3
import tempfile
import time
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import pytest

from mcp_asgi import Server, wsgi_app
from tests.harness.calls import send
from tests.harness.processes import eventually, serve
from tests.harness.sites import PROGRESS
from tests.harness.wire import MODERN, RpcError, Wire, accept, text

OLD = "2025-11-25"
MIB = 2**20
YES = accept(value=True)
pytestmark = pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")


@contextmanager
def small_site(server, **options):
    app = "tests.deployments.small_site:" + ("asgi" if server == "uvicorn" else "wsgi")
    with tempfile.TemporaryDirectory() as folder:
        env = {"TMPDIR": folder, "MOUNT_OPTIONS": json.dumps(options), "MALLOC_ARENA_MAX": "1"}
        with serve(server, app, env=env) as site:
            site.folder, site.url = Path(folder), site.url + "/mcp"
            yield site


@pytest.fixture(scope="module")
def site():
    with small_site("uvicorn") as site:
        resource.prlimit(site.popen.pid, resource.RLIMIT_DATA, (400 * MIB, 400 * MIB))
        resource.prlimit(site.popen.pid, resource.RLIMIT_CPU, (60, 60))
        yield site
        assert "Traceback" not in site.log


def backplane(site):
    [path] = site.folder.rglob("*.sqlite3")
    return closing(sqlite3.connect(path, isolation_level=None))


def let_pass(site, seconds):
    with backplane(site) as file:
        for table in ("entries", "records"):
            file.execute(f"UPDATE {table} SET expires = expires - ?", (seconds,))


def test_progress(site):
    def heard(times):
        with Wire(site.url) as wire:
            wire.call("report", times=times, _meta=PROGRESS)
            return [each["params"]["progress"] for each in wire.notifications]

    assert heard(1000) == list(range(1, 1001))
    thinned = heard(100_000)
    assert (len(thinned) < 5000, thinned[-1]) == (True, 100_000)


def test_rounds_of_questions(site):
    with Wire(site.url) as wire:
        assert wire.value("ask", times=100, answers=[YES] * 100) == 100
        assert "100 rounds" in text(wire.call("ask", times=10**9, answers=[YES] * 100))


@pytest.mark.parametrize(("offered", "more"), [("100", False), ("101", True), ("endless", True)])
def test_completions(site, offered, more):
    ref = {"type": "ref/resource", "uri": "notes://{name}"}
    with Wire(site.url) as wire:
        argument = {"name": "name", "value": offered}
        found = wire.request("completion/complete", ref=ref, argument=argument)["completion"]
    assert (len(found["values"]), found["hasMore"]) == (100, more)


def test_each_window_of_a_rate_limit_opens_again(monkeypatch):
    app = wsgi_app(Server("small"), auth=None, rate_limit="2/minute; 3/hour")
    clock = time.monotonic

    def served_after(seconds):
        monkeypatch.setattr(
            "mcp_asgi.http.ratelimit.time",
            SimpleNamespace(monotonic=lambda: clock() + seconds),
        )
        return sum("result" in send(app, "tools/list") for _ in range(10))

    assert [served_after(seconds) for seconds in (0, 30, 61, 200, 3601)] == [2, 0, 1, 0, 2]


def test_time_to_answer(site):
    with Wire(site.url, OLD) as wire:
        call = {"name": "ask", "arguments": {"times": 1}}
        early, late = (wire.start("tools/call", **call).next() for _ in range(2))
        let_pass(site, 570)
        assert wire.answer(early, YES).response.status_code == 202
        let_pass(site, 60)
        assert wire.answer(late, YES).response.status_code == 410


def test_resuming_a_call(site):
    with Wire(site.url, OLD) as wire:
        events = wire.start("tools/call", name="report", arguments={"times": 2}, _meta=PROGRESS)
        events.next()
        eventually(lambda: len(wire.get(events.last_id).rest()) == 2)
        let_pass(site, 630)
        assert "result" in wire.get(events.last_id).rest()[-1]
        let_pass(site, 60)
        assert wire.get(events.last_id).response.status_code == 410


def test_resuming_notifications(site):
    with Wire(site.url, OLD) as wire:
        for name in "abc":
            wire.request("resources/subscribe", uri=f"notes://{name}")
        events = wire.get()
        wire.call("notify", uri="notes://a")
        events.next()
        events.close()
        for name, seconds in (("b", 60), ("c", 270)):
            wire.call("notify", uri=f"notes://{name}")
            let_pass(site, seconds)
        assert wire.get(events.last_id).next()["params"]["uri"] == "notes://c"


def test_memory_of_a_session(site):
    with Wire(site.url, OLD) as wire:
        wire.connect().http.delete(site.url, headers=wire.headers())
        let_pass(site, 7 * 86400 - 30)
        with pytest.raises(RpcError, match="Session not found"):
            wire.request("ping")
        let_pass(site, 60)
        assert wire.request("ping") == {}


def test_a_full_queue_for_the_backplane_loses_logs_and_keeps_the_result(site):
    with Wire(site.url, "sse").connect() as wire:
        with backplane(site) as file:
            file.execute("BEGIN IMMEDIATE")
            events = wire.start("tools/call", name="log", arguments={"times": 500, "size": MIB})
            eventually((site.folder / "logged").exists)
            time.sleep(0.1)
        assert text(wire.finish(events)) == "logged"
        assert 40 < len(wire.notifications) < 64
    assert site.log.count("too far behind") == 1


def test_waitress_accepts_an_answer_before_the_call_ends_if_the_connection_will_close():
    with small_site("waitress") as site, Wire(site.url, OLD, {"Connection": "close"}) as wire:
        events = wire.start("tools/call", name="ask_and_wait", arguments={"gate": "gate"})
        assert wire.answer(events.next(), YES).response.status_code == 202
        (site.folder / "gate").touch()
        assert text(wire.finish(events)) == "gate"


def listen_without_reading(wire, port, uri):
    message = wire.message("subscriptions/listen", notifications={"resourceSubscriptions": [uri]})
    body = json.dumps(message)
    headers = wire.headers(message) | {"Host": "127.0.0.1", "Content-Length": len(body)}
    head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    connection = socket.socket()
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    connection.connect(("127.0.0.1", port))
    connection.sendall(f"POST /mcp HTTP/1.1\r\n{head}\r\n{body}".encode())
    assert connection.recv(12) == b"HTTP/1.1 200"
    return connection


@pytest.mark.parametrize("server", ["uvicorn", "gthread-4", "waitress"])
def test_a_reader_that_stalls_keeps_its_place_only_for_the_streams_life(server):
    def listens():
        with suppress(RpcError):
            return wire.start("subscriptions/listen", notifications={"toolsListChanged": True})
        return None

    uri = "notes://" + "x" * 240_000
    with (
        small_site(server, max_streams=1, stream_lifetime=1) as site,
        Wire(site.url, MODERN) as wire,
        listen_without_reading(wire, site.port, uri),
    ):
        wire.call("notify", uri=uri, times=128)  # More than every buffer on the way holds.
        eventually(listens)
