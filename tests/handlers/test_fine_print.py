"""Rules of the specification that the conformance runner does not try."""

import asyncio
from typing import Literal

import jsonschema
import pytest
from werkzeug.test import Client as HttpClient

from mcp_asgi import (
    Ask,
    AskModel,
    Contents,
    Context,
    EmbeddedResource,
    Message,
    ResourceLink,
    Server,
    wsgi_app,
)
from mcp_asgi.testing import Client
from tests.harness.calls import call, rpc, tools
from tests.harness.wire import HEADERS, accept


@pytest.fixture
def mcp():
    return Server("test")


def test_what_depends_on_an_answer_is_not_cached(mcp):
    @mcp.resource("me://", cache_ttl=60, cache_scope="public")
    def me(ctx: Context) -> str:
        return ctx.elicit("Name?", str, key="name", upfront=True)

    result = rpc(mcp, "resources/read", uri="me://", inputResponses={"name": accept(value="Ada")})
    assert (result["ttlMs"], result["cacheScope"]) == (0, "private")


def test_a_timeout_is_not_taken_for_a_missing_resource(mcp):
    @mcp.resource("slow://", timeout=0.05)
    async def slow() -> str:
        await asyncio.sleep(10)

    assert rpc(mcp, "resources/read", uri="slow://")["code"] == -32603


def test_a_wrapped_raw_schema_keeps_its_references(mcp):
    schema = {"$schema": "http://json-schema.org/draft-07/schema#", "type": "array"}
    schema |= {"items": {"$ref": "#/definitions/n"}, "definitions": {"n": {"type": "integer"}}}
    mcp.tool(lambda: [1], name="numbers", output_schema=schema)
    result = call(mcp, "numbers")["structuredContent"]
    jsonschema.validate(result, tools(mcp)["numbers"]["outputSchema"])
    assert result == {"result": [1]}


def test_a_model_is_sent_resources_as_text(mcp):
    blocks = [ResourceLink("a://b", "b"), EmbeddedResource(Contents("a://b", "inside"))]
    mcp.tool(
        lambda ctx: ctx.sample([Message("user", each) for each in blocks]).text,
        name="ask",
        read_only=True,
    )
    [question] = Client(mcp).call("ask", answers=["ok"]).questions
    assert [each["content"]["text"] for each in question["messages"]] == ["b: a://b", "inside"]


def test_questions_that_a_client_does_not_support(mcp):
    mcp.tool(
        lambda ctx: ctx.ask(Ask("Which?", list[Literal["a", "b"]])), name="several", idempotent=True
    )
    mcp.tool(lambda ctx: ctx.can_ask(AskModel("?", include_context="allServers")), name="context")
    assert Client(mcp, version="2025-06-18").call("several").is_error
    assert Client(mcp).call("several", answers=[{"value": ["a"]}]).value == [["a"]]
    assert call(mcp, "context")["structuredContent"] == {"result": False}


STALE = {"jsonrpc": "2.0", "id": 7, "result": {}}
NOTE = {"jsonrpc": "2.0", "method": "notifications/initialized"}


@pytest.mark.parametrize(
    ("body", "version", "status"),
    [(STALE, "2025-03-26", 410), ([STALE], "2025-03-26", 410), (NOTE, "junk", 400)],
)
def test_what_is_not_a_request_is_refused_by_status_and_without_an_id(mcp, body, version, status):
    headers = HEADERS | {"MCP-Protocol-Version": version}
    response = HttpClient(wsgi_app(mcp, auth=None)).post("/mcp", json=body, headers=headers)
    assert (response.status_code, response.json["id"]) == (status, None)
