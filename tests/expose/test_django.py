import json

import pytest

from tests.expose.test_every_host import failure, status, tools
from tests.harness.matrix import extra
from tests.harness.processes import eventually


@pytest.fixture(params=["django-wsgi", extra("django-asgi"), extra("django-fast")])
def view_host(request):
    return request.param


def test_an_error_rolls_back(visit):
    wire = visit("ada")
    for code, kept in ((201, 1), (409, 0), (302, 0), (500, 0)):
        assert bool(wire.call("write", name=f"n{code}", status=code).get("isError")) != kept
        assert wire.value("group_list", search=f"n{code}")["count"] == kept


def test_what_middleware_writes_for_a_view_that_fails_is_kept(visit):
    wire = visit("ada")
    wire.http.headers["X-Audit"] = "audited"
    assert wire.call("write", name="lost", status=409)["isError"]
    counts = [
        visit("ada").value("group_list", search=name)["count"] for name in ("audited", "lost")
    ]
    assert counts == [1, 0]


def test_a_sub_request_sends_no_signals(visit):
    wire = visit()

    def at_rest():
        seen = wire.value("signals")
        return seen if seen["started"] == seen.get("finished", 0) + 1 else None

    wire.value("item", name="a")
    wire.value("stream", lines=2)
    before = eventually(at_rest)
    wire.value("item", name="a")
    assert wire.value("signals")["started"] == before["started"] + 2


def test_other_kinds_of_route(visit):
    wire = visit("ada", headers={"Accept-Language": "de"})
    assert wire.value("later") == "ada2"
    assert wire.value("localised") == "/de/localised"
    assert wire.value("archive", year=2024) == "2024"
    assert "no URL" in failure(wire, "archive", year="24")


def test_a_page_cache_never_keeps_a_token_users_page(visit):
    assert visit(token="ada").value("cached") == "ada"
    assert visit(token="bob").value("cached") == "bob"


def test_a_token_user_does_not_get_the_anonymous_page_from_the_cache(visit):
    anonymous = visit()
    assert anonymous.http.get(anonymous.url.replace("/mcp", "/cached")).text == ""
    assert visit(token="ada").value("cached") == "ada"


def test_a_session_write_survives_session_middleware_of_the_sites_own(visit):
    wire = visit("ada", headers={"X-Own-Sessions": "yes"})
    wire.value("remember", word="sage")
    assert wire.value("recall") == {"word": "sage"}


@pytest.mark.parametrize("name", ["group", "team"], ids=["spectacular", "built-in"])
def test_a_viewset(visit, name):
    wire = visit("ada")
    listed = tools(wire)
    create = listed[f"{name}_create"]["inputSchema"]
    assert list(create["properties"]) == ["name", "note"]
    assert create["required"] == ["name"]
    assert create["properties"]["note"]["type"] == "string"
    update = listed[f"{name}_partial_update"]["inputSchema"]
    assert {"type": "null"} in update["properties"]["note"]["anyOf"]
    assert listed[f"{name}_partial_update"]["inputSchema"]["required"] == ["pk"]
    assert set(listed[f"{name}_list"]["inputSchema"]["properties"]) == {"page", "search"}
    assert listed[f"{name}_list"]["description"] == "List: Groups of users."

    made = wire.value(f"{name}_create", name=name, note=None)
    assert "already exists" in failure(wire, f"{name}_create", name=name)
    changed = wire.value(f"{name}_partial_update", pk=made["id"], name=f"{name}2")
    assert wire.value(f"{name}_list", search=f"{name}2")["results"] == [changed]
    assert wire.value("group_destroy", pk=made["id"]) == "Done."
    assert "No Group matches" in failure(wire, "group_retrieve", pk=made["id"])


def test_a_single_view_is_hidden_only_from_a_user_who_is_logged_in(visit):
    assert "group_archive" in tools(visit())  # Calling it asks the client to log in.
    assert "group_archive" not in tools(visit("ada"))


def test_only_the_chosen_actions(visit):
    listed = tools(visit())
    teams = {name for name in listed if name.startswith("team")}
    assert teams == {"team_list", "team_create", "team_partial_update"}
    assert listed["group_destroy"]["annotations"]["destructiveHint"] is True
    assert "delete_pet" not in listed
    assert "no URL" in failure(visit("ada"), "team_partial_update", pk="1.json")
    assert "no URL" in failure(visit("ada"), "team_partial_update", pk="1/archive")


def test_rest_frameworks_guards(visit):
    assert status(visit(), "group_list") == 401
    assert "do not have permission" in failure(visit("ada"), "group_archive", pk=1, name="a")
    assert "results" in visit(token="ada").value("group_list")
    by_key = visit(headers={"Authorization": "Key bob"})
    assert by_key.value("keyed_get") == ["bob", "read by the view"]
    assert failure(by_key, "keyed_delete") == "Not yours."
    assert "was not run" in failure(visit("ada"), "keyed_get")  # It takes no cookies.
    assert visit(token="ada").value("keyed_get") == ["ada", None]
    assert visit(token="bob").value("keyed_get") == ["bob", "read by the view"]
    assert visit(token="bob").value("keyed_post", body={"a": 1}) == [{"a": 1}, "read by the view"]


def test_a_view_that_would_not_know_the_caller_is_not_run(visit):
    def acting(name):  # The view's authentication knows only Bob's key.
        return visit(path="/acting/mcp", headers={"Authorization": f"Bearer {name}"})

    assert visit().value("public") == ""
    assert visit(token="ada").value("public") == "ada"
    assert acting("bob").value("public") == "bob"
    runs = visit().value("signals")["public"]
    assert "was not run" in failure(acting("ada"), "public")
    assert "was not run" in failure(visit("ada"), "public")
    assert visit().value("signals")["public"] == runs
    assert "was not run" in failure(visit("ada", headers={"X-Forget": "yes"}), "credentials")


def test_the_toolkits_permissions_check_a_tokens_scopes(visit):
    assert visit("ada").value("ledger") == "ada"
    for scope, passes in (("read", False), ("read write", True)):
        assert not visit().call("issue", user="ada", scope=scope).get("isError")
        assert visit(token="ada").call("ledger").get("isError", False) != passes
    assert "permission" in failure(visit(token="bob"), "ledger")  # Not one of the toolkit's.


def test_a_subclass_of_the_toolkits_authentication_keeps_its_checks(visit):
    visit().call("issue", user="ada", scope="write")
    assert visit(token="ada").value("vault") == "ada"
    visit().call("issue", user="bob", scope="write")
    assert failure(visit(token="bob"), "vault") == "Not Bob."


def test_a_multipart_form_without_a_serializer(visit):
    sent = {"a": "1\r\n--x", "b": "é"}
    assert visit().value("upload", body=sent) == sent


def test_ninja(visit):
    wire = visit("ada")
    listed = tools(wire)
    assert listed["get_pet"]["description"] == "Look a pet up."
    assert listed["get_pet"]["inputSchema"]["properties"]["pet_id"] == {"type": "integer"}
    assert listed["get_pet"]["outputSchema"]["required"] == ["name", "age"]
    assert "$ref" not in json.dumps(listed["put_pet"])
    assert wire.value("get_pet", pet_id=3, loud=True) == {"name": "REX", "age": 3}
    assert wire.value("put_pet", pet_id=3, name="Tom", age=1) == ["ada", "Tom"]
    assert "- age: Input should be" in failure(wire, "put_pet", pet_id=3, name="Tom", age="old")
    assert wire.value("name_pet", pet_id=3, name="a&b") == {"name": "a&b"}
    assert visit(token="bob").value("put_pet", pet_id=3, name="Tom", age=1)[0] == "bob"
    assert status(visit(), "get_pet", pet_id=3) == 401
