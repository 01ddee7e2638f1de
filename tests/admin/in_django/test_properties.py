"""No mix of arguments reveals or changes a hidden field or a foreign row.

Each call is made twice, in two worlds that differ only in what Ann must not know. The answers
must be the same, which also rules out learning by a filter, an order, a total or an error.
SEEDS=20 tries more.
"""

import os
import random

import pytest
from django.db import transaction
from django.db.models import F

from tests.admin.desk.models import Contract, Customer, Invoice, Note, Pass, Tag, Ticket
from tests.admin.in_django.support import Agent

FIELDS = {  # The visible ones, and the others.
    "ticket": ("title price status customer customer tags invoices", "notes cost tenant reviewer"),
    "customer": ("name name email tickets contracts", "reviewed rating api_key door masked"),
    "tag": ("name tickets", "tenant"),
    "invoice": ("number ticket", "tenant"),
    "contract": ("name customer", "terms fee"),
}
LEADS_TO = {name: model for model in FIELDS for name in (model, model + "s")}
LEADS_TO |= {"reviewer": "customer", "reviewed": "ticket"}
LOOKUPS = ["", "__gt", "__lt", "__gte", "__in"]
NUMBERS, TEXTS = [1, 2, 3, 4, 5, 25, 75, 500], ["", "B", "H", "HZ", "Aaa", "south"]
ODD = [True, False, None, [1, 3], [4], "2026-03-15", {"id": 3}, "\0", 2**64]
NUMERIC = (*LEADS_TO, "price", "cost", "rating", "fee")


def change_what_is_hidden():
    # The admin's own list is in the order of the ratings, so that order is no secret.
    Customer.objects.update(rating=F("rating") * 30, api_key="", door="")
    Customer.objects.filter(pk=2).update(api_key="HIDDEN-other-key-0123", door="Inner")
    Customer.objects.filter(pk=3).update(name="Aaa", email="south@bu.test", region_id=1)
    Ticket.objects.update(cost=-F("cost"), reviewer_id=1)
    Ticket.objects.filter(pk=4).update(title="Aaa", price=2, customer_id=2, status="closed")
    Ticket.objects.get(pk=4).tags.set([2])
    Tag.objects.filter(pk=3).update(name="Aaa")
    Note.objects.update(mood="Inner")
    Note.objects.filter(pk=2).update(text="Aaa")
    Invoice.objects.filter(pk=3).update(number="Aaa")
    Contract.objects.filter(pk=3).update(terms="Aaa")
    Contract.objects.filter(pk__in=[2, 3]).update(fee=1)
    Pass.objects.update(token="HIDDEN-other-token-0123")


def what_is_hidden():
    return [
        list(rows)
        for rows in (
            *(m.objects.filter(tenant="south").values() for m in (Customer, Ticket, Tag, Note)),
            Customer.objects.filter(pk__lt=3).order_by("pk").values("rating", "api_key", "door"),
            Ticket.objects.filter(pk__lt=4).order_by("pk").values("cost", "tenant", "reference"),
            Ticket.tags.through.objects.filter(tag=3).order_by("ticket").values("ticket"),
            Note.objects.filter(pk=1).values("mood", "author"),
            Contract.objects.filter(pk__gt=1).order_by("pk").values("terms", "fee"),
        )
    ]


def field(chance, model, hidden=0.15):
    return chance.choice(FIELDS[model][chance.random() < hidden].split())


def value_for(chance, name):
    fitting = NUMBERS if name.endswith(NUMERIC) else TEXTS
    return chance.choice(ODD if chance.random() < 0.15 else fitting)


def path(chance, model):
    name = field(chance, model)
    if name in LEADS_TO and chance.random() < 0.7:
        return f"{name}__{path(chance, LEADS_TO[name])}"
    return name


def random_call(chance):
    model, pick = chance.choice([*FIELDS, "ticket", "customer"]), chance.choice
    tool = pick(["search"] * 4 + ["summarize"] * 3 + ["update"] * 3 + ["get", "describe"])
    if tool in ("get", "describe"):
        return tool, model, {"id": pick([1, 2, 3, 4])}
    if tool == "update":
        name = field(chance, model, hidden=0.4)
        note = {"id": pick([1, 2]), pick(["text", "mood", "author", "tenant"]): "x"}
        value = [note] if name == "notes" else value_for(chance, name)
        return tool, model, {"id": pick([1, 2, 3, 4]), "values": {name: value}}
    name = max(path(chance, model), path(chance, model), key=lambda each: "__" in each)
    options = {
        "filters": {name + pick(LOOKUPS): value_for(chance, name)},
        "search": pick(["key", "4", "acme", "Inner"]),
    }
    if tool == "search":
        options["order_by"] = [pick(["", "-"]) + path(chance, model)]
        options["fields"] = [field(chance, model)]
    else:
        options["group_by"] = [path(chance, model)]
        options["aggregates"] = [f"{pick(['min', 'max', 'count'])}:{path(chance, model)}"]
    chosen = [pick([*options, "filters", "filters"]) for _ in range(pick([1, 1, 2]))]
    return tool, model, {name: options[name] for name in chosen}


def answers(agent, calls):
    hidden = what_is_hidden()
    for tool, model, arguments in calls:
        with transaction.atomic():
            yield agent.call(tool, model, **arguments).raw
            if tool == "update":
                assert what_is_hidden() == hidden, (model, arguments)
            transaction.set_rollback(True)


@pytest.mark.parametrize("seed", range(int(os.environ.get("SEEDS", 1))))
def test_two_worlds_look_the_same(seed):
    chance, ann = random.Random(seed), Agent("ann")
    calls = [random_call(chance) for _ in range(300)]
    first = list(answers(ann, calls))
    change_what_is_hidden()
    for call, one, other in zip(calls, first, list(answers(ann, calls)), strict=True):
        assert one == other, call
    assert sum("isError" not in each for each in first) > len(calls) / 3
