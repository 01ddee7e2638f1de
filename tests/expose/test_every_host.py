import base64
import json

import pytest

from tests.expose.common import PNG
from tests.harness.matrix import extra
from tests.harness.wire import ERAS, RpcError, text


@pytest.fixture(
    params=["django-wsgi", extra("django-asgi"), "django-fast", "flask", "starlette", "fastapi"]
)
def view_host(request):
    return request.param


def tools(wire):
    return {tool["name"]: tool for tool in wire.request("tools/list")["tools"]}


def failure(wire, tool, /, **arguments):
    result = wire.call(tool, **arguments)
    assert result.get("isError"), result
    assert "SECRET" not in json.dumps(result)
    assert "structuredContent" not in result
    return text(result)


def status(wire, tool, /, **arguments):
    with pytest.raises(RpcError) as caught:
        wire.call(tool, **arguments)
    return caught.value.status


def test_listing(visit):
    listed = tools(visit())
    assert not {"secret", "log_in", "guarded_item"} & listed.keys()
    assert listed["whoami"]["description"] == "Say who is calling."
    assert listed["whoami"]["annotations"] == {"readOnlyHint": True}
    assert listed["remember"]["annotations"] == {"readOnlyHint": False}
    assert listed["order"]["description"] == "GET /t/{tenant}/orders/{number}"
    assert listed["order"]["inputSchema"] == {
        "type": "object",
        "properties": {"tenant": {"type": "string"}, "number": {"type": "integer"}},
        "required": ["tenant", "number"],
        "additionalProperties": False,
    }
    echo = listed["echo"]["inputSchema"]
    assert list(echo["properties"]) == ["id", "query_id", "tags", "body_id", "count", "to"]
    assert "$ref" not in json.dumps(echo)


@pytest.mark.parametrize("era", ERAS)
def test_runs_as_the_caller(visit, era):
    assert visit("ada", era=era).value("whoami") == {"user": "ada", "path": "/whoami"}
    assert visit(token="bob", era=era).value("whoami")["user"] == "bob"
    assert visit(token="ada", era=era).value("staff") == "Welcome."
    assert failure(visit("bob", era=era), "staff") == "Staff only."
    with pytest.raises(RpcError, match="Authentication required"):
        visit(era=era).call("whoami")


@pytest.mark.parametrize("era", ERAS)
def test_act_as_replaces_the_clients_credentials(visit, era):
    cookies = visit("bob").http.cookies
    wire = visit(path="/acting/mcp", era=era, headers={"Authorization": "Bearer ada"})
    wire.http.cookies.update(cookies)  # Another user's session must not count.
    assert wire.value("credentials") == {"user": "ada", "sent": ["Key ada", "ada"]}
    assert wire.value("own_credentials") == ["Key ada", {"key": "ada"}]
    assert wire.value("remember", word="mint") == "Done."
    assert "flavour" not in wire.http.cookies


def test_guards(visit):
    anonymous, ada = visit(), visit("ada")
    assert status(anonymous, "whoami") == status(anonymous, "staff") == 401
    assert status(anonymous, "guarded_item", name="a") == 401
    assert ada.value("guarded_item", name="a")["name"] == "a"
    assert "guarded_item" in tools(ada)
    assert status(ada, "scoped_item", name="a") == 403
    assert failure(visit(token="bob"), "staff") == "Staff only."
    # Logging in again would not help.
    assert failure(ada, "page", kind="no-key") == "Needs a key."


def test_a_foreign_origin_is_refused_and_the_site_keeps_its_csrf(visit, view_host):
    wire = visit("ada", headers={"Origin": "https://elsewhere.example"})
    assert status(wire, "remember", word="a") == 403
    if view_host not in ("starlette", "fastapi"):
        ada = visit("ada")
        ada.value("remember", word="a")
        assert ada.http.post(ada.url.replace("/mcp", "/remember/b")).status_code in (400, 403)


def test_arguments_go_to_their_places(visit):
    to = '{"city": "Oslo"}'
    sent = visit().value("echo", id="7", query_id=True, tags=["a&b=c", "é"], body_id="x", to=to)
    assert sent["id"] == 7
    assert sent["query"] == "id=true&tags=a%26b%3Dc&tags=%C3%A9"
    assert json.loads(sent["body"]) == {"id": "x", "count": 3, "to": {"city": "Oslo"}}


def test_all_problems_are_listed(visit):
    problems = failure(visit(), "echo", id="x", count=0, to={"city": []}, tagz=[], Cookie="a=b")
    for expected in (
        "- id: Input should be a valid integer",
        "- body_id: Field required",
        "- count: Input should be greater than 0",
        "- to.city: Input should be a valid string",
        "Did you mean 'tags'?",
        "- Cookie: Unknown argument",
    ):
        assert expected in problems


def test_an_argument_reaches_no_other_path(visit):
    wire = visit("ada")
    for name in ("", ".", "..", "../staff", "%2e%2e", "..%2Fstaff", "a\\..\\b", "/a", "a\nb"):
        assert "This goes in a URL" in failure(wire, "item", name=name), name
    for name in ("all", "every", "a/secret", "a/b", "a/"):  # Middleware rewrites "every".
        assert "no URL for that name" in failure(wire, "item", name=name), name
    for name in (None, ["a"], {"a": 1}):
        assert "- name: " in failure(wire, "item", name=name)
    for name in ("a%2Fsecret", "a?b=c#d", "é 😀", "{name}", "a..b"):
        assert wire.value("item", name=name) == {"name": name, "query": ""}
    assert wire.value("download", file="a/b.txt") == {"file": "a/b.txt"}
    assert "This goes in a URL" in failure(wire, "download", file="a/../../staff")
    assert "no URL" in failure(wire, "order", tenant="a", number=-1)
    assert "2000 characters" in failure(wire, "item", name="a" * 2001)
    assert "query string" in failure(wire, "echo", id=1, body_id="a", tags=["a" * 70_000])


def test_the_mounts_tenant_cannot_be_overridden(visit):
    wire = visit(path="/t/acme/mcp")
    assert list(tools(wire)["order"]["inputSchema"]["properties"]) == ["number"]
    assert wire.value("order", number=1) == {"tenant": "acme", "number": 1}
    assert "- tenant: Unknown argument" in failure(wire, "order", number=1, tenant="other")
    assert wire.value("pair", code="x") == {"tenant": "acme", "code": "x"}
    # The router would read "/pair/acme-corp-x" as the tenant "acme-corp".
    assert "no URL" in failure(wire, "pair", code="corp-x")
    assert visit().value("order", tenant="any", number=1)["tenant"] == "any"
    assert visit().value("own_order", number=1)["tenant"] == "own_order"


def test_the_tenants_place_in_the_path_is_fixed_under_another_name(visit):
    wire = visit(path="/t/acme/mcp")
    assert "- org: Unknown argument" in failure(wire, "invoice", number=1, org="other")
    assert list(tools(wire)["invoice"]["inputSchema"]["properties"]) == ["number"]
    assert wire.value("invoice", number=1) == {"org": "acme", "number": 1}
    assert wire.value("item", name="a")["name"] == "a"
    assert visit().value("invoice", org="any", number=1)["org"] == "any"


def test_the_tenant_is_fixed_in_a_body_that_is_one_argument(visit):
    wire = visit(path="/t/acme/mcp")

    for tool, body in (("open", {"tenant": "other"}), ("bulk", [{}, {"tenant": "other"}])):
        assert "- body: Its 'tenant' cannot be chosen" in failure(wire, tool, id=1, body=body)
        assert json.loads(visit().value(tool, id=1, body=body)["body"]) == body
    for body in ({"tenant": "acme", "a": 1}, {"a": 1}):
        assert json.loads(wire.value("open", id=1, body=body)["body"]) == body


def test_a_large_argument_stops_at_its_first_mistake(visit):
    assert failure(visit(), "basket", id=1, items=[[]] * 3).count("valid integer") == 3
    assert failure(visit(), "basket", id=1, items=[[]] * 20_000).count("valid integer") == 1


def test_a_default_from_a_factory_is_sent(visit):
    assert json.loads(visit().value("basket", id=1)["body"]) == {"items": [1]}
    assert json.loads(visit().value("basket", id=1, items=[])["body"]) == {"items": []}


def test_under_a_prefix(visit):
    assert visit("ada", path="/pre/mcp").value("whoami")["path"] == "/pre/whoami"


@pytest.mark.parametrize("era", ERAS)
def test_session_writes_and_cookies_are_kept(visit, era):
    wire = visit(era=era)
    assert wire.value("remember", word="mint") == "Done."
    assert wire.http.cookies["flavour"] == "mint"
    assert wire.value("recall") == {"word": "mint"}


def test_results(visit):
    wire = visit()
    assert wire.value("page", kind="text") == "café"
    assert wire.call("page", kind="list")["structuredContent"] == {"result": [1, "\u2028"]}
    assert wire.value("page", kind="broken") == '{"a": '
    assert wire.value("page", kind="empty") == "Done."
    assert wire.value("stream", lines=3) == "0\n1\n2\n"
    [image] = wire.call("page", kind="png")["content"]
    assert (image["type"], base64.b64decode(image["data"])) == ("image", PNG)
    [file] = wire.call("page", kind="pdf")["content"]
    assert file["resource"]["mimeType"] == "application/pdf"
    assert base64.b64decode(file["resource"]["blob"]) == b"%PDF\xff"


def test_errors(visit, view_sites, view_host):
    wire = visit()
    assert failure(wire, "missing") == "No such order."
    assert failure(wire, "page", kind="conflict") == "Out of stock."
    assert failure(wire, "page", kind="busy") == "Slow down. (Retry after 7 seconds.)"
    assert failure(wire, "page", kind="html-error") == "400 Bad Request"
    assert failure(wire, "page", kind="gateway") == "502 Bad Gateway"
    assert "Internal error" in failure(wire, "page", kind="crash")
    assert "redirected" in failure(wire, "page", kind="moved")
    assert "stream of events" in failure(wire, "page", kind="events")
    assert "limit of 5000 bytes" in failure(wire, "page", kind="big")
    rows, note = (each["text"] for each in wire.call("stream", lines=0)["content"])
    assert rows == "".join(f"{n}\n" for n in range(1221))
    assert note.endswith("These are rows 1 to 1220. For the rest, call again with skip_rows=1220.")
    reference = failure(wire, "boom").removesuffix(".").split()[-1]
    assert "RuntimeError: SECRET" in view_sites(view_host).log.partition(reference)[2]


def test_an_error_without_end_is_cut_short(visit):
    assert failure(visit(), "endless", kind="409") == ("no " * 700)[:2000]


def test_an_event_stream_is_refused_before_its_first_event(visit):
    assert "stream of events" in failure(visit(), "endless", kind="silent")


def test_the_cookies_of_a_response_that_is_too_large_are_kept(visit):
    wire = visit()
    assert "limit of 5000 bytes" in failure(wire, "endless", kind="200")
    assert wire.http.cookies["flavour"] == "200"


def test_a_file_that_is_left_to_the_web_server_is_not_success(visit):
    assert "web server" in failure(visit(), "page", kind="handed-over")


def test_a_redirect_that_asks_to_send_again_is_not_success(visit):
    assert visit().value("posted", kind="moved") == "Done."
    assert "redirected" in failure(visit(), "posted", kind="resend")


def test_a_form(visit):
    wire = visit()
    assert wire.value("signup", email="a@b.example") == "Done."
    problem = failure(wire, "signup", email="nonsense")
    assert "valid email" in problem or "did not accept" in problem
