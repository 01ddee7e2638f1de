"""Python evaluates annotations and lazy imports only when they are used."""

from typing import TYPE_CHECKING, Annotated
lazy from wsgiref.validate import validator

import pytest
lazy from not_installed import missing

from mcp_asgi import Ask, ConfigurationError, Confirm, Server
from mcp_asgi.handlers.introspection import global_of
from mcp_asgi.testing import Client
lazy from tests.handlers.lazily_imported import Parcel

if TYPE_CHECKING:
    from django.db.models import Model
    from django.http import HttpRequest


def test_a_type_that_only_checkers_see_may_annotate_what_we_inject():
    def describe(order: Model, request: HttpRequest) -> str:
        return f"Refund {order}?"

    def refund(request: HttpRequest, order: int, sure: Annotated[Confirm, Ask(describe)]) -> str:
        return f"{request.method} {order}"

    mcp = Server("deferred")
    mcp.tool(refund)
    result = Client(mcp).call("refund", order=7, answers=[{"yes": True}])
    assert (result.value, result.questions[0]["message"]) == ("POST 7", "Refund 7?")


def test_but_not_an_argument():
    def save(rows: list[Model]) -> None: ...

    with pytest.raises(ConfigurationError, match=r"'Model' is not defined.*TYPE_CHECKING"):
        Server("deferred").tool(save)


def test_an_arguments_type_may_be_a_lazy_import():
    def weigh(parcel: Parcel) -> int:
        return parcel.grams

    mcp = Server("deferred")
    mcp.tool(weigh)
    assert Client(mcp).call("weigh", parcel={"grams": 5}).value == 5


def test_the_lazy_imports_that_a_view_names_are_followed():
    def view():
        return validator, missing

    assert global_of(view, "validator").__name__ == "validator"
    assert global_of(view, "missing") is None
