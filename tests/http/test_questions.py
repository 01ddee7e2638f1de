"""One handler asks, and clients of every era answer."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness.processes import redis
from tests.harness.sites import PROGRESS, Site, tag
from tests.harness.wire import MODERN, RpcError, accept, text

OLD = "2025-11-25"
older = pytest.mark.parametrize("era", [OLD, "2025-06-18", "sse"])
GREETING = {"role": "assistant", "model": "m", "content": {"type": "text", "text": "Hello"}}


def ask(wire, mark):
    """Call `refund`, and return the events and the first thing that comes."""
    events = wire.start("tools/call", name="refund", arguments={"tag": mark})
    return events, events.next()


def retry(wire, first, name="refund", **arguments):
    answers = dict.fromkeys(first["inputRequests"], accept(yes=True, value=True))
    state = {"inputResponses": answers, "requestState": first["requestState"]}
    return wire.request("tools/call", name=name, arguments=arguments, **state)


@pytest.mark.contract
def test_the_body_of_a_declarative_handler_runs_once(site, era):
    wire, mark = site.wire(era, "bob"), tag()
    result = wire.value("refund", tag=mark, answers=[accept(yes=True)])
    assert (result["sure"], result["user"], site.journal(mark)) == (True, "bob", [""])
    assert wire.questions[0]["params"] == {
        "message": f"Refund {mark}?",
        "requestedSchema": {
            "type": "object",
            "properties": {"yes": {"type": "boolean", "title": "Yes"}},
            "required": ["yes"],
        },
    }


def test_a_client_cannot_pass_the_answer_as_an_argument(site):
    mark = tag()
    assert site.wire().call("refund", tag=mark, sure={"yes": True})["isError"]
    unasked = {"inputResponses": {"sure": accept(yes=True)}, "arguments": {"tag": mark}}
    first = site.wire().start("tools/call", name="refund", **unasked).next()["result"]
    assert (first["resultType"], site.journal(mark)) == ("input_required", [])


@pytest.mark.parametrize("meta", [None, PROGRESS])
@pytest.mark.contract
def test_questions_in_turn_with_except_exception_around_them(site, era, meta):
    answers = [accept(name="Ada"), accept(value=True)]
    assert site.wire(era).value("survey", answers=answers, _meta=meta) == "Ada True"


def test_several_in_one_round(site, era):
    wire = site.wire(era)
    answers = [accept(name="Ada"), GREETING, {"roots": [{"uri": "file:///a"}]}]
    assert wire.value("all_at_once", answers=answers) == "Hello Ada file:///a"
    assert wire.questions[0]["params"]["requestedSchema"]["properties"]["age"] == {
        "type": "integer"
    }
    assert wire.questions[1]["params"]["temperature"] == 0


@pytest.mark.parametrize("era", [MODERN, OLD])
def test_a_visit_to_a_url(site, era):
    wire = site.wire(era)
    assert wire.value("connect", account="a/b?c", answers=[{"action": "accept"}]) == "connected"
    params = wire.questions[0]["params"]
    assert (params["url"], params["mode"]) == ("https://bank.example/a%2Fb%3Fc", "url")
    assert ("elicitationId" in params) == (era == OLD)


@pytest.mark.parametrize(
    ("answer", "said"),
    [
        ({"action": "decline"}, "The user declined the question."),
        ({"action": "cancel"}, "The user dismissed the question."),
        (accept(yes="perhaps"), "The answer does not fit the form:\n- yes: "),
        ({}, "The client's answer has no valid action."),
    ],
)
def test_no_answer_is_a_clear_error(site, era, answer, said):
    mark = tag()
    result = site.wire(era).call("refund", tag=mark, answers=[answer])
    assert (result["isError"], text(result)[: len(said)], site.journal(mark)) == (True, said, [])


def test_a_handler_can_catch_a_decline(site, era):
    assert site.wire(era).value("survey", answers=[{"action": "decline"}]) == "decline"


def test_a_client_without_the_capability(site):
    forms_only = {"elicitation": {}}
    with pytest.raises(RpcError) as caught:
        site.wire(capabilities=forms_only).call("all_at_once")
    assert (caught.value.status, caught.value.code) == (400, -32021)
    assert caught.value.data == {"requiredCapabilities": {"sampling": {}}}
    for era in (OLD, "sse"):
        wire = site.wire(era, capabilities=forms_only)
        assert "supports elicitation url" in text(wire.call("connect", account="a"))
        assert wire.value("refund", tag=tag(), answers=[accept(yes=False)])["sure"] is False


@pytest.mark.contract
def test_state_is_good_for_one_user_one_mount_and_one_call(site):
    mark = tag()
    first = ask(site.wire(user="bob", path="/t/a/mcp"), mark)[1]["result"]
    attempts = [
        (site.wire(user="alice", path="/t/a/mcp"), first, mark),
        (site.wire(user="bob", path="/t/b/mcp"), first, mark),
        (site.wire(user="bob", path="/t/a/mcp"), first, mark + "2"),
        (site.wire(user="bob", path="/t/a/mcp"), first | {"requestState": "1.é"}, mark),
    ]
    for wire, state, argument in attempts:
        with pytest.raises(RpcError, match="not issued to this user for this call"):
            retry(wire, state, tag=argument)
    assert site.journal(mark) == []
    assert "structuredContent" in retry(site.wire(MODERN, "bob", "/t/a/mcp", 1), first, tag=mark)


def check_one_use(site):
    mark = tag()
    first = ask(site.wire(user="bob"), mark)[1]["result"]
    # Base64 has several spellings of the signature's last character.
    state = first["requestState"]
    states = [state, state + "=", state[:-1] + chr(ord(state[-1]) + 1)]

    def use(number):
        wire = site.wire(user="bob", worker=number % 2)
        try:
            return text(retry(wire, first | {"requestState": states[number % 3]}, tag=mark))
        except RpcError as error:
            return error.message

    with ThreadPoolExecutor(12) as pool:
        outcomes = list(pool.map(use, range(12)))
    assert site.journal(mark) == [""]
    assert sum("The call may have completed" in each for each in outcomes) >= 3


@pytest.mark.hosts("asgi", "django-wsgi")
def test_state_is_good_for_one_use_however_the_workers_race(site):
    check_one_use(site)


def test_state_is_good_for_one_use_through_redis():
    with redis() as server, Site("asgi", workers=2, SITE_BACKPLANE=server.url) as site:
        check_one_use(site)


def test_an_answer_counts_only_for_the_question_that_was_asked(site):
    wire, gate = site.wire(), tag()
    first = wire.start("tools/call", name="quoted_price", arguments={"gate": gate}).next()["result"]
    site.open_gate(gate)
    state = {"requestState": first["requestState"], "arguments": {"gate": gate}}
    answers = dict.fromkeys(first["inputRequests"], accept(value=True))
    second = wire.start("tools/call", name="quoted_price", inputResponses=answers, **state).next()
    [question] = second["result"]["inputRequests"].values()
    assert question["params"]["message"] == "Pay 999?"


@pytest.mark.hosts("asgi")
def test_state_expires(site):
    wire = site.wire(path="/strict")
    first = ask(wire, "x")[1]["result"]
    time.sleep(3.1)
    with pytest.raises(RpcError, match="expired"):
        retry(wire, first, tag="x")


@older
@pytest.mark.contract
def test_the_answer_may_reach_another_worker_and_counts_once(site, era):
    wire, mark = site.wire(era, "bob"), tag()
    events, question = ask(wire, mark)
    other = (wire.messages_url or wire.url).replace(site.url, site.workers[1].url)
    assert wire.answer(question, accept(yes=True), other).response.status_code == 202
    assert wire.answer(question, accept(yes=True)).response.status_code == 410
    result = wire.finish(events)["structuredContent"]
    assert result["pid"] == site.wire(worker=1).value("whoami")["pid"]
    assert site.journal(mark) == [""]


@older
@pytest.mark.contract
def test_another_user_cannot_answer(site, era):
    bob, mark = site.wire(era, "bob"), tag()
    _, question = ask(bob, mark)
    alice = site.wire(era, "alice").connect()
    assert alice.answer(question, accept(yes=True)).response.status_code == 410
    alice.session, alice.messages_url = bob.session, bob.messages_url
    assert alice.answer(question, accept(yes=True)).response.status_code == 404
    assert site.journal(mark) == []


@older
def test_a_client_that_answers_with_an_error(site, era):
    wire = site.wire(era)
    events, question = ask(wire, tag())
    wire.post({"jsonrpc": "2.0", "id": question["id"], "error": {"code": -1, "message": "No UI"}})
    assert text(wire.finish(events)) == "The client could not answer: 'No UI'"


@pytest.mark.parametrize("era", [OLD, "sse"])
def test_a_question_times_out(site, era):
    wire, mark = site.wire(era, path="/strict"), tag()
    events, question = ask(wire, mark)
    assert text(wire.finish(events)) == "The question was not answered in time."
    withdrawal = wire.notifications[-1]
    assert withdrawal["method"] == "notifications/cancelled"
    assert withdrawal["params"] == {"requestId": question["id"]}
    assert wire.answer(question, accept(yes=True)).response.status_code in (404, 410)
    assert site.journal(mark) == []


def test_a_call_that_waits_can_be_cancelled(site):
    wire = site.wire(OLD)
    events, question = ask(wire, tag())
    wire.notify("notifications/cancelled", requestId=wire.last["id"])
    assert [message["error"]["code"] for message in events.rest()] == [-31000]
    assert wire.answer(question, accept(yes=True)).response.status_code == 410


@older
def test_progress_does_not_start_over_when_the_handler_does(site, era):
    wire = site.wire(era)
    wire.call("survey", answers=[accept(name="Ada"), accept(value=True)], _meta=PROGRESS)
    assert [each["params"]["progress"] for each in wire.notifications] == [1, 2]
