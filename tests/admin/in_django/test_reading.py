"""Searching, summing, describing and reading."""

import json

import pytest
from django.contrib import admin
from django.contrib.admin.models import LogEntry
from django.contrib.auth.models import User
from django.db import connection
from django.test.utils import CaptureQueriesContext

from tests.admin.desk.data import staff, ticket
from tests.admin.desk.models import Customer, Region, Ticket
from tests.admin.in_django.support import Agent


def test_rows_are_compact_and_say_how_to_go_on(ann):
    assert ann("search", "ticket", order_by=["price"], limit=1) == {
        "rows": [
            {
                "id": 1,
                "title": "Printer",
                "status": "open",
                "price": "10.00",
                "customer": {"id": 1, "label": "Acme of Coast"},
                "badge": "1 & co",
                "_url": "http://testserver/admin/desk/ticket/1/change/",
            }
        ],
        "total": 3,
        "more": "Call again with offset=1.",
    }
    [row] = ann("search", "ticket", filters={"id": 1}, fields=["body", "tags"])["rows"]
    assert (len(row["body"]), [tag["label"] for tag in row["tags"]]) == (201, ["bug", "bulk"])
    assert ann("search", "ticket", offset=9) == {"rows": [], "total": 3}
    assert "200" in ann.error("search", "ticket", limit=201)


def test_a_whole_row(ann):
    row = ann("get", "ticket", id="1")
    assert (len(row["body"]), row["details"], row["reference"]) == (450, {"floor": 2}, "R1")
    assert row["due"] == "2026-03-01T10:30:15.123456+01:00"
    assert row["notes"] == [{"id": 1, "_label": "Called", "text": "Called", "author": "bob"}]
    assert not row.keys() & {"cost", "tenant", "reviewer"}
    assert ann("get", "ticket", id=3)["customer"] == {"id": 3}
    assert Agent(staff("bob", "view_ticket"))("get", "ticket", id=1).get("notes") is None
    for tool in ("get", "history", "describe", "delete"):
        foreign = ann.error(tool, "ticket", id=4)
        assert foreign.replace("4", "44") == ann.error(tool, "ticket", id=44)


@pytest.mark.parametrize(
    ("filters", "ids"),
    [
        ({"price__gte": 20}, [2, 3]),
        ({"price__range": ["5", 20.5], "urgent": False}, [1]),
        ({"title__icontains": "PRINT"}, [1]),
        ({"due__gte": "2026-03-02"}, [3]),
        ({"due__month__in": [3], "due__date": "2026-03-01"}, [1, 2]),
        ({"customer": {"id": 2, "label": "Bolt"}}, [2]),
        ({"customer_id__in": [1, 2]}, [1, 2]),
        ({"customer__email__endswith": ".test"}, [1]),
        ({"customer__region": None}, [2, 3]),
        ({"tags__name__startswith": "bu"}, [1, 2]),
        ({"tags__name": "bug", "tags__name__endswith": "k"}, []),
        ({"tags__id__exact": 2}, [1]),
        ({"invoices__number": "I-1"}, [2]),
        ({"size": "big"}, [2, 3]),
        # The other tenant's rows are not there to be matched.
        ({"customer__name__contains": "customer"}, []),
        ({"tags": 3}, []),
        ({"tags__isnull": True}, [3]),
        ({"invoices": 3}, []),
        ({"customer__tickets__price__gt": 100}, []),
    ],
)
def test_filters(ann, filters, ids):
    assert ann.ids("ticket", filters=filters, order_by=["id"]) == ids


@pytest.mark.parametrize(
    ("filters", "cause"),
    [
        ({"title__regex": "."}, "The choices are: exact, in"),
        ({"details__floor": 2}, "The choices are: isnull."),
        ({"price": "cheap"}, "decimal number"),
        ({"id__in": [2**70]}, "too large"),
        ({"due__gt": "yesterday"}, "2026-01-31T"),
        ({"size": "huge"}, "The choices are: big."),
        ({"customer__region__name": "Coast"}, "can follow region"),
        ({"_connector": "OR"}, "not a field"),
    ],
)
def test_a_wrong_filter_is_never_ignored(ann, filters, cause):
    assert cause in ann.error("search", "ticket", filters=filters)


@pytest.mark.parametrize(
    ("model", "name"),
    [
        ("ticket", "cost"),
        ("ticket", "reviewer"),
        ("ticket", "notes"),
        ("ticket", "customer__rating"),
        ("ticket", "customer__api_key"),
        ("customer", "door"),
        ("customer", "reviewed"),
        ("pass", "token"),
        ("auth.user", "password"),
    ],
)
def test_a_hidden_field_is_like_none_and_never_reaches_sql(root, model, name):
    last = name.rpartition("__")[2]

    def errors(name):
        return [
            root.error("search", model, filters={f"{name}__isnull": True}),
            root.error("search", model, order_by=[name]),
            root.error("search", model, fields=[name]),
            root.error("summarize", model, group_by=[name]),
            root.error("summarize", model, aggregates=[f"count:{name}"]),
        ]

    assert [each.replace(last, "zzz") for each in errors(name)] == errors(name.replace(last, "zzz"))


def test_a_relation_leads_only_into_what_the_user_may_view_here():
    for agent in (Agent("ann", "/tickets"), Agent(staff("bob", "view_ticket"))):
        assert agent.ids("ticket", filters={"customer": 1}) == [1]
        assert "can follow" in agent.error("search", "ticket", filters={"customer__name": "Acme"})
        assert "not a field" in agent.error("search", "ticket", filters={"invoices": 1})


def test_a_widget_of_raw_ids_gives_away_no_labels(monkeypatch):
    monkeypatch.setattr(admin.site.get_model_admin(Ticket), "raw_id_fields", ["tags", "customer"])
    bob = Agent(staff("bob", "change_ticket"))
    assert bob("get", "ticket", id=2)["tags"] == [{"id": 1}]
    assert "choices" not in bob("describe", "ticket")["fields"]["customer"]
    assert bob("update", "ticket", id=2, values={"tags": [1, 2]})["tags"] == [{"id": 1}, {"id": 2}]


def test_ordering(ann):
    assert ann.ids("ticket", order_by=["customer"]) == [1, 2, 3]  # Not by the hidden rating.
    assert ann.ids("customer", order_by=["-load"]) == [2, 1]
    assert "not a field" in ann.error("search", "customer", order_by=["masked"])
    assert "many values" in ann.error("search", "ticket", order_by=["tags__name"])


def test_the_admins_search_without_secrets_repeats_or_foreign_rows(ann):
    assert ann.ids("ticket", search="bu") == [2, 1]
    assert (ann.ids("ticket", search="2"), ann.ids("ticket", search="4")) == ([2], [])
    assert (ann.ids("customer", search="acme"), ann.ids("customer", search="key-0")) == ([1], [])
    assert "no search" in ann.error("search", "tag", search="bug")
    assert ann("search", "pass")["rows"][0].keys() == {"id", "_label", "_url"}


def test_summaries(ann):
    def rows(model="ticket", **arguments):
        return [list(row.values()) for row in ann("summarize", model, **arguments)["rows"]]

    [[count, total, customers]] = rows(
        search="bu", aggregates=["count", "sum:price", "count:customer"]
    )
    assert (count, float(total), customers) == (2, 30, 2)
    assert rows(group_by=["due__month"], order_by=["count"]) == [["2026-04", 1], ["2026-03", 2]]
    assert rows(group_by=["customer__name"]) == [["Acme", 1], ["Bolt", 1], [None, 1]]
    assert rows(aggregates=["max:customer__name"]) == [["Bolt"]]
    assert rows(group_by=["customer"])[1:] == [[{"id": 2, "label": "Bolt"}, 1], [{"id": 3}, 1]]
    assert rows("customer", filters={"tickets__price__gt": 0}) == [[2]]
    assert "cannot be computed" in ann.error("summarize", "ticket", aggregates=["sum:title"])


def test_describing(ann):
    described = ann("describe", "ticket")
    fields = described["fields"]
    assert fields["status"] == {
        "type": "char",
        "choices": {"open": "Open", "closed": "Closed"},
        "query": True,
        "required": True,
        "set": ["update", "create"],
        "default": "open",
    }
    assert fields["customer"]["choices"] == {"1": "Acme of Coast", "2": "Bolt"}
    assert (fields["reference"], "cost" in fields) == ({"type": "char", "query": True}, False)
    assert described["inlines"]["notes"]["fields"].keys() == {"text", "author"}
    assert described["actions"]["close"] == "Close tickets"
    assert [each["choices"] for each in described["list_filters"][1:]] == [
        {"1": "bug", "2": "bulk"},
        {"big": "Over 15"},
    ]
    for_viewer = Agent(staff("bob", "view_ticket"))("describe", "ticket")
    assert '"set"' not in json.dumps(for_viewer) and "Acme" not in json.dumps(for_viewer)


def test_history_names_only_what_is_visible(ann):
    ann("update", "ticket", id=1, values={"title": "Plotter", "notes": [{"id": 1, "text": "Rang"}]})
    hidden = [
        {"changed": {"fields": ["Cost", "Price"]}},
        {"changed": {"name": "note", "object": "HIDDEN note", "fields": ["Mood"]}},
    ]
    root = User.objects.get(username="root")
    LogEntry.objects.log_actions(root.pk, Ticket.objects.filter(pk=1), 2, hidden)
    rows = ann("history", "ticket", id=1)["rows"]
    assert [(row["user"], row["message"]) for row in rows] == [
        ("root", "Changed … and Price. Changed … for note “…”."),
        ("ann", "Changed Title and Body. Changed Text for note “Rang”."),
    ]


def test_users_and_groups(root):
    assert root.ids("auth.user", filters={"groups__name": "agents", "last_login": None}) == [1]
    assert "password" not in root("get", "auth.user", id=1)
    assert root("describe", "auth.user")["fields"]["password1"]["set"] == ["create"]
    assert root.ids("auth.group", filters={"user__username": "ann"}) == [1]


def test_the_number_of_queries_does_not_grow_with_the_page(ann):
    for id in range(10, 70):
        customer = Customer.objects.create(name="c", region=Region.objects.create(name="r"))
        ticket(id, "Many", customer.pk, 1, [1, 2])

    def queries(limit):
        with CaptureQueriesContext(connection) as run:
            rows = ann.ids("ticket", limit=limit, fields=["customer", "tags", "badge"])
        assert len(rows) == limit
        return len(run)

    queries(1)  # Content types are cached from here on.
    assert queries(3) == queries(60)
