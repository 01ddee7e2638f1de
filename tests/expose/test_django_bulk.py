import json

import pytest

from tests.expose.test_every_host import failure, tools
from tests.harness.processes import SERVERS, serve

SCAN = {"name": "../a b.png", "base64": "/wANCg=="}


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    env = {"VIEWS_FOLDER": str(tmp_path_factory.mktemp("shop"))}
    with serve(SERVERS["django-wsgi"], "tests.expose.django_shop:app", env=env) as site:
        yield site


@pytest.fixture
def view_sites(shop):
    return lambda host: shop


@pytest.fixture
def view_host():
    return "django-wsgi"


@pytest.fixture
def person(visit, request):
    """Make a user who has every kind of field set, and return a function that reads them."""
    wire = visit("ada")
    values = {"first_name": 'A "&" B', "last_name": "Kept", "is_active": True, "groups": [1]}
    name = "".join(filter(str.isalnum, request.node.name))
    made = wire.value("person_create", username=name, **values)
    return made, lambda: wire.value("person_retrieve", pk=made["id"])


def texts(result):
    return [block["text"] for block in result["content"]]


def test_names_and_descriptions(visit):
    listed = tools(visit("ada"))
    actions = ("list", "create", "retrieve", "update", "partial_update", "archive")
    assert listed.keys() == {
        *(f"{name}_{action}" for name in ("person", "member") for action in actions),
        *(f"{name}_{action}" for name in ("paper", "sheet") for action in ("create", "retrieve")),
        *("person_destroy", "broken_retrieve", "findThings"),
        *("allPets", "pets_delete", "add_photo", "drafts", "typed_allPets"),
        *("directory", "profile_update", "scripted_update", "blind_update"),
        *("rename_get", "rename_submit", "group_create", "group_delete", "order", "report"),
        *("lines_list", "lines_create", "next_page", "by_serializer", "admin_edit"),
        *("add_receipt", "add_invoice"),
    }
    assert listed["member_list"]["description"] == "List users. (GET /rest/members/)"
    assert listed["report"]["inputSchema"]["required"] == ["year"]
    assert [name for name, tool in listed.items() if "outputSchema" in tool] == ["typed_allPets"]
    assert len(json.dumps(listed, separators=(",", ":"))) / len(listed) < 700
    assert visit("ada").value("report", year=2024) == "2024"


def test_what_is_left_out_is_logged_once_and_stops_nothing_else(visit, shop):
    assert visit().value("next_page") == visit().value("next_page") == []
    for warning in (
        "expose('renamed-long-ago'): no route leads to it",
        "POST /rest/brokens/ is left out: REST framework cannot describe its POST (KeyError",
        "is left out: no URL can be built",
        "exclude= has 'pets_nothing', which matches no route",
    ):
        assert shop.log.count(warning) == 1


@pytest.mark.parametrize("login", ["user", "token"])
def test_tools_are_hidden_from_those_whom_the_view_refuses(visit, login):
    ada, bob = (tools(visit(**{login: name})).keys() for name in ("ada", "bob"))
    writes = ("create", "update", "partial_update", "archive")
    assert ada - bob == {
        *(f"{name}_{action}" for name in ("person", "member") for action in writes),
        *("person_destroy", "pets_delete", "group_create", "report"),
    }
    assert bob - tools(visit()).keys() >= {"person_list", "member_retrieve"}
    wire = visit(**{login: "bob"})
    assert "do not have permission" in failure(wire, "person_create", username="x")
    assert wire.value("paper_retrieve", pk="bob") == "bob"  # That depends on the arguments.


@pytest.mark.parametrize("name", ["person", "member"], ids=["spectacular", "built-in"])
def test_filters_search_ordering_and_paging(visit, name):
    wire = visit("ada")
    listed = tools(wire)
    properties = listed[f"{name}_list"]["inputSchema"]["properties"]
    assert properties.keys() == {
        *("limit", "offset", "search", "ordering", "but"),
        *("names", "is_staff", "joined_after", "joined_before"),
    }
    assert properties["search"]["description"] == "In username."

    def found(**arguments):
        page = wire.value(f"{name}_list", limit=9, **arguments)
        return [each["username"] for each in page["results"]]

    assert found(names=["ada", "bob"], ordering="-id") == ["bob", "ada"]
    assert found(is_staff=True, joined_after="2000-01-01") == ["ada"]
    assert found(search="bo") == found(names=["ada", "bob"], but="ada") == ["bob"]
    assert listed[f"{name}_archive"]["inputSchema"]["required"] == ["pk"]
    assert wire.value(f"{name}_archive", pk=1) == "Archived."


def test_a_generic_views_filters_and_pages(visit):
    wire = visit()
    assert list(tools(wire)["directory"]["inputSchema"]["properties"]) == ["username", "page"]
    assert wire.value("directory", username="bob", page=1) == "bob;"


@pytest.mark.parametrize("name", ["paper", "sheet"], ids=["spectacular", "built-in"])
def test_the_view_judges_what_a_guess_has_missed(visit, name):
    wire, tool = visit("ada"), f"{name}_create"
    schema = tools(wire)[tool]["inputSchema"]
    assert "rank" not in schema["properties"]
    assert "additionalProperties" not in schema
    assert "type" not in schema["properties"]["settings"]
    assert "required" in failure(wire, tool)
    data, note = texts(wire.call(tool, rank=3, settings=[1]))
    assert json.loads(data) == {"rank": 3, "settings": [1]}
    assert note == "Not among the known arguments, so perhaps ignored: 'rank'."
    assert "cannot be chosen" in failure(wire, tool, rank=3, _method="DELETE")


@pytest.mark.parametrize("name", ["paper", "sheet"], ids=["spectacular", "built-in"])
def test_an_upload_beside_nested_values(visit, name):
    wire, others = visit("bob"), {"settings": {"a": [1]}, "place": {"city": "Oslo"}}
    scan = ["a b.png", "image/png", "ff000d0a"]
    assert wire.value(f"{name}_create", scan=SCAN, **others) == {"scan": scan, **others}
    assert "A path or a URL is not read" in failure(wire, f"{name}_create", scan="/etc/passwd")


def test_an_upload_does_not_switch_off_what_was_not_given(visit, person):
    (made, read), wire = person, visit("ada")
    given = {"pk": made["id"], "username": made["username"], "photo": SCAN}
    for tool in ("person_update", "member_update"):
        assert "- is_active: Field required beside a file" in failure(wire, tool, **given)
    assert wire.value("person_partial_update", **given) == read() == made


@pytest.mark.parametrize("name", ["add_receipt", "add_invoice"])
def test_the_fields_and_files_that_a_view_looks_up_are_listed(visit, name):
    wire = visit("ada")
    assert "base64" in tools(wire)[name]["inputSchema"]["properties"]["scan"]["properties"]
    assert wire.value(name, title="A", scan=SCAN) == ["A", 4]


def test_a_delete_view(visit):
    wire = visit("ada")
    outcomes = [texts(wire.call("group_delete", pk=pk))[0] for pk in (2, 3, 3)]
    assert outcomes == ["Permission denied.", "Done.", "No group found matching the query"]


def test_ninja(visit):
    photo = {"name": "a.txt", "text": "é"}
    assert visit().value("add_photo", id=1, photo=photo) == ["a.txt", "é"]
    assert visit().value("drafts") == "Only what is public."
    assert "was not run" in failure(visit("ada"), "drafts")


def test_query_styles_and_names_that_model_apis_refuse(visit):
    found = visit().value("findThings", where={"eq": "x", "in": {"a": 1}}, page_size=5)
    assert found == {"where[eq]": "x", "where[in][a]": "1", "page[size]": "5"}


def test_a_serializer_and_a_form_as_options(visit):
    sent = visit().value("by_serializer", city="Oslo", count=2)
    assert sent == {"query": {"count": "2"}, "body": '{"city":"Oslo"}'}


@pytest.mark.parametrize(
    "tool", ["profile_update", "scripted_update", "rename_submit", "admin_edit"]
)
def test_an_edit_keeps_the_fields_that_were_not_given(visit, person, tool):
    (made, read), wire = person, visit("ada")
    at = {"object_id" if tool == "admin_edit" else "pk": made["id"]}
    assert len(tools(wire)[tool]["inputSchema"]["required"]) == 1
    assert not wire.call(tool, **at, last_name="New", first_name=None).get("isError")
    assert read() == made | {"last_name": "New"}
    assert not wire.call(tool, **at, last_name="", is_active=False, groups=[]).get("isError")
    assert read() == made | {"last_name": "", "is_active": False, "groups": []}
    problem = failure(wire, tool, **at, username="ada")
    assert "username" in problem
    assert "already exists" in problem


def test_a_form_that_is_shown_again_rolls_back(visit):
    wire = visit("ada")
    assert "- username: A user with" in failure(wire, "rename_submit", pk=2, username="ada")
    assert wire.value("group_create", name="half done") == "Done."


def test_an_edit_is_refused_if_it_would_blank_a_field(visit, person):
    made, read = person
    assert "- last_name: Field required" in failure(visit(), "blind_update", pk=made["id"])
    assert read() == made
    assert "No user found" in failure(visit(), "profile_update", pk=999, last_name="a")


def test_a_redirect_names_the_tool_that_follows_it(visit):
    done, hint = texts(visit("ada").call("profile_update", pk=2))
    assert (done, hint) == ("Done.", "To see where it leads, call person_retrieve with pk='2'.")


def test_messages_go_to_the_model_and_not_to_the_next_page(visit):
    wire = visit("ada")
    assert failure(wire, "order", level="ERROR").splitlines() == [
        "The view reported an error.",
        "Error: Only <3> are left.",
        "All changes were rolled back.",
    ]
    assert wire.value("order", level="WARNING") == "Warning: Only <3> are left."
    assert "already exists" in failure(wire, "group_create", name="order WARNING")
    assert wire.value("group_create", name="order ERROR") == "Done."
    assert wire.http.get(wire.url.replace("/mcp", "/next")).json() == ["Welcome back."]


def test_a_formsets_errors_are_listed(visit):
    body = {"form-TOTAL_FORMS": 1, "form-INITIAL_FORMS": 0, "form-0-count": "many"}
    assert "form-0-count" in failure(visit(), "lines_create", body=body)
    assert "ManagementForm" in failure(visit(), "lines_create")
