"""Schemas from signatures and docstrings. This module's annotations are postponed."""

from __future__ import annotations

import datetime
import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Literal, NotRequired, TypedDict

import jsonschema
import pytest
from pydantic import BaseModel, ConfigDict, Field

from mcp_asgi import Annotations, Context, Icon, Server
from tests.harness.calls import call, rpc, tools
from tests.harness.wire import text

if TYPE_CHECKING:
    from django.http import HttpRequest


class Tree(BaseModel):
    name: str
    children: list[Tree] = []


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: int = 9


class Dog(BaseModel):
    kind: Literal["dog"]
    tricks: list[str] = []


class Options(TypedDict):
    size: int
    note: NotRequired[str]


@dataclass
class Job:
    options: Options
    when: datetime.date


@pytest.fixture
def mcp():
    return Server("test")


@pytest.mark.parametrize(
    "docstring",
    [
        "Find things.\n\nMore.\n\nArgs:\n    query: What to\n        look for.",
        "Find things.\n\nMore.\n\nParameters\n----------\nquery : str\n    What to look for.",
        "Find things.\n\nMore.\n\n:param query: What to look for.",
    ],
)
def test_descriptions_come_from_docstrings(mcp, docstring):
    def find(query: str): ...

    find.__doc__ = docstring
    assert mcp.tool(find) is find
    tool = tools(mcp)["find"]
    assert tool["description"] == "Find things.\n\nMore."
    assert tool["inputSchema"]["properties"]["query"]["description"] == "What to look for."


def test_constraints_and_defaults_are_published_and_enforced(mcp):
    class Local(BaseModel):
        x: int

    @mcp.tool
    def page(
        request: HttpRequest,
        size: Annotated[int, Field(gt=0, description="Rows.")],
        schema: Annotated[str, "A name."] = "main",
        start: int = Field(3, le=10),
        local: Local | None = None,
    ) -> list:
        return [request.method, size, schema, start]

    properties = tools(mcp)["page"]["inputSchema"]["properties"]
    assert properties["size"] == {"type": "integer", "exclusiveMinimum": 0, "description": "Rows."}
    assert properties["schema"] == {"type": "string", "default": "main", "description": "A name."}
    assert list(properties) == ["size", "schema", "start", "local"]
    assert call(mcp, "page", size=1)["structuredContent"] == {"result": ["POST", 1, "main", 3]}
    assert text(call(mcp, "page", size=0, start=11)).count("\n- ") == 2


def test_typed_dicts_in_dataclasses(mcp):
    @mcp.tool
    def run(job: Job) -> Job:
        assert job.when.year == 2026
        return job

    job = {"options": {"size": 1}, "when": "2026-01-02"}
    assert call(mcp, "run", job=job)["structuredContent"] == job
    assert "job.options.size: Field required" in text(call(mcp, "run", job=job | {"options": {}}))


def test_only_recursion_keeps_a_reference(mcp):
    @mcp.tool
    def copy(tree: Tree, pair: tuple[int, str] = (1, "a")) -> list[Tree]:
        return [tree]

    tool, tree = tools(mcp)["copy"], {"name": "a", "children": [{"name": "b", "children": []}]}
    assert tool["inputSchema"]["properties"]["tree"]["type"] == "object"
    assert "items" in tool["inputSchema"]["properties"]["pair"]
    jsonschema.validate({"tree": tree}, tool["inputSchema"])
    result = call(mcp, "copy", tree=tree)["structuredContent"]
    jsonschema.validate(result, tool["outputSchema"])
    assert result == {"result": [tree]}
    wrong = {"name": "a", "children": [{"name": "b", "childs": []}]}
    assert "tree.children[0].childs: Unknown" in text(call(mcp, "copy", tree=wrong))


def test_unions(mcp):
    @mcp.tool
    def adopt(
        pet: Annotated[Cat | Dog, Field(discriminator="kind")], id: int | str = 0
    ) -> Cat | Dog:
        return pet

    assert "#/$defs" not in str(tools(mcp))
    dog = call(mcp, "adopt", pet='{"kind": "dog", "tricks": "[\\"sit\\"]"}')
    assert dog["structuredContent"] == {"result": {"kind": "dog", "tricks": ["sit"]}}
    assert "pet.lives: Unknown" in text(call(mcp, "adopt", pet={"kind": "dog", "lives": 1}))
    assert call(mcp, "adopt", pet={"kind": "cat"}, id=True)["isError"]


def test_a_models_own_settings_hold(mcp):
    class Open(BaseModel):
        model_config = ConfigDict(extra="allow")
        first_name: str = Field(alias="firstName")

    class Secret(Cat):
        password: str = "secret"

    @mcp.tool
    def keep(it: Open) -> Open:
        return it

    @mcp.tool
    def narrow() -> Cat:
        return Secret(kind="cat")

    given = {"firstName": "Ada", "more": 1}
    assert call(mcp, "keep", it=given)["structuredContent"] == given
    assert call(mcp, "narrow")["structuredContent"] == {"kind": "cat", "lives": 9}


def test_raw_schemas_are_enforced_both_ways(mcp):
    number = {"type": "object", "properties": {"n": {"type": "integer", "minimum": 1}}}

    @mcp.tool(input_schema=number | {"required": ["n"]}, output_schema=number)
    def less(ctx: Context, **given):
        assert isinstance(ctx, Context)
        return {"n": given["n"] - 1}

    assert tools(mcp)["less"]["outputSchema"] == number
    assert call(mcp, "less", n="3", ctx="mine")["structuredContent"] == {"n": 2}
    assert "n: 0 is less than the minimum" in text(call(mcp, "less", n=0))
    assert "Internal error" in text(call(mcp, "less", n=1))


def test_partials_methods_and_generators_of_rows(mcp):
    class Shop:
        def stock(self, item: str, count: int) -> list[int]:
            return (number for number in range(count))

    mcp.tool(Shop().stock)
    mcp.tool(functools.partial(Shop().stock, "tea"), name="tea")
    assert call(mcp, "stock", item="a", count=2)["structuredContent"] == {"result": [0, 1]}
    assert call(mcp, "tea", count=1)["structuredContent"] == {"result": [0]}


def test_annotations_icons_meta_and_cache_hints():
    icons = [Icon("https://shop.example/i.png", "image/png")]
    mcp = Server("test", icons=icons, cache_ttl=2, cache_scope="public")
    mcp.tool(lambda: 1, name="one", title="One", read_only=True, icons=icons, meta={"a/b": 1})
    mcp.resource("a://", name="a", annotations=Annotations(priority=1), size=3)(lambda: "abc")
    listed = rpc(mcp, "tools/list")
    assert (listed["ttlMs"], listed["cacheScope"]) == (2000, "public")
    assert listed["tools"][0] | {"inputSchema": None} == {
        "name": "one",
        "title": "One",
        "annotations": {"readOnlyHint": True},
        "icons": [{"src": "https://shop.example/i.png", "mimeType": "image/png"}],
        "_meta": {"a/b": 1},
        "inputSchema": None,
    }
    expected = {"uri": "a://", "name": "a", "annotations": {"priority": 1}, "size": 3}
    assert rpc(mcp, "resources/list")["resources"] == [expected]


class Reading(BaseModel):
    model_config = ConfigDict(ser_json_timedelta="float")

    value: float | None
    label: str = "NaN, or Infinity"
    took: datetime.timedelta = datetime.timedelta(minutes=1)


def test_nan_deep_in_a_result_is_not_passed_off_as_null():
    mcp = Server("test")

    @mcp.tool
    def read(value: str | None) -> list[Reading]:
        return [Reading(value=value and float(value))]

    rest = {"label": "NaN, or Infinity", "took": 60}
    assert call(mcp, "read", value=None)["structuredContent"] == {
        "result": [{"value": None} | rest]
    }
    assert all(call(mcp, "read", value=value)["isError"] for value in ("nan", "inf", "-inf"))


type Span = datetime.timedelta


class Lap(Reading):
    best: Span
    worst: Span


def test_a_models_json_settings_reach_types_that_it_uses_twice():
    mcp, minute = Server("test"), datetime.timedelta(minutes=1)

    @mcp.tool
    def laps(value: str) -> list[Lap]:
        return [Lap(value=float(value), best=minute, worst=minute)]

    [lap] = call(mcp, "laps", value="1")["structuredContent"]["result"]
    assert (lap["best"], lap["worst"]) == (60, 60)
    assert call(mcp, "laps", value="nan")["isError"]
