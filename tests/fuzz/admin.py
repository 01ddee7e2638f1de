"""The admin's tools. `Agent` checks that no result has anything that is hidden from its user."""

import os
from functools import cache

import django

from tests.fuzz.targets import as_json, need, target

os.environ["DJANGO_SETTINGS_MODULE"] = "tests.admin.desk.settings"
django.setup()

from django.core.management import call_command  # noqa: E402
from django.core.signals import request_finished, request_started  # noqa: E402
from django.db import close_old_connections, transaction  # noqa: E402

from tests.admin.desk.data import seed  # noqa: E402
from tests.admin.in_django.support import Agent  # noqa: E402
from tests.admin.in_django.test_properties import what_is_hidden  # noqa: E402


@cache
def ann():
    for signal in (request_started, request_finished):
        signal.disconnect(close_old_connections)
    call_command("migrate", run_syncdb=True, verbosity=0, skip_checks=True)
    seed()
    return Agent("ann")


def call(tool, data, *keys):
    arguments, agent = as_json(data), ann()
    model = arguments.pop("model", "ticket")
    need(isinstance(model, str) and arguments.keys() <= set(keys) and b"HIDDEN" not in data)
    with transaction.atomic():
        hidden = what_is_hidden() if "values" in keys else None
        agent.call(tool, model, **arguments)
        assert hidden is None or what_is_hidden() == hidden
        transaction.set_rollback(True)


FILTERS = [
    {"price__gte": "5.5", "price__range": [1, 2.5], "id__in": [1, "2"]},
    {"due__lt": "2026-03-15T10:00:00+01:00", "due__year": 2026, "due__date__gt": "2026-01-01"},
    {"customer__name__icontains": "a", "tags": {"id": 1}, "invoices__isnull": True},
    {"status__exact": "open", "urgent": True, "customer__id__exact": 1, "due__month__lte": 3},
    {"size": "big", "tags__id__exact": 1, "details__isnull": False, "customer": None},
]


@target(
    *({"filters": each} for each in FILTERS),
    {"search": 'a "b c"', "order_by": ["-customer__name"], "fields": ["price"], "offset": 1},
    {"model": "customer", "search": "1", "order_by": ["-load", "masked"], "fields": ["load"]},
    {"model": "invoice", "filters": {"number": "I-1", "ticket__tags__name__in": ["bug"]}},
    {"model": "auth.user", "filters": {"is_staff__exact": 1, "groups__id__exact": "1"}},
)
def search(data):
    call("search", data, "filters", "search", "order_by", "fields", "limit", "offset")


@target(
    {"group_by": ["due__month", "customer"], "aggregates": ["sum:price"], "order_by": ["customer"]},
    {"filters": FILTERS[0], "aggregates": ["count", "max:due", "avg:id"], "offset": 0},
)
def summarize(data):
    call("summarize", data, "filters", "group_by", "aggregates", "order_by", "offset")


@target(
    {"id": 1, "values": {"title": "é", "price": "1.50", "urgent": True, "status": "closed"}},
    {"id": "1", "values": {"due": "2026-10-25T02:30:00+01:00", "details": {"a": [1]}}},
    {"id": 2, "values": {"customer": {"id": 1}, "tags": [2], "file": {"name": "a", "text": "b"}}},
    {"id": 1, "values": {"notes": [{"id": 1, "text": "a", "DELETE": False}, {"text": "b"}]}},
)
def update(data):
    call("update", data, "id", "values")
