"""Events, cancellation and time limits."""

import json
import socket

import pytest

from tests.harness.matrix import extra
from tests.harness.sites import ON_WSGI, PROGRESS, UNWRAPPED, WRAPPED, tag
from tests.harness.wire import META, MODERN, RpcError, text

OLD = "2025-11-25"
both_kinds = pytest.mark.parametrize("tool", ["gated", "gated_async"])


def start(wire, tool, gate):
    events = wire.begin("tools/call", name=tool, arguments={"gate": gate}, _meta=PROGRESS)
    assert events.next()["params"] == PROGRESS | {"progress": 1, "total": 2, "message": "before"}
    return events


def hang_up_on_quiet_call(site, wire, tool, gate):
    message = wire.connect().message("tools/call", name=tool, arguments={"gate": gate})
    body = json.dumps(message)
    headers = wire.headers(message) | {"Host": "127.0.0.1", "Content-Length": len(body)}
    lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    with socket.create_connection(("127.0.0.1", site.workers[0].port)) as connection:
        connection.sendall(f"POST /open HTTP/1.1\r\n{lines}\r\n{body}".encode())
        site.wait_until(gate, "started")


@both_kinds
@pytest.mark.hosts(*WRAPPED)
def test_events_arrive_as_they_are_sent(site, era, tool):
    wire, gate = site.wire(era), tag()
    events = start(wire, tool, gate)
    assert site.journal(gate) == ["started"]
    assert events.response.headers["x-accel-buffering"] == "no"
    site.open_gate(gate)
    assert text(wire.finish(events)) == gate
    assert [each["params"]["progress"] for each in wire.notifications] == [2]


@both_kinds
@pytest.mark.hosts(*UNWRAPPED)
def test_without_a_wrapper_events_come_with_the_result(site, era, tool):
    wire, gate = site.wire(era), tag()
    site.open_gate(gate)
    assert wire.value(tool, gate=gate, _meta=PROGRESS) == gate
    assert [each["params"]["progress"] for each in wire.notifications] == [1, 2]


@pytest.mark.hosts("flask")
def test_an_async_handler_under_a_flask_decorator_streams_and_stops_at_its_next_report(site):
    wire, finished, cancelled = site.wire(user="bob"), tag(), tag()
    events = start(wire, "gated_behind_login", finished)
    site.open_gate(finished)
    assert text(wire.finish(events)) == finished
    start(wire, "gated_behind_login", cancelled).close()
    site.wait_until(cancelled, "cancelled")
    site.open_gate(cancelled)
    site.wait_until(cancelled, "stopped")


@pytest.mark.contract
def test_a_handler_that_stays_quiet_gets_json(site):
    events = site.wire().start("tools/call", name="whoami", _meta=PROGRESS)
    assert events.response.headers["content-type"] == "application/json"


def test_log_levels(site, era):
    wire = site.wire(era)

    def logged(**meta):
        wire.notifications.clear()
        wire.call("chatter", _meta=meta)
        return [each["params"]["data"] for each in wire.notifications]

    loud = {"loud": "a\u2028b"}
    if era == MODERN:
        assert logged() == []
        assert logged(**{META + "logLevel": "debug"}) == ["quiet", loud]
        assert logged(**{META + "logLevel": "error"}) == [loud]
        return
    assert logged() == [loud]
    for level, expected in (("debug", ["quiet", loud]), ("alert", [])):
        wire.post(wire.message("logging/setLevel", level=level), url=elsewhere(site, wire))
        assert era != "sse" or wire.stream.next()["result"] == {}
        assert logged() == expected


def elsewhere(site, wire):
    """The same URL on the other process."""
    return (wire.messages_url or wire.url).replace(site.url, site.workers[1].url)


@both_kinds
@pytest.mark.hosts(*WRAPPED)
def test_a_disconnect_cancels_in_2026(site, tool):
    gate = tag()
    start(site.wire(), tool, gate).close()
    site.wait_until(gate, "stopped")


@both_kinds
@pytest.mark.contract
def test_a_disconnect_cancels_a_quiet_call_too(site, tool):
    gate = tag()
    hang_up_on_quiet_call(site, site.wire(), tool, gate)
    site.wait_until(gate, "stopped")


@pytest.mark.parametrize("tool", ["gated", extra("gated_async")])
@pytest.mark.contract
def test_a_disconnect_does_not_cancel_in_2025(site, tool):
    gate = tag()
    hang_up_on_quiet_call(site, site.wire(OLD), tool, gate)
    site.wire().call("whoami", wait=0.3)
    site.open_gate(gate)
    site.wait_until(gate, "finished")


@both_kinds
@pytest.mark.parametrize("era", [OLD, "sse"])
@pytest.mark.hosts(*WRAPPED)
def test_a_cancellation_reaches_the_worker_that_runs_the_call(site, era, tool):
    wire, gate = site.wire(era), tag()
    events = start(wire, tool, gate)
    params = {"requestId": wire.last["id"]}
    cancel = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": params}
    assert wire.post(cancel, url=elsewhere(site, wire)).response.status_code == 202
    site.wait_until(gate, "stopped")
    if era == OLD:
        assert [message["error"]["code"] for message in events.rest()] == [-31000]
    assert wire.value("add", a=1) == 2  # On a shared stream, no reply came in between.


@both_kinds
@pytest.mark.hosts(*UNWRAPPED)
def test_a_cancellation_needs_no_wrapper(site, tool):
    wire, gate = site.wire("sse"), tag()
    wire.begin("tools/call", name=tool, arguments={"gate": gate})
    site.wait_until(gate, "started")
    wire.notify("notifications/cancelled", requestId=wire.last["id"])
    site.wait_until(gate, "stopped")


def test_a_cancellation_racing_the_result(site):
    wire = site.wire(OLD)
    for wait in (0, 0.02, 0.05, 0.08, 0.11):
        events = wire.start("tools/call", name="chatter", arguments={"pause": wait}, _meta=PROGRESS)
        wire.notify("notifications/cancelled", requestId=wire.last["id"])
        assert len([message for message in events.rest() if "id" in message]) == 1


@pytest.mark.parametrize("tool", ["hurried", "hurried_async"])
def test_timeouts(site, era, tool):
    gate = tag()
    result = site.wire(era).call(tool, gate=gate)
    assert (result["isError"], text(result)) == (True, "Timed out after 0.2 seconds.")
    assert site.journal(gate) == ["started", "stopped"]


@both_kinds
@pytest.mark.hosts(*WRAPPED)
def test_resuming_on_another_worker(site, tool):
    wire, gate = site.wire(OLD), tag()
    broken = start(wire, tool, gate)
    broken.close()
    resumed = wire.get(broken.last_id, elsewhere(site, wire))
    site.open_gate(gate)
    progress, response = resumed.rest()
    assert (progress["params"]["progress"], text(response["result"])) == (2, gate)
    assert site.journal(gate) == ["started", "finished"]
    assert wire.get(broken.last_id).rest() == [progress, response]
    assert wire.get(resumed.last_id).response.status_code == 410


def test_resuming_after_every_event_loses_and_repeats_nothing(site):
    wire, seen = site.wire(OLD), []
    events = wire.start(
        "tools/call", name="chatter", arguments={"count": 8, "pause": 0.02}, _meta=PROGRESS
    )
    while "result" not in (message := events.next()):
        seen.append(message["params"].get("progress"))
        events.close()
        events = wire.get(events.last_id, site.workers[len(seen) % 2].url + "/open")
    assert seen == [1, 2, 3, 4, 5, 6, 7, 8, None]


def test_another_session_cannot_resume_a_stream(site):
    wire = site.wire(OLD)
    events = wire.start("tools/call", name="chatter", _meta=PROGRESS)
    events.next()
    assert site.wire(OLD).get(events.last_id).response.status_code == 410


def test_a_flood_of_progress_is_thinned_and_the_result_arrives(site, era):
    wire = site.wire(era)
    assert wire.value("chatter", count=5000, _meta=PROGRESS) == "said"
    reports = [
        each["params"]["progress"] for each in wire.notifications if "progress" in each["params"]
    ]
    assert reports == sorted(set(reports))
    assert (len(reports) < 4000, reports[-1]) == (True, 5000)


@pytest.mark.hosts(*WRAPPED)
def test_a_legacy_post_is_accepted_at_once_and_does_not_hold_up_the_next(site):
    """On WSGI that takes a connection which is not kept alive, as behind nginx."""
    wire, gate = site.wire("sse"), tag()
    message = wire.connect().message("tools/call", name="gated", arguments={"gate": gate})
    closing = {"Connection": "close"} if site.host in ON_WSGI else {}
    accepted = wire.post(message, closing).response
    assert (accepted.status_code, accepted.text) == (202, "Accepted")
    assert wire.value("add", a=1) == 2
    site.open_gate(gate)
    assert text(wire.finish(wire.stream)) == gate


@pytest.mark.contract
def test_a_slow_legacy_call_holds_up_no_other_on_a_connection_that_is_kept_alive(site):
    wire, gate = site.wire("sse"), tag()
    wire.begin("tools/call", name="gated", arguments={"gate": gate})
    site.wait_until(gate, "started")
    assert wire.value("add", a=1) == 2
    site.open_gate(gate)
    assert text(wire.finish(wire.stream)) == gate


def test_a_legacy_client_that_skips_initialize(site):
    wire = site.wire("sse")
    wire.open_sse()
    wire.server = {}
    assert wire.value("add", a=1) == 2
    assert "supports elicitation" in text(wire.call("refund", tag="x"))


def test_a_legacy_stream_that_has_closed(site):
    wire = site.wire("sse", path="/strict").connect()
    assert wire.stream.rest() == []  # Its lifetime is a second.
    with pytest.raises(RpcError) as caught:
        for _ in range(100):
            wire.start("ping")
    assert caught.value.status == 404
    assert "backplane='redis://" in site.log
