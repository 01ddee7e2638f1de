"""Everything passes through, from each kind of upstream to clients of both eras."""

import os

import pytest

from tests.gateway.support import (
    BOTH,
    SAMPLE,
    SDK_COMMAND,
    crude,
    heard,
    including,
    listen,
    names,
    serving,
)
from tests.gateway.upstreams import sdk_server
from tests.harness.processes import eventually
from tests.harness.wire import META, MODERN, RpcError, accept, text

KINDS = "object object-modern stdio-legacy stdio-modern http http-legacy http-modern sse".split()  # noqa: SIM905


@pytest.fixture(scope="module", params=KINDS)
def kind(request):
    return request.param


@pytest.fixture(scope="module")
def clients(kind, sdk_url):
    way, _, era = kind.partition("-")
    ways = {"stdio": SDK_COMMAND, "http": sdk_url + "/mcp", "sse": sdk_url + "/events"}
    server = including(ways.get(way) or sdk_server(), "up", era=era or "auto", wait=60)
    with serving(server) as clients:
        yield clients


@pytest.fixture(params=BOTH)
def client(request, clients):
    return clients(request.param)


def test_tools(client):
    tools = {tool["name"]: tool for tool in client.request("tools/list")["tools"]}
    assert tools["up_add"]["inputSchema"]["required"] == ["a", "b"]
    assert client.value("up_add", a=1, b=2) == 3
    assert client.call("up_add", a="x", b=2)["isError"]
    for unknown in ("add", "up_nothing"):
        with pytest.raises(RpcError, match="Unknown tool"):
            client.call(unknown)


def test_arguments_that_are_mirrored_in_headers(client):
    message = client.message("tools/call", name="up_where", arguments={"region": "north"})
    assert text(client.finish(client.post(message, {"Mcp-Param-Region": "north"}))) == "north"


def test_resources_prompts_and_completions(client):
    assert names(client, "resources") == ["up_index"]
    [template] = client.request("resources/templates/list")["resourceTemplates"]
    assert template["uriTemplate"] == "notes://{id}"
    for uri, expected in [("notes://index", "all notes"), ("notes://7", "note 7")]:
        assert client.request("resources/read", uri=uri)["contents"][0]["text"] == expected
    with pytest.raises(RpcError) as missing:
        client.request("resources/read", uri="other://1")
    assert missing.value.code == (-32602 if client.era == MODERN else -32002)

    prompt = client.request("prompts/get", name="up_review", arguments={"topic": "tea"})
    assert prompt["messages"][0]["content"]["text"] == "Review tea"
    for ref, expected in [
        ({"type": "ref/prompt", "name": "up_review"}, "review:t"),
        ({"type": "ref/resource", "uri": "notes://{id}"}, "notes://{id}:t"),
    ]:
        found = client.request("completion/complete", ref=ref, argument={"name": "x", "value": "t"})
        assert found["completion"]["values"] == [expected]


def test_progress_and_logs_come_before_the_result(client):
    meta = {"progressToken": "mine"} | ({META + "logLevel": "info"} if client.era == MODERN else {})
    assert text(client.call("up_work", _meta=meta)) == "state"
    *progress, log = [each["params"] for each in client.notifications]
    assert [(each["progressToken"], each["message"]) for each in progress] == [
        ("mine", f"step {step}") for step in (1, 2, 3)
    ]
    assert (log["level"], log["data"]) == ("warning", "nearly")


def test_a_question(client):
    before = client.value("up_count", name="greetings")
    assert client.value("up_greet", answers=[accept(name="Ann")]) == "Hello, Ann"
    assert [each["params"]["message"] for each in client.questions] == ["Who are you?"]
    assert client.value("up_count", name="greetings") == before + 1


def test_questions_in_mid_call_do_not_run_it_again(client, kind):
    if kind.endswith("modern") or (kind, client.era) == ("http", MODERN):
        with pytest.raises(RpcError, match="no back-channel"):  # As without the gateway.
            client.call("up_interview")
        return
    before = client.value("up_count", name="interviews")
    result = client.call("up_interview", [accept(name="Ann"), SAMPLE], {"progressToken": 1})
    assert text(result) == "Ann: Hello"
    assert [each["params"]["progress"] for each in client.notifications] == [1]
    assert client.value("up_count", name="interviews") == before + 1
    assert client.value("up_interview", answers=[{"action": "decline"}]) == "decline"


def test_cancellation(client):
    events = client.start("tools/call", name="up_hang", _meta={"progressToken": 1})
    heard(events, "notifications/progress")
    id = client.last["id"]
    assert client.value("up_count", name="hanging") == 1
    if client.era == MODERN:
        events.close()
    else:
        client.notify("notifications/cancelled", requestId=id)
    eventually(lambda: client.value("up_count", name="hanging") == 0, 30)


def test_changes(client):
    name = "tool" + os.urandom(4).hex()
    assert "up_" + name not in names(client)
    events = listen(client, "notes://7")
    client.value("up_grow", name=name)
    heard(events, "notifications/tools/list_changed")
    assert client.value("up_" + name) == "new"
    client.value("up_touch", uri="notes://7")
    assert heard(events, "notifications/resources/updated")["params"]["uri"] == "notes://7"


def test_an_old_client_gets_blocks_that_it_knows(clients):
    assert text(clients("2025-03-26").call("up_link")) == "first: notes://1"
    assert clients().call("up_link")["content"][0]["type"] == "resource_link"


@pytest.mark.parametrize("era", BOTH)
def test_fields_and_content_types_that_nobody_knows_yet(front, era):
    """The SDK's `Client` rejects this result, which is why the gateway is not built on it."""
    sent = {
        "content": [{"type": "video", "uri": "v:1"}, {"type": "text", "text": "", "new": None}],
        "future": {"a": [1]},
        "_meta": {"example.com/trace": 7},
    }
    result = front(including(crude()))(era).call("pid", result=sent)
    assert result["content"] == sent["content"] and result["future"] == sent["future"]
    assert result["_meta"]["example.com/trace"] == 7
