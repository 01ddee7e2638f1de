"""Deleting and actions, which ask first."""

import pytest
from django.contrib.admin.models import LogEntry
from django.test import override_settings

from mcp_asgi.testing import DECLINE
from tests.admin.desk import urls
from tests.admin.desk.data import staff
from tests.admin.desk.models import Note, Ticket
from tests.admin.in_django.support import Agent


def tickets(**filters):
    return sorted(Ticket.objects.filter(**filters).values_list("pk", flat=True))


@pytest.mark.parametrize("version", ["2026-07-28", "2025-11-25"])
def test_deleting_shows_cascades_and_asks(version):
    ann = Agent("ann", version=version)
    for answer in (False, DECLINE):
        assert ann.error("delete", "ticket", id=1, answers=[answer], confirmation="yes")
    assert tickets() == [1, 2, 3, 4]
    result = ann.call("delete", "ticket", id=1, answers=[True])
    assert result.questions[0]["message"].splitlines() == [
        "Delete desk.ticket 'Printer' (id 1)?",
        "In all, this deletes:",
        "- notes (2)",
        "- ticket-tag relationships (3)",
        "- tickets (1): 'Printer' (id 1)",
    ]
    assert (result.value["done"], tickets()) == (True, [2, 3, 4])
    assert LogEntry.objects.get().is_deletion()


def test_what_stands_in_the_way_of_deleting(ann, root):
    assert "invoices (3): 'I-1' (id 1), 'I-2' (id 2), and 1 more" in ann.error(
        "delete", "ticket", id=2
    )
    bob = Agent(staff("bob", "delete_customer"))
    assert "may not delete: ticket" in bob.error("delete", "customer", id=1)
    preview = root.call("delete", "auth.user", id=1, answers=[False]).questions[0]["message"]
    assert "'[hidden]'" in preview  # The admin's own page would show the user's token.


def test_an_answer_holds_only_for_the_rows_that_were_shown(ann):
    def swap_a_note(question):
        Note.objects.filter(pk=1).update(id=50)
        return True

    assert len(ann.call("delete", "ticket", id=1, answers=[swap_a_note, False]).questions) == 2
    assert 1 in tickets()


def test_a_confirmation_is_for_one_use_user_mount_and_preview():
    ann = Agent("ann", capabilities={})
    close = {"action": "close", "ids": [1]}
    preview = ann("action", "ticket", **close)
    assert (preview["done"], tickets(status="closed")) == (False, [2])
    assert preview["preview"] == "Run 'Close tickets' on desk.ticket 'Printer' (id 1)?"
    close["confirmation"] = token = preview["confirmation"]
    for agent, change in (
        (Agent("root", capabilities={}), {}),
        (Agent("ann", "/twin", capabilities={}), {}),
        (ann, {"ids": [1, 3]}),
        (ann, {"action": "report"}),
        (ann, {"confirmation": "é" + token}),
    ):
        assert "Nothing was done" in agent.error("action", "ticket", **close | change)
    assert ann("action", "ticket", **close) == {"done": True, "messages": ["Closed 1."]}
    other_worker = (*urls.mounted("mcp", write=["desk.ticket"]), urls.urlpatterns[0])
    with override_settings(ROOT_URLCONF=other_worker):
        assert "used already" in ann.error("action", "ticket", **close)
    assert tickets(status="closed") == [1, 2]
    token = ann("delete", "ticket", id=3)["confirmation"]
    Note.objects.create(ticket_id=3, text="Since")
    assert "Nothing was done" in ann.error("delete", "ticket", id=3, confirmation=token)


def test_an_action_needs_its_permission_and_every_row(ann):
    assert "no desk.ticket with the id '4'" in ann.error(
        "action", "ticket", action="close", ids=[1, 4]
    )
    viewer = Agent(staff("bob", "view_ticket"))
    assert "choices are: report." in viewer.error("action", "ticket", action="close", ids=[1])


def test_deleting_many(ann):
    result = ann.call("action", "ticket", action="delete_selected", ids=[1, 3], answers=[True])
    assert "- notes (2)" in result.questions[0]["message"]
    assert (result.value["messages"], tickets()) == (["Successfully deleted 2 tickets."], [2, 4])


def test_an_actions_file_is_its_result_without_secrets(ann):
    result = ann.call("action", "customer", action="export", ids=[1], answers=[True])
    assert result.content[1]["resource"] == {
        "uri": "file:///customers.csv",
        "mimeType": "text/csv",
        "text": "Acme,[hidden]\n",
    }


def test_an_action_with_a_page_of_its_own(ann):
    call = {"action": "reprice", "ids": [1], "answers": [True]}
    assert '"choices": {"sale": "Sale", "error": "Error"}' in ann.error("action", "ticket", **call)
    for values, cause in (
        ({"select_across": 1}, "not a field on this action's page"),
        ({"price": 5, "reason": "whim"}, "choices are: sale, error"),
        ({"price": "x", "reason": "sale"}, "price: Enter a whole number."),
    ):
        assert cause in ann.error("action", "ticket", values=values, **call)
    result = ann.call("action", "ticket", values={"price": 5, "reason": "sale"}, **call)
    assert '"price": 5' in result.questions[0]["message"]
    assert (result.value["messages"], tickets(price=5)) == (["Repriced."], [1])
    assert ann("action", "ticket", action="report", ids=[1], answers=[True])["done"] is None
