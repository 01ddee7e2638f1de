"""What `search_tools` finds, in which order, and at what cost in guards."""

import random

import flask
import pytest

from mcp_asgi import Server
from mcp_asgi.testing import Client
from mcp_asgi_flask import expose, mount
from tests.gateway.support import serving
from tests.search.support import found, server_with

LIBRARY = {
    "list_books": "",
    "getBook": "",
    "book_create": "",
    "book_partial_update": "",
    "book_destroy": "",
    "book_cover_image_create": "",
    "loan_checkout": "Lend a book to a reader.",
    "loan_renew": "Give a reader three more weeks.",
    "list_categories": "",
    "shelf_revert": "",
    "menu": "Today's dishes in the café.",
    "chumon": "注文を検索します",
    "parseISBNCode": "",
}


@pytest.fixture(scope="module")
def library():
    return Client(server_with(LIBRARY))


@pytest.mark.parametrize(
    ("query", "best"),
    [
        ("list books", "list_books"),
        ("get book", "getBook"),
        ("add a new book", "book_create"),
        ("fix the title of a book", "book_partial_update"),
        ("removing books", "book_destroy"),
        ("upload a photo", "book_cover_image_create"),
        ("check out", "loan_checkout"),
        ("renewal", "loan_renew"),
        ("more weeks", "loan_renew"),
        ("category", "list_categories"),
        ("roll the last step back", "shelf_revert"),
        ("CAFE", "menu"),
        ("注文の一覧", "chumon"),
        ("isbn", "parseISBNCode"),
    ],
)
def test_the_best_match_comes_first(library, query, best):
    assert found(library, query)[0] == best


def test_an_exact_name_comes_first_even_if_it_has_no_word_to_find():
    client = Client(server_with({"order_order": "Order.", "order": "", "to": ""}))
    assert (found(client, "order")[0], found(client, " to ")) == ("order", ["to"])


def test_a_question_prefers_a_tool_that_reads():
    mcp = server_with({"loan_a": ""})
    mcp.tool(lambda: 1, name="loan_b", read_only=True, listed=False)
    client = Client(mcp)
    assert (found(client, "loan")[0], found(client, "which loans")[0]) == ("loan_a", "loan_b")


def test_a_match_is_the_tools_listing_and_says_how_to_call_it():
    def lend(isbn: str, weeks: int | None = None) -> list[int]:
        """Lend a book."""

    listed, unlisted = Server("listed"), Server("unlisted")
    listed.tool(lend)
    unlisted.tool(lend, listed=False)
    expected = Client(listed).tools()["lend"] | {"callWith": "call_tool"}
    assert Client(unlisted).call("search_tools", query="isbn").value == {"tools": [expected]}


def test_no_match_says_what_to_do(library):
    result = library.call("search_tools", query="zeppelin").value
    assert result["tools"] == [] and "other words" in result["note"]


def test_limit_and_offset():
    names = [f"tool_{n}" for n in range(50)]
    client = Client(server_with(dict.fromkeys(names, "")))
    first = client.call("search_tools").value
    assert (len(first["tools"]), first["more"]) == (5, names[5:20])
    assert found(client, offset="40") == names[40:]
    assert len(client.call("search_tools", limit=999).value["tools"]) == 20
    assert client.call("search_tools", limit=0).is_error


def test_any_text_is_a_query(library):
    pick = random.Random(15).choices
    scraps = ["book", " ", "\0", "_", "(", "\\", "é", "\u0301", "İ", "注", "ß", "up", "A" * 9000]
    for _ in range(200):
        assert set(found(library, "".join(pick(scraps, k=6)))) <= LIBRARY.keys()


def test_only_the_guards_of_what_is_reached_run_and_each_once():
    mcp, ran = Server("guarded"), []

    def guard(name, verdict):
        return lambda request: ran.append(name) or verdict

    shared = guard("shared", True)
    for n in range(1000):
        guards = [shared, guard(n, n % 2 == 1)]
        mcp.tool(lambda: 1, name=f"tool_{n}", guards=guards, listed=False)
    with serving(mcp) as connect:
        connect().request("tools/list")
        assert ran == []
        assert found(connect(), "tool") == [f"tool_{n}" for n in range(1, 40, 2)]
    assert ran == ["shared", *range(40)]


def test_a_guard_that_breaks_hides_its_tool(caplog):
    with serving(server_with({"secret": ""}, guards=[lambda request: 1 / 0])) as connect:
        assert found(connect(), "secret") == []
    assert "ZeroDivisionError" in caplog.text


def test_a_mounts_tenant_is_no_argument():
    app, mcp = flask.Flask(__name__), Server("tenants")

    @app.get("/<tenant>/books/<int:id>")
    def read_book(tenant, id):
        return [tenant, id]

    mount(app, mcp, "/<tenant>/mcp", auth=None)
    expose(app, mcp, read_book, listed=False)
    client = Client(app.test_client(), "/north/mcp")
    [tool] = client.call("search_tools", query="book").value["tools"]
    assert list(tool["inputSchema"]["properties"]) == ["id"]
    assert client.call("call_read_tool", name="read_book", arguments={"id": 1}).value == [
        "north",
        1,
    ]
