"""Creating and updating."""

import pytest
from django.contrib import admin
from django.contrib.admin.models import LogEntry
from django.contrib.auth.models import User
from django.db import connection

from tests.admin.desk.data import DUE, KEY, staff
from tests.admin.desk.models import Customer, Note, Tag, Ticket
from tests.admin.in_django.support import Agent


def stored(model, id=1):
    return model.objects.values().get(pk=id)


def tags():
    return sorted(Ticket.objects.get(pk=1).tags.values_list("pk", flat=True))


@pytest.mark.parametrize("language", ["en", "de"])
def test_creating_goes_through_the_admin(language):
    ann = Agent("ann", headers={"Accept-Language": language})
    values = {
        "title": "Desk",
        "price": 1234.5,
        "customer": 2,
        "tags": [1],
        "urgent": True,
        "due": "2026-05-04T10:00:00Z",
        "details": {"a": [1]},
        "file": {"name": "a.txt", "text": "hello"},
        "notes": [{"text": "First"}],
    }
    row = ann("create", "ticket", values=values)
    made = Ticket.objects.get(pk=row["id"])
    assert (row["price"], row["due"]) == ("1234.50", "2026-05-04T12:00:00+02:00")
    assert (made.reference, made.status, made.urgent) == ("by ann", "open", True)
    assert (made.details, made.file.read(), made.notes.get().text) == (
        {"a": [1]},
        b"hello",
        "First",
    )
    assert LogEntry.objects.get(user__username="ann", object_id=made.pk).is_addition()
    assert ann("update", "ticket", id=made.pk, values={"urgent": False})["file"] == made.file.name
    assert ann("update", "ticket", id=made.pk, values={"file": None})["file"] == ""
    assert "messages" not in ann.browser.cookies


def test_an_update_changes_only_what_is_given(ann):
    before = stored(Ticket), stored(Customer), stored(Note), stored(Note, 2)
    ann("update", "ticket", id=1, values={"title": "Plotter"})
    ann("update", "customer", id=1, values={"name": "Apex"})
    assert stored(Ticket) == before[0] | {"title": "Plotter", "due": DUE}
    assert stored(Customer) == before[1] | {"name": "Apex", "api_key": KEY}
    assert (stored(Note), stored(Note, 2), tags()) == (*before[2:], [1, 2, 3])


@pytest.mark.parametrize("form_is_scoped", [False, True])
def test_members_that_the_user_cannot_see_stay(ann, monkeypatch, form_is_scoped):
    if form_is_scoped:
        scoped = lambda field, request: field.formfield(queryset=Tag.objects.filter(tenant="north"))  # noqa: E731
        monkeypatch.setattr(admin.site.get_model_admin(Ticket), "formfield_for_manytomany", scoped)
    ann("update", "ticket", id=1, values={"urgent": True})
    assert tags() == [1, 2, 3]
    assert ann("update", "ticket", id=1, values={"tags": [2]})["tags"] == [
        {"id": 2, "label": "bulk"}
    ]
    assert tags() == [2, 3]


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"reference": "x"}, "reference: 'reference' is not a field that you can set"),
        ({"cost": 1}, "cost: 'cost' is not a field that you can set"),
        ({"_saveasnew": 1}, "not a field that you can set"),
        ({"customer": 3}, "customer: '3' is not the id of one of the choices"),
        ({"customer": 33}, "customer: '33' is not the id of one of the choices"),
        ({"tags": [1, "x"]}, "tags: 'x' is not the id"),
        ({"tags": [1, 3]}, "tags: '3' is not the id"),
        ({"title": "", "price": "x"}, "- title: This field is required.\n- price: Enter a number."),
        ({"title": ["a"]}, "single value"),
        ({"urgent": "maybe"}, "true or false"),
        ({"file": "/etc/passwd"}, "Send a file as"),
        ({"notes": [{"id": 1, "author": "x"}]}, "notes[0].author: 'author' is not a field"),
        ({"notes": [{"text": "x", "mood": "x"}]}, "notes[0].mood"),
        ({"notes": [{"id": 1, "ticket": 2}]}, "notes[0].ticket"),
        ({"notes": [{"id": 2, "DELETE": True}]}, "not among these rows"),
        ({"notes": [{"text": "x"}, {"text": "x" * 200}]}, "notes[1].text: Ensure"),
        ({"notes": [{"text": "x"}] * 3}, "up to 3"),
        ({"notes": [{}]}, "only its defaults"),
    ],
)
def test_what_the_admin_would_not_take_is_refused(ann, values, cause):
    before = stored(Ticket), list(Note.objects.values())
    assert cause in ann.error("update", "ticket", id=1, values={"status": "closed"} | values)
    assert (stored(Ticket), list(Note.objects.values())) == before
    assert not LogEntry.objects.exists()


def test_inlines_have_their_own_permissions(ann):
    bob = Agent(staff("bob", "change_ticket", "view_note", "add_note"))
    for row, verb in (({"id": 1, "text": "x"}, "update"), ({"id": 1, "DELETE": True}, "delete")):
        assert f"cannot {verb}" in bob.error("update", "ticket", id=1, values={"notes": [row]})
    bob("update", "ticket", id=1, values={"notes": [{"text": "More"}]})
    deleting = {"id": 1, "values": {"notes": [{"id": 1, "DELETE": True}]}}
    refused = ann.call("update", "ticket", **deleting, answers=[False])
    assert refused.is_error and "notes: 'Called' (id 1)" in refused.questions[0]["message"]
    row = ann("update", "ticket", **deleting, answers=[True])
    assert [note["text"] for note in row["notes"]] == ["More"]


def test_a_crash_after_the_save_leaves_nothing(ann):
    with pytest.raises(RuntimeError, match="after the save"):
        ann.call("update", "ticket", id=1, values={"title": "crash"})
    assert stored(Ticket)["title"] == "Printer"


def test_a_write_commits_before_the_middleware_lets_go_of_its_tenant(ann, monkeypatch):
    requests = []
    monkeypatch.setitem(connection.settings_dict, "ATOMIC_REQUESTS", True)
    tag_admin = admin.site.get_model_admin(Tag)
    monkeypatch.setattr(tag_admin, "save_model", lambda request, *_: requests.append(request))
    ann("update", "tag", id=1, values={"name": "x"})
    assert [each.outer_transactions for each in requests] == [1]  # That one is the test's own.


def test_a_secret_can_be_set_only_on_a_new_row(ann):
    for name in ("api_key", "door"):
        assert "you can set" in ann.error("update", "customer", id=1, values={name: "x"})
    made = Agent(staff("bob", "add_customer"))(
        "create", "customer", values={"name": "C", "door": "7"}
    )
    assert (list(made), stored(Customer, made["id"])["door"]) == (["id"], "7")


def test_users(root):
    values = {"username": "new", "password1": "a long one", "password2": "a long one"}
    # `UserAdmin.add_view` asks for the permission to change users too.
    assert "does not let you" in Agent(staff("bob", "add_user")).error(
        "create", "auth.user", values=values
    )
    id = root("create", "auth.user", values=values)["id"]
    before = stored(User, id)
    root("update", "auth.user", id=id, values={"email": "n@desk.test", "groups": [1]})
    assert stored(User, id) == before | {"email": "n@desk.test"}
    assert User.objects.get(pk=id, groups=1).check_password("a long one")
    assert "you can set" in root.error("update", "auth.user", id=id, values={"password": "x"})
