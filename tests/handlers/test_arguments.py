"""Arguments as real clients send them, and schemas as model APIs take them."""

import functools
from datetime import timedelta
from decimal import Decimal
from typing import Annotated, Literal, NotRequired, TypedDict

import fastapi
import pytest
from pydantic import Base64Bytes, BaseModel, Field
from starlette.testclient import TestClient

from mcp_asgi import ConfigurationError, Server, mcp_header
from mcp_asgi.testing import Client
from mcp_asgi_starlette import expose, mount
from tests.harness.calls import call, rpc, tools
from tests.harness.wire import text

TEXT, NULL = {"type": "string"}, {"type": "null"}


@pytest.fixture
def mcp():
    return Server("test")


def taking(annotation, default=...):
    def show(it=default):
        return repr(it)

    show.__annotations__["it"] = annotation
    show.__defaults__ = None if default is ... else (default,)
    mcp = Server("test")
    mcp.tool(show)
    return mcp


class Page(BaseModel):
    size: int = 10
    code: str | None = None


class Changes(TypedDict):
    note: NotRequired[str | None]


class Attachment(BaseModel):
    data: bytes = Field(max_length=2)


@pytest.mark.parametrize(
    ("annotation", "default", "published"),
    [
        (str | None, None, TEXT),
        (Literal["a", None], None, TEXT | {"enum": ["a"]}),
        (str | None, "a", {"anyOf": [TEXT, NULL], "default": "a"}),
        (str | None, ..., {"anyOf": [TEXT, NULL]}),
        (Changes, ..., {"type": "object", "properties": {"note": {"anyOf": [TEXT, NULL]}}}),
        (Literal["a"], ..., TEXT | {"enum": ["a"]}),
        (Literal[1, 2], ..., {"type": "integer", "description": "One of: [1,2]"}),
        (Decimal, ..., TEXT | {"description": "A decimal number."}),
        (bytes, ..., TEXT | {"contentEncoding": "base64", "description": "Base64."}),
        (Annotated[str, Field(pattern="^[a-z]+$")], ..., TEXT | {"pattern": "^[a-z]+$"}),
        (Annotated[str, Field(pattern="(?i)a")], ..., TEXT | {"description": "Must match: (?i)a"}),
    ],
)
def test_what_is_published(annotation, default, published):
    assert (
        tools(taking(annotation, default))["show"]["inputSchema"]["properties"]["it"] == published
    )


@pytest.mark.parametrize(
    ("annotation", "default", "sent", "received"),
    [
        (int, 10, None, 10),
        (int, 10, "", 10),
        (int, 10, "null", 10),
        (str, "a", "", ""),
        (int | None, 10, None, None),
        (str | None, None, None, None),
        (Literal["a", 1], "a", None, "a"),
        (list[Page], ..., [{"size": None, "code": 7}], [Page(code="7")]),
        (str, ..., -1, "-1"),
        (int | str, ..., 1.0, 1),
        (Literal["1", "2"], ..., 2, "2"),
        (timedelta, ..., 60.0, timedelta(minutes=1)),
        (dict[str, timedelta], ..., '{"a": 60}', {"a": timedelta(minutes=1)}),
        (Decimal, ..., 1.5, Decimal("1.5")),
        (list[Decimal], ..., '["1.10", 2]', [Decimal("1.10"), Decimal(2)]),
        (bytes, ..., "//4=", b"\xff\xfe"),
        (bytes | None, None, "__4", b"\xff\xfe"),
        (list[Attachment], ..., [{"data": "//4="}], [Attachment(data=b"\xff\xfe")]),
        (list[bytes], ..., ["YQ=="] * 5000, [b"a"] * 5000),
        (Base64Bytes, ..., "WVE9PQ==", b"YQ=="),
        (str | bytes, ..., "text", "text"),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_what_the_tool_gets(annotation, default, sent, received):
    assert text(call(taking(annotation, default), "show", it=sent)) == repr(received)


@pytest.mark.parametrize(
    ("annotation", "sent", "cause"),
    [
        (int, None, "valid integer"),
        (str, 1.0, "valid string"),
        (str, True, "valid string"),
        (str, 2**53, "valid string"),
        (Literal[1, 2], 3, "1 or 2"),
        (Annotated[str, Field(pattern="(?i)a")], "b", "match pattern"),
        (Page, {"sise": None}, "Did you mean 'size'"),
        (Page, {"random_string": "x"}, "Unknown"),
        (bytes, "é!", "not base64"),
        (Attachment, {"data": "YWJj"}, "at most 2 bytes"),
    ],
)
def test_what_is_refused(annotation, sent, cause):
    result = call(taking(annotation), "show", it=sent)
    assert result["isError"] and cause in text(result)


def test_only_the_dummy_argument_is_dropped(mcp):
    mcp.tool(lambda: "purged", name="purge")
    assert text(call(mcp, "purge", random_string="x")) == "purged"
    assert "dry_run: Unknown" in text(call(mcp, "purge", dry_run=True))
    assert "random_string: Unknown" in text(call(taking(int, 1), "show", random_string="x"))


def test_views_get_the_same_treatment(mcp):
    app = fastapi.FastAPI()

    @app.get("/find")
    def find(code: str, limit: int = 10, note: str | None = None):
        return [code, limit, note]

    @app.get("/ping")
    def ping():
        return "pong"

    @app.patch("/edit")
    def edit(page: Page):
        return page.model_dump(exclude_unset=True)

    mount(app, mcp, auth=None)
    expose(app, mcp, find, ping, edit)
    client = Client(TestClient(app))
    assert client.call("find", code=1, limit=None, note=None).value == ["1", 10, None]
    assert client.call("ping", random_string="x").value == "pong"
    assert client.call("edit", code=None, size=None).value == {"code": None}
    assert tools(mcp)["find"]["inputSchema"]["properties"]["note"] == TEXT


def fetch(table: str, id: int, **options):
    return f"{table} {id}"


def fetch_one(table: str, id: int):
    return fetch(table, id)


def decorated(function):
    return functools.wraps(function)(lambda **given: function(**given))


@pytest.mark.parametrize("function", [fetch, fetch_one])
@pytest.mark.parametrize(
    "bind",
    [
        lambda f: functools.partial(f, table="t"),
        lambda f: functools.partial(f, "t"),
        lambda f: functools.update_wrapper(functools.partial(f, table="t"), f),
        lambda f: functools.update_wrapper(functools.partial(f, "t"), f),
        lambda f: decorated(functools.partial(f, table="t")),
        lambda f: functools.partial(decorated(functools.partial(f, table="x")), table="t"),
    ],
)
def test_what_a_partial_binds_cannot_be_set(mcp, function, bind):
    mcp.tool(bind(function), name="get")
    mcp.prompt(bind(function), name="get")
    assert list(tools(mcp)["get"]["inputSchema"]["properties"]) == ["id"]
    assert text(call(mcp, "get", id=1)) == "t 1"
    assert "- table: " in text(call(mcp, "get", id=1, table="users"))
    refused = rpc(mcp, "prompts/get", name="get", arguments={"id": "1", "table": "users"})
    assert "- table: " in refused["message"]
    with pytest.raises(ConfigurationError, match="lists 'table'"):
        mcp.tool(bind(function), name="raw", input_schema={"properties": {"table": TEXT}})


def test_a_header_that_servers_would_drop():
    with pytest.raises(ConfigurationError, match=r"Write mcp_header\('Tenant-Id'\)"):
        taking(Annotated[str, mcp_header("tenant_id")])


@pytest.mark.parametrize(
    ("options", "warning"),
    [
        ({"name": "orders.list"}, "refuses the name"),
        ({"name": "a" * 65}, "refuses the name"),
        ({"name": "2fa"}, "Gemini"),
        ({"name": "a", "input_schema": {"properties": {"größe": TEXT}}}, "größe"),
        ({"name": "a", "input_schema": {"anyOf": [{}]}}, "top level"),
    ],
)
def test_what_model_apis_refuse_gets_a_warning(mcp, options, warning):
    with pytest.warns(UserWarning, match=warning):
        mcp.tool(lambda **given: "ok", **options)
    assert text(call(mcp, options["name"])) == "ok"


def test_a_prefix_can_make_a_name_too_long(mcp):
    with pytest.warns(UserWarning, match="refuses the name"):
        mcp.include(taking(int), "a" * 60)
