import asyncio

import httpx2
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from tests.expose.test_every_host import failure, tools

KEY = {"X-Key": "open"}


@pytest.fixture
def view_host():
    return "fastapi"


def test_schemas(visit):
    listed = tools(visit())
    assert listed["find_things"]["description"] == "Find things by name."
    assert listed["find_things"]["inputSchema"]["properties"] == {
        "name": {"type": "string"},
        "limit": {"type": "integer", "maximum": 10, "description": "At most.", "default": 5},
    }
    put = listed["put_thing"]["inputSchema"]
    assert list(put["properties"]) == ["id", "body_id", "tenant", "part"]
    [(name, part)] = put["$defs"].items()  # Only what contains itself is not inlined.
    assert part["properties"]["parts"]["items"] == {"$ref": f"#/$defs/{name}"}
    assert listed["total"]["inputSchema"]["properties"]["body"]["type"] == "array"
    assert listed["total"]["outputSchema"]["properties"]["result"]["type"] == "array"


def test_calls(visit):
    wire = visit(headers=KEY)
    assert wire.value("find_things", name="a") == {"name": "a", "limit": 5}
    assert wire.value("total", body=[1, 2]) == [3]
    assert wire.value("by_form", name="a b") == ["a b", "open"]
    assert wire.value("put_thing", id=1, body_id=2)["id"] == 2
    assert {"put 1", "closed"} <= set(wire.value("events"))
    assert "no URL" in failure(wire, "find_things", name="mine")


def test_the_views_validation_speaks_of_the_tools_arguments(visit):
    wire = visit(headers=KEY)
    assert "- limit: Input should be less" in failure(wire, "find_things", name="a", limit=11)
    problems = failure(wire, "put_thing", id=1, body_id="x", part={"parts": []})
    assert "- body_id: Input should be a valid integer" in problems
    assert "- part.name: Field required" in problems


def test_a_header_comes_only_from_the_callers_request(visit):
    assert "Unknown argument" in failure(visit(), "find_things", name="a", **{"x-key": "open"})
    assert "header['x-key']: Field required" in failure(visit(), "find_things", name="a")
    assert failure(visit("ada", headers={"X-Key": "no"}), "find_things", name="a") == "Wrong key."


def test_the_tenant_is_fixed_in_a_body_too(visit):
    wire = visit(path="/t/acme/mcp", headers=KEY)
    assert wire.value("put_thing", id=1, body_id=2)["tenant"] == "acme"
    assert "Unknown argument" in failure(wire, "put_thing", id=1, body_id=2, tenant="other")


@pytest.mark.parametrize("view_host", ["starlette", "fastapi"])
def test_in_an_app_that_is_mounted_in_another(visit):
    assert visit("ada", path="/outer/eu/mcp").value("whoami")["path"] == "/outer/eu/whoami"


def test_the_user_whom_middleware_outside_the_app_found(visit):
    wire = visit(path="/outer/bare/mcp")
    wire.http.get(wire.url.replace("/outer/bare/mcp", "/log-in/ada"))
    assert wire.value("whoami") == {"user": "ada", "path": "/outer/bare/whoami"}


def test_a_mounted_apps_middleware_cannot_lead_to_another_route(visit):
    assert visit().value("get_bin", name="one") == "one"
    assert "no URL" in failure(visit(), "get_bin", name="every")


def test_a_commit_or_a_task_that_fails_after_the_response_is_an_error(visit, view_sites):
    wire = visit(headers=KEY)
    assert wire.value("save", commits=True, mails=True) == "Saved."
    for commits, mails in ((False, True), (True, False)):
        assert "may have taken effect" in failure(wire, "save", commits=commits, mails=mails)
    assert "save failed after its response" in view_sites("fastapi").log


def test_a_root_path_that_is_not_in_the_path(visit):
    assert visit("ada", headers={"X-Proxied": "yes"}).value("whoami")["path"] == "/whoami"


def test_a_route_of_a_mounted_app_with_a_query_model(visit):
    wire = visit()
    properties = tools(wire)["shelf"]["inputSchema"]["properties"]
    assert list(properties) == ["shelf", "sizes", "colour"]
    assert properties["shelf"]["enum"] == ["top", "low"]
    found = wire.value("shelf", shelf="top", sizes=[1, 2])
    assert found == ["top", [1, 2], "red", "/inner/shelves/top"]


def test_the_official_client_accepts_the_results(view_sites):
    url = view_sites("fastapi").url + "/mcp"

    async def main():
        async with (
            httpx2.AsyncClient(headers=KEY) as http,
            Client(streamable_http_client(url, http_client=http)) as client,
        ):
            await client.list_tools()
            part = {"name": "a", "parts": [{"name": "b"}]}
            put = await client.call_tool("put_thing", {"id": 1, "body_id": 1, "part": part})
            assert put.structured_content["part"]["parts"] == [{"name": "b", "parts": []}]
            total = await client.call_tool("total", {"body": [1, 2]})
            assert total.structured_content == {"result": [3]}

    asyncio.run(main())
