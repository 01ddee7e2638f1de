"""Arguments as models really write them, and results as apps really return them."""

import re

import pytest

from tests.harness.sites import DJANGO, PROGRESS, tag
from tests.harness.wire import MODERN, RpcError, text


def error_of(result):
    assert result["isError"] is True
    assert "structuredContent" not in result
    return text(result)


def test_json_in_a_string_is_decoded_only_where_a_string_does_not_fit(site):
    wire = site.wire()
    shipped = wire.value("ship", to='{"city": "[1]"}', parcels='[{"weight": "2"}]', speed="fast")
    assert shipped == "[1] 0 [2.0] fast"
    assert wire.value("echo", text='{"city": "Oslo"}') == '{"city": "Oslo"}'
    assert text(wire.request("tools/call", name="echo", arguments='{"text": "hi"}')) == "hi"


def test_a_misspelt_argument_stops_the_tool(site):
    wire, mark = site.wire(), tag()
    problem = error_of(wire.call("purge", tag=mark, dryrun=True))
    assert "dryrun: Unknown argument. Did you mean 'dry_run'?" in problem
    assert site.journal(mark) == []
    assert "to.flor: Unknown" in error_of(wire.call("ship", to={"city": "Oslo", "flor": 2}))
    assert wire.value("purge_leniently", tag=mark, dryrun=True) is False


def test_numbers(site):
    wire = site.wire()
    assert [wire.value("add", a=a) for a in (3, "3", 3.0)] == [4, 4, 4]
    for wrong in (True, "true", 3.5, None, "three"):
        assert "- a: " in error_of(wire.call("add", a=wrong))


def test_all_problems_are_listed_with_their_paths(site):
    result = site.wire().call("ship", to={"floor": -1}, parcels=[{"weight": True}], speed=1, x=1)
    paths = re.findall(r"^- (\S+):", error_of(result), re.MULTILINE)
    assert sorted(paths) == ["parcels[0].weight", "speed", "to.city", "to.floor", "x"]


def test_schemas_are_inlined(site):
    tools = {tool["name"]: tool for tool in site.wire().request("tools/list")["tools"]}
    schema = tools["ship"]["inputSchema"]
    assert (schema["type"], schema["required"]) == ("object", ["to"])
    assert schema["properties"]["parcels"]["items"]["required"] == ["weight"]
    assert "$ref" not in str(tools)
    assert all(
        tool["outputSchema"]["type"] == "object"
        for tool in tools.values()
        if "outputSchema" in tool
    )
    injected = {"request", "ctx", "user", "db", "response", "tasks", "sure"}
    assert not any(injected & set(tool["inputSchema"]["properties"]) for tool in tools.values())


def test_structured_content_is_an_object(site, era):
    wire = site.wire(era)
    expected = {"list": {"result": [1, 2]}, "number": {"result": 3}, "dict": {"a": "1.5"}}
    for kind, data in expected.items():
        assert wire.call("untyped", kind=kind)["structuredContent"] == data
    assert wire.call("untyped", kind="none")["content"] == []
    whole = wire.call("untyped", kind="whole")
    assert (text(whole), whole["structuredContent"]) == ("Seven", {"n": 7})
    assert whole["_meta"]["example.com/k"] == 1
    assert wire.value("receipt") == {
        "total": "1.10",
        "id": "00000000-0000-0000-0000-000000000001",
        "day": "2026-01-02",
        "speed": "fast",
    }


def test_blocks_that_an_older_client_does_not_know(site):
    def kinds(era):
        return [block["type"] for block in site.wire(era).call("untyped", kind="blocks")["content"]]

    assert kinds(MODERN) == kinds("2025-06-18") == ["audio", "resource_link"]
    assert kinds("2025-03-26") == ["audio", "text"]
    assert kinds("sse") == ["resource", "text"]


@pytest.mark.logs("pydantic_core.", "UnicodeEncodeError", "NaN or infinity", "DecodeError")
def test_what_json_cannot_carry(site, era):
    wire = site.wire(era)
    for kind in ("object", "surrogate", "nested surrogate", "bytes"):
        assert "Internal error" in error_of(wire.call("untyped", kind=kind))
    assert "Internal error" in error_of(wire.call("not_a_number"))
    assert "secret" not in error_of(wire.call("wrong_type"))


def test_line_breaks_of_every_kind_are_escaped(site):
    wire = site.wire()
    message = wire.message("tools/call", name="untyped", arguments={"kind": "breaks"})
    events = wire.post(message)
    assert len(events.response.text.splitlines()) == 1
    assert text(events.next()["result"]) == "a\u2028b\u2029c\x85d\re\nf\x0bg"


@pytest.mark.parametrize("meta", [None, PROGRESS])
@pytest.mark.contract
@pytest.mark.logs("postgres://user:secret@db", "Internal error")
def test_unexpected_errors_go_to_the_log_alone(site, era, meta):
    wire = site.wire(era)
    assert error_of(wire.call("fail", how="expected", _meta=meta)) == "Out of stock."
    for how in ("unexpected", "exit", "cancelled"):
        message = error_of(wire.call("fail", how=how, _meta=meta))
        assert "secret" not in message
        reference = re.search(r"[0-9a-f]{12}", message)[0]
        assert "postgres://user:secret@db" in site.log.partition(reference)[2]


@pytest.mark.hosts("flask", *DJANGO)
@pytest.mark.logs("Declare a pydantic model")
def test_orm_objects_are_read_through_a_type_or_refused(site):
    wire = site.wire(user="bob")
    assert wire.value("row") in ({"username": "bob"}, {"text": "hello"})
    assert "secret" not in error_of(wire.call("row_undeclared"))
    assert "Declare a pydantic model" in site.log


@pytest.mark.hosts(*DJANGO)
def test_querysets_and_lazy_strings(site):
    wire = site.wire(user="bob")
    assert wire.value("rows") == wire.value("values") == [{"username": "bob"}]
    assert wire.value("lazy") == [wire.value("lazy_untyped", nested=True)] == [{"text": "Ja"}]
    assert wire.value("lazy_untyped", nested=False) == "Ja"


@pytest.mark.hosts(*DJANGO)
def test_relations_and_validation_errors(site):
    wire = site.wire(user=(name := tag()))
    assert wire.value("join", name=name) == {"username": name, "groups": [{"name": name}]}
    assert error_of(wire.call("join", name=name)).startswith("name: ")


def read(wire, uri):
    return wire.request("resources/read", uri=uri)["contents"][0]


def test_resources(site, era):
    wire = site.wire(era)
    assert read(wire, "orders://7") == {
        "uri": "orders://7",
        "mimeType": "application/json",
        "text": '{"city":"City 7","floor":0}',
    }
    assert read(wire, "logo://") == {"uri": "logo://", "mimeType": "image/png", "blob": "iVBORw=="}
    assert read(wire, "files://a%20b%2Fc")["text"] == "a b/c 0"
    assert read(wire, "tree://a/raw/b/raw?lines=3")["text"] == "a/raw/b 3"
    for uri in ("orders://0", "nope://1"):
        with pytest.raises(RpcError) as caught:
            read(wire, uri)
        assert caught.value.code == (-32602 if era == MODERN else -32002)
        assert caught.value.data == {"uri": uri}


def test_a_variable_never_climbs(site):
    wire = site.wire("2025-11-25")
    climbing = ["..", "%2e%2e", "..%2Fa", "a%2F..%2F..", "%2Fetc", "..%5Ca", "a/b", "a%00", "%ff"]
    uris = [f"files://{each}" for each in climbing] + ["tree://a/../../b/raw", "tree:///etc/raw"]
    for uri in [*uris, "tree://" + "a/" * 1_000_000]:
        with pytest.raises(RpcError) as caught:
            read(wire, uri)
        assert caught.value.code == -32002


def test_cache_hints_are_for_2026_alone(site):
    logo = site.wire().request("resources/read", uri="logo://")
    assert (logo["ttlMs"], logo["cacheScope"]) == (60_000, "public")
    assert site.wire().request("resources/read", uri="orders://1")["cacheScope"] == "private"
    assert set(site.wire("2025-11-25").request("resources/read", uri="logo://")) == {"contents"}


def test_prompts_and_completions(site, era):
    wire = site.wire(era)
    got = wire.request("prompts/get", name="review", arguments={"topic": "7", "words": "3"})
    message = {"role": "user", "content": {"type": "text", "text": "Review 7 in 3 words"}}
    assert got["messages"] == [message]
    with pytest.raises(RpcError, match="topic: Field required"):
        wire.request("prompts/get", name="review")

    def complete(name, value):
        ref, context = {"type": "ref/prompt", "name": "review"}, {"arguments": {"tone": "!"}}
        argument = {"name": name, "value": value}
        return wire.request("completion/complete", ref=ref, argument=argument, context=context)

    topics = complete("topic", "t")["completion"]
    assert (topics["values"][:2], len(topics["values"])) == (["t0!", "t1!"], 100)
    assert (topics["total"], topics["hasMore"]) == (150, True)
    assert complete("tone", "K")["completion"]["values"] == ["kind", "keen"]


def test_pages(site, era):
    wire = site.wire(era, path="/strict")
    first = wire.request("tools/list")
    second = wire.request("tools/list", cursor=first["nextCursor"])
    names = [tool["name"] for tool in first["tools"] + second["tools"]]
    assert (names, "nextCursor" in second) == (["add", "gated", "gated_async", "refund"], False)
    with pytest.raises(RpcError, match="Invalid cursor"):
        wire.request("tools/list", cursor="nope")
