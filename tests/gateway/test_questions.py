"""A call that waits for an answer runs once, whatever the client does."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from mcp.server.mcpserver import Context

from mcp_asgi.host import state_of
from mcp_asgi.runtime import timers
from tests.gateway.support import BOTH, SAMPLE, including, new_server
from tests.gateway.upstreams import Name, sdk_server
from tests.harness.processes import eventually
from tests.harness.wire import RpcError, accept, text


def one_round(client, tool, asked=None, answer=None):
    params = {"name": tool}
    if asked:
        params["requestState"] = asked["requestState"]
        params["inputResponses"] = dict.fromkeys(asked["inputRequests"], answer) if answer else {}
    return client.finish(client.start("tools/call", **params))


def test_answers_that_are_missing_repeated_or_another_users(front):
    upstream = sdk_server()
    clients = front(including(upstream))
    ann = clients()
    first = one_round(ann, "interview")
    again = one_round(ann, "interview", first)
    assert again["inputRequests"] == first["inputRequests"]
    with pytest.raises(RpcError, match="not issued to this user"):
        one_round(clients(user="bob"), "interview", again, accept(name="Bob"))
    second = one_round(ann, "interview", again, accept(name="Ann"))
    with pytest.raises(RpcError, match="used already"):
        one_round(ann, "interview", again, accept(name="Other"))
    assert text(one_round(ann, "interview", second, SAMPLE)) == "Ann: Hello"
    assert upstream.counts["interviews"] == 1


def test_a_question_that_is_never_answered_ends_the_call(front):
    upstream, server = sdk_server(), new_server(question_timeout=0.2)
    server.include(upstream)
    assert one_round(front(server)(), "interview")["resultType"] == "input_required"
    eventually(lambda: upstream.counts["open interviews"] == 0)
    assert upstream.counts["interviews"] == 1


@pytest.mark.parametrize("era", BOTH)
@pytest.mark.parametrize("upstream_era", ["legacy", "modern"])
def test_a_client_that_cannot_be_asked(front, era, upstream_era):
    upstream = sdk_server()
    client = front(including(upstream, era=upstream_era))(era, capabilities={})
    try:
        assert client.call("greet")["isError"]
    except RpcError as error:
        assert error.code == -32021
    assert not client.questions and not upstream.counts["greetings"]


@pytest.mark.parametrize("era", BOTH)
def test_a_server_object_may_mix_both_ways_of_asking(front, era):
    client = front(including(sdk_server()))(era)
    assert client.value("welcome", answers=[accept(name="Ann")]) == "Welcome, Ann"
    assert client.value("interview", answers=[accept(name="Ann"), SAMPLE]) == "Ann: Hello"


@pytest.mark.parametrize("era", BOTH)
def test_the_same_question_gets_a_new_answer_each_time(front, era):
    upstream = sdk_server()

    @upstream.tool()
    async def roll_call(ctx: Context) -> str:
        return " ".join([(await ctx.elicit("Who?", Name)).data.name for _ in range(3)])

    client = front(including(upstream))(era)
    assert client.value("roll_call", answers=[accept(name=name) for name in "abc"]) == "a b c"


def test_users_who_are_asked_at_once_get_their_own_results(front):
    clients = front(including(sdk_server()))

    def interview(user):
        return clients(user=user).value("interview", answers=[accept(name=user), SAMPLE])

    users = [f"user{n % 6}" for n in range(12)]
    with ThreadPoolExecutor(len(users)) as threads:
        assert list(threads.map(interview, users)) == [f"{user}: Hello" for user in users]


def test_an_unexpected_failure_after_a_question_is_reported_and_logged(front, caplog):
    upstream = sdk_server()

    @upstream.tool()
    async def garble(ctx: Context) -> str:
        await ctx.elicit("Who?", Name)
        return "\ud800"

    result = front(including(upstream))().call("garble", [accept(name="Ann")])
    assert result["isError"] and "The log has it" in text(result)
    assert "UnicodeEncodeError" in caplog.text


def strangers(front, upstream):
    """Clients of two workers that share a key, but no backplane."""
    for server in (new_server(secret="s"), new_server(secret="s")):
        state_of(server).name = "twin"
        server.include(upstream)
        yield front(server)(headers={"Host": "127.0.0.1"})


def test_an_answer_whose_worker_is_gone(front, monkeypatch):
    monkeypatch.setattr(timers, "patience", 0.2)
    monkeypatch.setattr(timers, "sign_of_life", 0.1)
    upstream = sdk_server()
    one, other = strangers(front, upstream)
    result = one_round(other, "interview", one_round(one, "interview"), accept(name="Ann"))
    assert result["isError"] and "worker that held this call is gone" in text(result)
    assert upstream.counts["interviews"] == 1


def test_a_question_of_a_modern_url_needs_no_worker(front, sdk_url):
    one, other = strangers(front, sdk_url + "/mcp")
    asked = one_round(one, "welcome")
    assert [*asked["inputRequests"]] == ["who"]
    assert text(one_round(other, "welcome", asked, accept(name="Ann"))) == "Welcome, Ann"
