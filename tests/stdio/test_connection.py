"""`serve` over a transport in memory, with the work on the loop and on threads."""

import threading
import time
from functools import partial

import pytest

from mcp_asgi import ConfigurationError, Context, McpError
from mcp_asgi.handlers.caller import Caller
from mcp_asgi.host import HostResponse, Principal, WsgiOpener, in_requests, run_blocking, state_of
from mcp_asgi.runtime.outbox import MAX_BYTES, Outbox
from tests.harness.processes import eventually
from tests.harness.wire import META, MODERN, accept, text
from tests.stdio.app import build
from tests.stdio.peers import ERAS, OLDER, Memory


class BareOpener(WsgiOpener):
    def __init__(self, make_caller):
        self.make_caller = make_caller

    def call_app(self, opened):
        run_blocking(opened.run_work(self.make_caller(), None))
        return HostResponse(200)


def on_threads(make_caller):
    return in_requests(BareOpener(make_caller), Principal())


@pytest.fixture(params=["loop", "threads"])
def connect(request):
    threads = on_threads(lambda: Caller(user="ann"))
    return partial(Memory, **{"user": "ann"} if request.param == "loop" else {"host": threads})


@pytest.fixture
def server(tmp_path):
    return build(backplane=f"sqlite:///{tmp_path}/backplane")


@pytest.fixture(params=ERAS)
def peer(request, connect, server):
    with connect(request.param, server) as peer:
        yield peer


@pytest.fixture
def older(connect, server):
    with connect(OLDER, server) as peer:
        yield peer


@pytest.fixture
def modern(connect, server):
    with connect(MODERN, server) as peer:
        yield peer


def answer(peer, question, result):
    peer.send({"jsonrpc": "2.0", "id": question["id"], "result": result})


def test_handlers_see_the_user_and_guards_refuse(peer):
    assert peer.value("whoami") == "ann"
    refusal = peer.call("guarded")
    assert refusal["isError"] and "secret" not in text(refusal)


def test_a_slow_call_holds_up_no_other(peer):
    slow = peer.send(peer.tool("nap", seconds=60))
    assert peer.value("add", a=1, b=2) == 3
    assert all(message.get("id") != slow for message in peer.heard)


def test_progress_and_logs_come_before_the_result(peer):
    assert peer.value("count", to=3) == "done"
    assert [each["params"].get("progress") for each in peer.heard] == [1, 2, 3, None]
    assert peer.heard[-1]["params"]["data"] == "counted"


def test_a_flood_beyond_max_calls_is_paced_and_not_refused(peer):
    peer.send(*(peer.tool("add", a=n, b=0) for n in range(1200)))
    sums = sorted(reply["result"]["structuredContent"]["result"] for reply in peer.rest())
    assert sums == list(range(1200))


@pytest.mark.parametrize("tool", ["nap", "spin"])
def test_cancelling_stops_the_handler_and_all_its_messages(peer, server, tool):
    id = peer.send(peer.tool(tool, **{"seconds": 60} if tool == "nap" else {}))
    eventually(lambda: state_of(server).watchdog.calls)
    peer.until("notifications/progress") if tool == "spin" else time.sleep(0.2)
    peer.cancel(id)
    eventually(lambda: peer.value("stops") == [tool])
    assert all(message.get("id") != id for message in peer.heard)
    assert peer.rest() == []


def test_a_cancellation_racing_the_result_gives_one_reply_at_most(peer, caplog):
    for turn in range(150):
        id = peer.send(peer.tool("add", a=1, b=1))
        time.sleep(turn % 5 / 2000)
        peer.cancel(id)
    replies = peer.rest()
    assert all("result" in reply for reply in replies)
    assert len({reply["id"] for reply in replies}) == len(replies)
    assert not caplog.records


def test_a_cancellation_of_nothing_is_ignored_and_not_remembered(peer):
    call = peer.tool("nap", seconds=0.15)
    for id in (call["id"], None, [1], {"a": 1}):
        peer.cancel(id)
    assert text(peer.until(peer.send(call))["result"]) == "rested"
    assert peer.heard == []


def test_an_id_is_free_again_after_its_reply_but_not_before(peer):
    call = peer.tool("add", a=1, b=1)
    assert all("result" in peer.until(peer.send(call)) for _ in range(20))
    peer.send(peer.tool("nap", seconds=60) | {"id": call["id"]})
    assert "still running" in peer.until(peer.send(call))["error"]["message"]


def test_a_stateless_question(modern):
    asked = modern.call("delete")
    answers = dict.fromkeys(asked["inputRequests"], accept(yes=True))
    again = {"inputResponses": answers, "requestState": asked["requestState"]}
    assert text(modern.ask("tools/call", name="delete", **again)["result"]) == "deleted"


def test_questions_are_answered_in_any_order_and_once(older):
    first, one = older.send(older.tool("delete")), older.until("elicitation/create")
    second, two = older.send(older.tool("delete")), older.until("elicitation/create")
    answer(older, two, accept(yes=False))
    assert text(older.until(second)["result"]) == "kept"
    answer(older, one, accept(yes=True))
    answer(older, one, accept(yes=True))
    assert text(older.until(first)["result"]) == "deleted"
    assert older.value("stops") == ["delete", "delete"]
    assert older.rest() == []


def test_an_error_in_place_of_an_answer_fails_the_tool(older):
    id, question = older.send(older.tool("delete")), older.until("elicitation/create")
    older.send({"jsonrpc": "2.0", "id": question["id"], "error": {"code": 1, "message": "No UI"}})
    assert "No UI" in text(older.until(id)["result"])


def test_a_question_times_out_and_a_late_answer_runs_nothing(connect, caplog):
    with connect(OLDER, build(question_timeout=0.1)) as peer:
        id, question = peer.send(peer.tool("delete")), peer.until("elicitation/create")
        assert peer.until("notifications/cancelled")["params"] == {"requestId": question["id"]}
        assert "not answered in time" in text(peer.until(id)["result"])
        answer(peer, question, accept(yes=True))
        assert peer.value("stops") == []
        assert peer.rest() == []
    assert not caplog.records


def test_cancelling_a_call_withdraws_its_question(older):
    id, question = older.send(older.tool("delete")), older.until("elicitation/create")
    older.cancel(id)
    answer(older, question, accept(yes=True))
    assert older.value("stops") == []
    assert [each["params"] for each in older.heard] == [{"requestId": question["id"]}]
    assert older.rest() == []


def test_listening_until_cancelled(modern):
    wanted = {"resourceSubscriptions": ["notes://a"]}
    id = modern.send(modern.message("subscriptions/listen", notifications=wanted))
    modern.until("notifications/subscriptions/acknowledged")
    modern.send(modern.tool("touch", uri="notes://b"), modern.tool("touch", uri="notes://a"))
    params = modern.until("notifications/resources/updated")["params"]
    assert params == {"uri": "notes://a", "_meta": {META + "subscriptionId": id}}
    modern.cancel(id)
    modern.call("touch", uri="notes://a")
    assert all("result" in each and each["id"] != id for each in modern.rest())


def test_the_end_of_input_ends_a_subscription_gracefully(modern):
    wanted = {"toolsListChanged": True}
    id = modern.send(modern.message("subscriptions/listen", notifications=wanted))
    _, response, notice = modern.rest()
    assert (response["id"], response["result"]["resultType"]) == (id, "complete")
    assert (notice["method"], notice["params"]) == ("notifications/cancelled", {"requestId": id})


def test_a_session_subscribes_and_hears_of_new_tools(older, server):
    older.ask("resources/subscribe", uri="notes://a")
    server.notify_resource_updated("notes://b")
    server.notify_resource_updated("notes://a")
    assert older.until("notifications/resources/updated")["params"] == {"uri": "notes://a"}
    older.ask("resources/unsubscribe", uri="notes://a")
    server.notify_resource_updated("notes://a")
    server.tool(lambda: 1, name="late")
    older.until("notifications/tools/list_changed")
    assert older.heard == []


def test_a_session_sets_its_log_level(older):
    older.ask("logging/setLevel", level="error")
    older.call("count", to=0)
    assert older.heard == []


def test_a_batch(connect, server):
    with connect("2025-03-26", server) as peer:
        slow = peer.send(peer.tool("nap", seconds=60))
        cancel = {"jsonrpc": "2.0", "method": "notifications/cancelled"}
        cancel["params"] = {"requestId": slow}
        peer.send([cancel])
        peer.send([peer.tool("add", a=1, b=2), cancel, {"id": 77}, peer.message("ping")])
        [(added, invalid, pinged)] = peer.rest()
    assert (text(added["result"]), invalid["error"]["code"], pinged["result"]) == ("3", -32600, {})


def test_later_versions_have_no_batches(older):
    older.send([older.message("ping")])
    assert "has no batches" in older.next()["error"]["message"]


@pytest.mark.parametrize(
    ("data", "code"),
    [
        (b"{", -32700),
        ('{"method": "\ud800"}', -32700),
        (b"7", -32600),
        (b"[]", -32600),
        (b'{"jsonrpc": "2.0", "id": [], "method": "ping"}', -32600),
        (b'{"jsonrpc": "2.0", "id": "x", "method": "tools/call", "params": 1}', -32602),
        (b'{"jsonrpc": "2.0", "id": "x", "method": "nothing"}', -32601),
        (McpError(-32600, "The transport refuses this one."), -32600),
    ],
)
def test_a_bad_message_gets_an_error_and_the_next_is_served(server, data, code):
    with Memory(MODERN, server) as peer:
        peer.write(data)
        assert peer.next()["error"]["code"] == code
        assert peer.value("add", a=1, b=2) == 3


def test_stray_responses_get_no_reply(peer):
    peer.send(*({"jsonrpc": "2.0", "id": id, "result": {}} for id in (1, None, [], "a-b")))
    assert peer.rest() == []


def test_an_unknown_version_is_told_the_known_ones(modern):
    request = modern.message("server/discover")
    request["params"]["_meta"][META + "protocolVersion"] = "2099-01-01"
    assert MODERN in modern.until(modern.send(request))["error"]["data"]["supported"]


def test_the_end_of_input_waits_for_running_calls(peer):
    peer.send(peer.tool("nap", seconds=0.2))
    assert [text(reply["result"]) for reply in peer.rest()] == ["rested"]
    assert peer.served.result(10) is None
    assert peer.events == ["start", None]


def test_the_end_of_input_does_not_wait_for_answers(older):
    older.send(older.tool("delete"))
    assert "not answered" in text(older.rest()[-1]["result"])


@pytest.mark.parametrize("side", ["receive", "send"])
def test_a_broken_transport_cancels_calls_and_is_closed(peer, server, side):
    error = OSError("cut")
    peer.send(peer.tool("spin"))
    peer.until("notifications/progress")
    peer.write(error) if side == "receive" else setattr(peer, "send_error", error)
    assert peer.served.exception(10) is error
    assert peer.events == ["start", error]
    eventually(lambda: not state_of(server).watchdog.calls)


def test_the_transport_is_closed_even_if_there_is_no_server():
    with Memory(None, "not a server") as peer:
        assert isinstance(peer.served.exception(10), ConfigurationError)
        assert peer.events == [peer.served.exception()]


def test_a_host_that_fails_costs_one_call_and_keeps_its_secret(server):
    def broken():
        raise RuntimeError("postgres://user:secret@db")

    with Memory(MODERN, server, host=on_threads(broken)) as peer:
        for _ in range(2):
            assert text(peer.call("add", a=1, b=1)).startswith("Internal error")


def test_a_client_that_does_not_read_is_not_read_from(server):
    with Memory(MODERN, server) as peer:
        peer.reading.clear()
        for _ in range(20):
            peer.send(peer.tool("echo", text="x", times=2**21))
            time.sleep(0.02)
        assert peer.received < 20
        peer.reading.set()
        assert [len(text(reply["result"])) for reply in peer.rest()] == [2**21] * 20


def test_a_slow_reader_loses_logs_but_not_the_result(server):
    done = threading.Event()

    @server.tool
    def chatter(ctx: Context) -> str:
        for _ in range(40):
            ctx.log("x" * 2**20)
            time.sleep(0.002)
        done.set()
        return "said"

    with Memory(MODERN, server) as peer:
        peer.reading.clear()
        id = peer.send(peer.tool("chatter"))
        assert done.wait(30)
        peer.reading.set()
        assert text(peer.until(id)["result"]) == "said"
        assert 0 < len(peer.heard) < 40


def test_notifications_wait_for_a_client_that_does_not_read(server, monkeypatch):
    queued, put = [0], Outbox.put
    monkeypatch.setattr(
        Outbox, "put", lambda box, *args: (queued.append(box.size), put(box, *args))
    )
    server.resource("long://{name}", name="long")(lambda name: "")
    uri = "long://" + "x" * 50_000
    with Memory(MODERN, server) as peer:
        wanted = {"resourceSubscriptions": [uri]}
        peer.send(peer.message("subscriptions/listen", notifications=wanted))
        peer.until("notifications/subscriptions/acknowledged")
        peer.reading.clear()
        for _ in range(500):
            server.notify_resource_updated(uri)
        eventually(lambda: max(queued) > MAX_BYTES - 2 * len(uri))
        time.sleep(0.5)
        assert max(queued) <= MAX_BYTES
        peer.reading.set()
        assert all(peer.next()["params"]["uri"] == uri for _ in range(500))
