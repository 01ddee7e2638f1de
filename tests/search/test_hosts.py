"""Unlisted tools on real servers, for clients of every era."""

import asyncio
import json
from contextlib import ExitStack

import httpx2
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from tests.harness.processes import SERVERS, serve
from tests.harness.wire import ERAS, MODERN, RpcError, Wire, accept, text
from tests.search.support import THREE, found

eras = pytest.mark.parametrize("era", ERAS)


@pytest.fixture(scope="module", params=["django-wsgi", "django-fast", "flask", "fastapi"])
def host(request):
    return request.param


@pytest.fixture(scope="module")
def site(host, tmp_path_factory):
    env = {"SEARCH_HOST": host, "SEARCH_FOLDER": str(tmp_path_factory.mktemp(host))}
    with serve(SERVERS[host], "tests.search.site:app", env=env) as process:
        yield process


@pytest.fixture
def visit(site):
    with ExitStack() as stack:
        yield lambda token="ann", era=MODERN: stack.enter_context(
            Wire(site.url + "/mcp", era, {"Authorization": f"Bearer {token}"})
        )


def test_the_official_client_finds_a_view_and_calls_it(site):
    async def use():
        async with (
            httpx2.AsyncClient(headers={"Authorization": "Bearer ann"}) as http,
            Client(streamable_http_client(site.url + "/mcp", http_client=http)) as client,
        ):
            assert [tool.name for tool in (await client.list_tools()).tools] == THREE
            result = await client.call_tool("search_tools", {"query": "show me a bill"})
            tool = result.structured_content["tools"][0]
            assert tool["inputSchema"]["required"] == ["number"]
            arguments = {"name": tool["name"], "arguments": {"number": 7}}
            return await client.call_tool(tool["callWith"], arguments)

    assert json.loads(asyncio.run(use()).content[0].text) == {"number": 7}


def test_guards_and_a_views_own_permissions_hide_tools_and_refuse_calls(visit):
    ann, staff = visit(), visit("staff")
    assert set(found(staff)) - set(found(ann)) == {"audit_orders", "secret_invoices"}
    for name in ("audit_orders", "secret_invoices"):
        assert name not in found(ann, name)
        assert ann.call("call_read_tool", name=name)["isError"]
        assert not staff.call("call_read_tool", name=name).get("isError")


@eras
def test_a_question_is_asked_and_the_body_runs_once(visit, era):
    wire, number = visit(era=era), ERAS.index(era)
    call = {"name": "cancel_order", "arguments": json.dumps({"number": number})}
    assert text(wire.call("call_tool", [accept(yes=True)], **call)) == f"{number}: True"
    assert [each["params"]["message"] for each in wire.questions] == [f"Cancel {number}?"]
    assert wire.value("call_read_tool", name="count_runs").count(f"cancel {number}") == 1


@eras
def test_progress_arrives(visit, era):
    wire = visit(era=era)
    result = wire.call("call_read_tool", _meta={"progressToken": "p"}, name="export_orders")
    assert text(result) == "export_orders"
    assert [each["params"]["progress"] for each in wire.notifications] == [1, 2]


@eras
def test_a_missing_scope_makes_the_client_step_up(visit, era):
    call = {"name": "refund_order", "arguments": {"number": 1}}
    with pytest.raises(RpcError) as refusal:
        visit(era=era).call("call_tool", **call)
    assert refusal.value.status == 403
    assert 'scope="refunds"' in refusal.value.headers["www-authenticate"]
    assert visit("ann+refunds", era).value("call_tool", **call) == "refunded 1"


def test_search_names_the_scopes_that_are_missing(visit):
    for token, missing in (("ann", ["refunds"]), ("ann+refunds", None)):
        tool = visit(token).value("search_tools", query="refund")["tools"][0]
        assert (tool["name"], tool.get("missingScopes")) == ("refund_order", missing)


def test_a_read_only_token_sees_and_runs_only_what_reads(visit):
    reader = visit("reader+refunds")
    assert [tool["name"] for tool in reader.request("tools/list")["tools"]] == THREE[:2]
    assert set(found(reader)) == {"count_runs", "export_orders", "read_invoice"}
    for caller in THREE[1:]:
        assert reader.call(caller, name="refund_order", arguments={"number": 1})["isError"]
    assert reader.value("call_read_tool", name="export_orders") == "export_orders"


@pytest.mark.parametrize("host", ["django-wsgi"], indirect=True)
def test_a_failure_rolls_the_transaction_back(visit):
    wire = visit()
    failed = wire.call("call_tool", name="add_group", arguments={"name": "a", "fail": True})
    assert text(failed) == "No."
    assert wire.value("call_tool", name="add_group", arguments={"name": "b"}) == ["b"]
