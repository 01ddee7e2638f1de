"""Subscriptions and sessions, across two processes."""

import random
import subprocess
import sys

import pytest

from tests.harness.processes import ROOT
from tests.harness.sites import tag
from tests.harness.wire import META, MODERN, RpcError

OLD = "2025-11-25"
UPDATED = "notifications/resources/updated"


def an_order():
    return f"orders://{random.randrange(1, 10**12)}"


def subscribe(wire, *uris):
    """Return the events on which updates and changes of the tool list will come."""
    if wire.era == MODERN:
        wanted = {"resourceSubscriptions": uris, "toolsListChanged": True}
        events = wire.start("subscriptions/listen", notifications=wanted)
        agreed = events.next()["params"]["notifications"]
        assert agreed.get("resourceSubscriptions", []) == list(uris)
        return events
    for uri in uris:
        wire.request("resources/subscribe", uri=uri)
    return wire.connect().stream or wire.get()


@pytest.mark.parametrize("tool", ["touch", "touch_async"])
@pytest.mark.contract
def test_an_update_reaches_its_subscribers_alone(site, era, tool):
    uri, other = an_order(), site.wire(worker=1)
    events = subscribe(site.wire(era), uri)
    other.call(tool, uri=an_order())
    other.call(tool, uri=uri)
    message = events.next()
    assert (message["method"], message["params"]["uri"]) == (UPDATED, uri)
    assert message["params"].get("_meta") == (
        {META + "subscriptionId": 1} if era == MODERN else None
    )


@pytest.mark.hosts("asgi", "flask")
def test_a_script_can_notify(site):
    uri = an_order()
    events = subscribe(site.wire(), uri)
    notify = f"from tests.apps.common import mcp; mcp.notify_resource_updated({uri!r})"
    in_a_loop = f"import asyncio\nasync def main(): {notify}\nasyncio.run(main())"
    for script in (f"{notify}; import os; os._exit(0)", in_a_loop):
        subprocess.run([sys.executable, "-c", script], env=site.env, cwd=ROOT, check=True)
        assert events.next()["params"]["uri"] == uri


def test_adding_and_removing_at_run_time(site, era):
    wire, name = site.wire(era), "tool_" + tag()
    events = subscribe(site.wire(era))
    for on in (True, False):
        site.wire().call("toggle", name=name, on=on)
        assert events.next()["method"] == "notifications/tools/list_changed"
        wire.notifications.clear()
        assert (name in [tool["name"] for tool in wire.request("tools/list")["tools"]]) == on


@pytest.mark.parametrize("era", [OLD, "sse"])
def test_unsubscribing(site, era):
    wire, dropped, kept = site.wire(era), an_order(), an_order()
    events = subscribe(wire, dropped, kept)
    wire.request("resources/unsubscribe", uri=dropped)
    for uri in (dropped, kept):
        site.wire(worker=1).call("touch", uri=uri)
    assert events.next()["params"]["uri"] == kept


def test_listening_for_nothing_ends_at_once(site):
    wanted = {"promptsListChanged": True, "resourceSubscriptions": ["orders://1"]}
    events = site.wire(path="/strict").start("subscriptions/listen", notifications=wanted)
    acknowledgement, end = events.rest(timeout=5)
    assert acknowledgement["params"]["notifications"] == {}
    assert end["result"]["resultType"] == "complete"


def test_a_standing_stream_has_a_lifetime(site):
    [end] = subscribe_to_tools(site.wire(path="/strict")).rest()
    assert end["result"]["_meta"] == {META + "subscriptionId": 1}
    assert site.wire(OLD, path="/strict").get().rest() == []


def subscribe_to_tools(wire):
    events = wire.start("subscriptions/listen", notifications={"toolsListChanged": True})
    events.next()
    return events


@pytest.mark.contract
def test_the_get_stream_resumes_on_another_worker(site):
    wire, uris = site.wire(OLD), [an_order() for _ in range(3)]
    events = subscribe(wire, *uris)
    wire.call("touch", uri=uris[0])
    assert events.next()["params"]["uri"] == uris[0]
    events.close()
    wire.call("touch", uri=uris[1])
    resumed = wire.get(events.last_id, site.workers[1].url + "/open")
    wire.call("touch", uri=uris[2])
    assert [resumed.next()["params"]["uri"] for _ in range(2)] == uris[1:]


def test_a_second_get_stream_takes_over(site):
    wire, uri = site.wire(OLD), an_order()
    first = subscribe(wire, uri)
    second = wire.get(url=site.workers[1].url + "/open")
    wire.call("touch", uri=uri)
    assert (second.next()["params"]["uri"], first.rest()) == (uri, [])


def status_of(wire):
    try:
        wire.call("add", a=1)
    except RpcError as error:
        return error.status
    return 200


@pytest.mark.contract
def test_delete_ends_a_session_on_every_worker(site):
    wire, other = site.wire(OLD).connect(), site.wire(OLD, worker=1).connect()
    other.session = wire.session
    stream = other.get()
    assert status_of(other) == 200
    assert wire.http.delete(wire.url, headers=wire.headers()).status_code == 200
    assert (status_of(other), status_of(wire), stream.rest()) == (404, 404, [])


@pytest.mark.parametrize("era", [OLD, "sse"])
@pytest.mark.contract
def test_a_session_belongs_to_its_user_and_its_mount(site, era):
    own = site.wire(era, "bob", "/t/a/mcp").connect()

    def status_as(user, path):
        wire = site.wire(era, user, path).connect()
        wire.session = own.session
        if era == "sse":
            wire.messages_url = own.messages_url.replace("/t/a/mcp", path)
            return wire.post(wire.message("ping")).response.status_code
        return status_of(wire)

    assert status_as("bob", "/t/a/mcp") in (200, 202)
    assert status_as("alice", "/t/a/mcp") == 404
    assert status_as("bob", "/t/b/mcp") == 404
    assert status_as(None, "/open") == 404


def test_a_malformed_or_altered_session_id_is_not_found(site):
    wire = site.wire(OLD, capabilities={}).connect()
    for id in ("nope", "1.2.3", wire.session.replace(".0.", ".1f."), "x" * 3000):
        wire.session = id
        assert status_of(wire) == 404


@pytest.mark.contract
def test_identify_covers_a_home_made_login(site):
    wire = site.wire(OLD, path="/keyed", headers={"X-Key": "one"})
    assert status_of(wire) == 200
    wire.http.headers["X-Key"] = "two"
    assert status_of(wire) == 404


@pytest.mark.contract
def test_each_handler_sees_its_own_request(site, era):
    wire = site.wire(era, "bob")
    for value in ("first", "second"):
        wire.http.headers["X-Tag"] = value
        assert wire.value("whoami")["tag"] == wire.value("whoami_async")["tag"] == value
