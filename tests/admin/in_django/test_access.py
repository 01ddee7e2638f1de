"""Who gets in, and which models and tools they find."""

import json

import pytest
from django.contrib import admin
from django.contrib.auth.decorators import user_passes_test
from django.http import HttpResponseRedirect
from django.urls import resolve

from mcp_asgi import ConfigurationError, Server
from mcp_asgi.host import state_of
from mcp_asgi_django import expose_admin
from tests.admin.desk.data import staff
from tests.admin.desk.models import Ticket
from tests.admin.in_django.support import Agent

READING = {f"admin_{name}" for name in "models describe search summarize get history".split()}  # noqa: SIM905


def test_the_list_of_tools_is_small_and_its_hints_are_true(ann):
    tools = ann.client.tools()
    assert len(json.dumps(list(tools.values()), separators=(",", ":"))) < 6000
    hints = {name: tool["annotations"] for name, tool in tools.items()}
    assert {name for name in hints if hints[name]["readOnlyHint"]} == READING
    destructive = {name for name in hints if hints[name].get("destructiveHint")}
    assert destructive == {"admin_update", "admin_delete", "admin_action"}
    assert Agent("ann", "/tickets").client.tools().keys() == READING


def test_only_staff_get_in():
    outsider = Agent(staff("eve", is_staff=False, is_superuser=True))
    assert outsider.client.tools() == {}
    assert "Permission denied" in outsider.error("search", "ticket")


def test_what_guards_the_admins_urls_guards_the_tools(ann, monkeypatch):
    assert "middleware" in Agent("ann", headers={"X-Outside": "1"}).error("search", "ticket")
    pattern = resolve("/admin/desk/ticket/").tried[-1][-1]
    monkeypatch.setattr(pattern, "callback", user_passes_test(lambda u: False)(pattern.callback))
    assert "does not let you list" in ann.error("search", "ticket")
    assert "not a field" in ann.error("search", "customer", filters={"tickets__title": "Printer"})
    second_factor = lambda view: lambda request, **_: HttpResponseRedirect("/otp")  # noqa: E731
    monkeypatch.setattr(admin.site, "admin_view", second_factor)
    assert "does not let you in" in ann.error("models")


def test_models_are_those_named_and_permitted(ann, monkeypatch):
    def models(agent):
        return {each["model"]: each["can"] for each in agent("models")["models"]}

    assert models(Agent("root", "/tickets")) == {"desk.ticket": ["read"]}
    assert models(Agent(staff("bob", "view_tag", "add_customer"))) == {
        "desk.customer": ["create"],
        "desk.tag": ["read"],
    }
    assert models(ann)["desk.pass"] == ["read"]
    assert "only be read" in ann.error("delete", "pass", id=1)
    for name in ("auth.user", "desk.ledger", "desk.note"):
        assert ann.error("search", name).replace(name, "a.b") == ann.error("search", "a.b")
    monkeypatch.setattr(
        admin.site.get_model_admin(Ticket), "has_module_permission", lambda r: False
    )
    assert "The choices are: desk.customer" in ann.error("get", "ticket", id=1)


def test_rules_in_an_admins_own_views_hold(ann):
    intern = Agent(staff("ian", "view_invoice", "view_ticket", first_name="Intern"))
    for tool in ("search", "summarize"):
        assert "does not let you list" in intern.error(tool, "invoice")
    assert "not a field" in intern.error("search", "ticket", filters={"invoices__number": "I-1"})
    assert "The books are closed" in ann.error("update", "invoice", id=1, values={"number": "x"})
    assert "does not let you delete" in ann.error("delete", "invoice", id=1)


def test_a_default_filter_applies_and_can_be_changed():
    clerk = Agent(staff("cal", "view_invoice", first_name="Clerk"))
    found = clerk("search", "invoice")
    assert (found["total"], found["default_filters"]) == (1, {"number": "I-2"})
    assert clerk.ids("invoice", filters={"number": "I-1"}) == [1]


def test_permissions_and_fields_that_depend_on_the_row(ann):
    assert ann.ids("contract") == [3, 2, 1]  # The admin lists these columns of every row.
    assert ann("get", "contract", id=1)["fee"] == 5
    assert "fee" not in ann("get", "contract", id=2)
    for tool in ("get", "history"):
        assert "does not let you" in ann.error(tool, "contract", id=3)
    assert ann("describe", "contract", id=2)["fields"]["terms"]["set"] == ["create"]
    for arguments in ({"fields": ["terms"]}, {"filters": {"fee": 77}}, {"order_by": ["fee"]}):
        assert "not a field" in ann.error("search", "contract", **arguments)
    assert "not a field" in ann.error("summarize", "contract", aggregates=["max:fee"])
    assert "not a field" in ann.error("search", "customer", filters={"contracts__fee": 5})
    assert ann("update", "contract", id=1, values={"terms": "Net 7"})["terms"] == "Net 7"
    for id, field in ((2, "terms"), (2, "fee")):
        assert "you can set" in ann.error("update", "contract", id=id, values={field: 1})
    assert "does not let you" in ann.error("update", "contract", id=3, values={"name": "x"})
    assert "does not let you" in ann.error("delete", "contract", id=1)
    assert "id 3" in ann.error("action", "contract", action="sign", ids=[1, 3])


def test_a_field_that_only_some_pages_have_as_read_only_cannot_be_queried(ann, monkeypatch):
    def read_only(request, ticket=None):
        return ["cost"] if ticket and ticket.pk == 1 else []

    monkeypatch.setattr(admin.site.get_model_admin(Ticket), "get_readonly_fields", read_only)
    assert (ann("get", "ticket", id=1)["cost"], "cost" in ann("get", "ticket", id=2)) == (71, False)
    assert "not a field" in ann.error("search", "ticket", filters={"cost": 72})
    assert ann.ids("ticket", filters={"urgent": True}) == [2]


def test_hide_and_show():
    narrow, shown = Agent("ann", "/tickets"), Agent("ann", "/shown")
    assert "body" not in narrow("get", "ticket", id=1)
    assert "not a field" in narrow.error("search", "ticket", filters={"body__contains": "J"})
    assert shown.ids("contract", filters={"terms": "Net 30"}) == [1]
    assert shown.ids("customer", filters={"api_key": ""}) == [2]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "name some models"),
        ({"write": "all"}, "in a list"),
        ({"read": ["desk.note"]}, "not registered"),
        ({"read": ["desk.nothing"]}, "app_label.modelname"),
        ({"read": ["desk.ledger"]}, "looks like a secret"),
        ({"read": "all", "hide": ["desk.ticket.bodi"]}, "no field or column 'bodi'"),
        ({"read": "all", "show": ["auth.user.password"]}, "a user's password"),
    ],
)
def test_a_mistake_names_its_cause(options, cause):
    with pytest.raises(ConfigurationError, match=cause):
        expose_admin(server := Server("mistaken"), admin.site, **options)
        state_of(server).prepare()
