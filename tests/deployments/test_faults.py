"""Each call gets its answer or a prompt error, and none runs twice."""

import itertools
import signal
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import pytest
from redis import Redis

from tests.harness import processes
from tests.harness.matrix import extra
from tests.harness.processes import eventually
from tests.harness.sites import PROGRESS, SHORT_TIMERS, Site, tag
from tests.harness.wire import ERAS, MODERN, RpcError, Wire, accept

OLD = "2025-11-25"
YES = [accept(yes=True)]


@pytest.fixture(params=[extra("embedded"), "redis"])
def backplane(request):
    if request.param == "embedded":
        yield {}
    else:
        with processes.redis() as redis:
            yield {"SITE_BACKPLANE": redis.url}


def start_gated(wire, gate, url=None):
    events = wire.begin("tools/call", url, name="gated", arguments={"gate": gate}, _meta=PROGRESS)
    assert events.next()["params"]["progress"] == 1
    return events


def test_a_worker_killed_in_mid_stream(backplane):
    with Site("flask", workers=2, **backplane, **SHORT_TIMERS) as site:
        doomed, survivor = site.workers
        gates, session, legacy = (
            (tag(), tag()),
            site.wire(OLD),
            site.wire("sse", worker=1).connect(),
        )
        broken = start_gated(session, gates[0])
        start_gated(legacy, gates[1], legacy.messages_url.replace(survivor.url, doomed.url))
        asked = site.wire(OLD)
        waiting = asked.start("tools/call", name="refund", arguments={"tag": "kept"})
        question = waiting.next()
        time.sleep(0.3)
        doomed.kill()

        session.url = asked.url = survivor.url + "/open"
        for events in (session.get(broken.last_id), legacy.stream):
            assert "may or may not have completed" in events.next()["error"]["message"]
        assert [site.journal(gate) for gate in gates] == [["started"]] * 2
        # A call that was waiting for its answer was in no worker at all.
        asked.answer(question, *YES)
        assert asked.finish(asked.get(waiting.last_id))["structuredContent"]["sure"]
        assert session.value("add", a=1) == 2


def test_a_session_and_a_question_outlive_a_restart():
    with Site("asgi") as site:
        old, new = site.wire(OLD).connect(), site.wire()
        first = new.start("tools/call", name="refund", arguments={"tag": "x"}).next()["result"]
        site.workers[0].kill()
        site.workers[0].start()
        assert old.value("refund", tag="x", answers=YES)["sure"]
        state = {"requestState": first["requestState"], "inputResponses": {"sure": YES[0]}}
        assert new.request("tools/call", name="refund", arguments={"tag": "x"}, **state)["content"]


def works(site, era):
    with suppress(RpcError), Wire(site.url + "/open", era) as wire:
        return wire.call("refund", tag="x", answers=YES).get("structuredContent")
    return None


@pytest.mark.parametrize(
    ("host", "fault"),
    [
        ("starlette", "frozen"),
        ("django-wsgi", "restarted"),
        extra("starlette", "restarted"),
        extra("django-wsgi", "frozen"),
    ],
)
def test_redis_goes_away_and_comes_back(host, fault):
    listen = {"notifications": {"resourceSubscriptions": ["orders://1"]}}
    with processes.redis() as redis, Site(host, SITE_BACKPLANE=redis.url) as site:
        session, legacy = site.wire(OLD).connect(), site.wire("sse").connect()
        listening = site.wire().start("subscriptions/listen", **listen)
        waiting = session.start("tools/call", name="refund", arguments={"tag": "never"})
        assert waiting.next()["method"] == "elicitation/create"
        redis.kill() if fault == "restarted" else redis.popen.send_signal(signal.SIGSTOP)

        assert listening.rest()[-1]["error"]["code"] == -31002
        assert waiting.next()["error"]["code"] == -31002
        assert legacy.stream.rest() == []
        for wire in (site.wire(), session, site.wire(OLD), site.wire(user="bob", path="/limited")):
            assert wire.value("chatter", _meta=PROGRESS) == "said"
        assert not site.wire().call("touch", uri="orders://1").get("isError")
        for needs_it in (site.wire("sse").connect, lambda: session.call("refund", tag="never")):
            with pytest.raises(RpcError, match="backplane is unavailable") as caught:
                needs_it()
            assert caught.value.status == 503
        assert "The Redis backplane failed" in site.log

        redis.start() if fault == "restarted" else redis.popen.send_signal(signal.SIGCONT)
        assert all(eventually(lambda era=era: works(site, era)) for era in ERAS)
        listening = site.wire().start("subscriptions/listen", **listen)
        listening.next()
        site.wire().call("touch", uri="orders://1")
        assert listening.next()["params"]["uri"] == "orders://1"
        assert (site.journal("never"), "Traceback" in site.log) == ([], False)


def test_redis_connections_do_not_grow_with_streams():
    with processes.redis() as redis, Site("asgi", SITE_BACKPLANE=redis.url) as site:
        with ThreadPoolExecutor(20) as pool:
            list(pool.map(lambda _: site.wire("sse").value("add", a=1), range(60)))
        with Redis.from_url(redis.url) as connection:
            assert connection.info("clients")["connected_clients"] <= 8 + 1


def test_the_rate_limit_and_ended_sessions_are_shared_through_redis():
    with processes.redis() as redis, Site("asgi", workers=2, SITE_BACKPLANE=redis.url) as site:
        wires = [site.wire(user="bob", path="/limited", worker=n % 2) for n in range(6)]
        assert [wire.value("add", a=1) for wire in wires[:5]] == [2] * 5
        with pytest.raises(RpcError, match="Over the limit"):
            wires[5].call("add", a=1)
        here, there = site.wire(OLD).connect(), site.wire(OLD, worker=1).connect()
        there.session = here.session
        assert [there.value("add", a=1) for _ in range(20)] == [2] * 20
        here.http.delete(here.url, headers=here.headers())
        with pytest.raises(RpcError, match="Session not found"):
            there.call("add", a=1)


def test_machines_that_share_no_backplane_say_so():
    with Site("asgi") as one, Site("asgi") as another:
        legacy, session = one.wire("sse").connect(), one.wire(OLD).connect()
        legacy.messages_url = legacy.messages_url.replace(one.url, another.url)
        with pytest.raises(RpcError, match="unknown here"):
            legacy.request("ping")
        assert "Server(backplane='redis://" in another.log
        session.url = another.url + "/open"
        assert session.value("add", a=1) == 2


def test_a_rolling_restart_under_load(backplane):
    outcomes, stop = {}, threading.Event()

    def load(url, era):
        with Wire(url, era) as wire:
            for _ in itertools.takewhile(lambda _: not stop.wait(0.02), range(2000)):
                mark = "load" + tag()
                try:
                    result = wire.call("refund", tag=mark, answers=YES)
                    outcomes[mark] = "failed" if result.get("isError") else "answered"
                except RpcError, httpx.RemoteProtocolError, httpx.ReadError:
                    outcomes[mark] = "failed"

    with (
        Site("starlette", workers=2, **backplane) as site,
        processes.nginx([worker.port for worker in site.workers]) as proxy,
        ThreadPoolExecutor(6) as pool,
    ):
        clients = [pool.submit(load, proxy.url + "/open", era) for era in (MODERN, OLD) * 3]
        try:
            for worker in site.workers:
                time.sleep(0.5)
                worker.terminate()
                worker.popen.wait(10)
                worker.start()
        finally:
            stop.set()
        for client in clients:
            client.result()
        runs = Counter("load" + line for line in site.journal("load"))
    answered = [mark for mark, outcome in outcomes.items() if outcome == "answered"]
    assert set(runs.values()) == {1}
    assert set(answered) <= set(runs)
    assert len(answered) > max(20, 0.9 * len(outcomes))


def test_a_call_that_is_held_up_before_its_handler_is_not_reported_lost():
    with Site("asgi", **SHORT_TIMERS) as site:
        assert site.wire("sse", path="/slow").value("add", a=1) == 2


def test_a_question_that_vanishes_with_its_worker_is_reported():
    with processes.redis() as redis, Site("asgi", SITE_BACKPLANE=redis.url, **SHORT_TIMERS) as site:
        events = site.wire(OLD).start("tools/call", name="refund", arguments={"tag": "x"})
        assert events.next()["method"] == "elicitation/create"
        with Redis.from_url(redis.url) as connection:  # As if one took it, and then died.
            connection.delete(*connection.scan_iter(_type="hash"))
        assert "may or may not" in events.next(timeout=25)["error"]["message"]
