"""A `type` alias means what its value means."""

from typing import Annotated, Literal

import pytest
from fastapi import Depends, FastAPI
from pydantic import BaseModel, Field
from starlette.testclient import TestClient

from mcp_asgi import Ask, ConfigurationError, Confirm, Context, File, Server, Text
from mcp_asgi.testing import Client
from mcp_asgi_starlette import mount


class User(BaseModel):
    id: int


def current_user():
    return User(id=1)


type CurrentUser = Annotated[User, Depends(current_user)]
type Me = CurrentUser
type Injected[T] = Annotated[T, Depends(current_user)]
type Sure = Annotated[Confirm, Ask("Sure?")]
type Ctx = Context
type Name = str
type Download = File
type Block = Text | Download
type Tree = list[Tree] | int
type Table[Value, Key] = dict[Key, Value]
type Size = Annotated[Literal["s", "m"], Field(description="A size.")]
type Users = list["User"]  # fmt: skip


def client_for(function):
    app, mcp = FastAPI(), Server("aliases")
    mcp.tool(function, name="it")
    mount(app, mcp, auth=None)
    return Client(TestClient(app))


@pytest.mark.parametrize("alias", [CurrentUser, Me, Injected[User], Annotated[Me, "The user."]])
def test_the_client_cannot_choose_a_dependency(alias):
    def whoami(user: alias) -> int:
        return user.id

    client = client_for(whoami)
    assert client.call("it").value == 1
    assert client.call("it", user={"id": 2}).is_error


def test_the_client_cannot_answer_for_the_user():
    def refund(sure: Sure, ctx: Ctx) -> Name:
        return f"{sure.yes} {type(ctx).__name__}"

    client = client_for(refund)
    assert client.call("it", sure={"yes": True}).is_error
    assert client.call("it", answers=[{"yes": False}]).text == "False Context"


@pytest.mark.parametrize("kind", [Me | None, Annotated[Confirm, Ask("Sure?")] | None, list[Sure]])
def test_inside_another_type_they_are_refused(kind):
    def act(given: kind = None) -> None: ...

    with pytest.raises(ConfigurationError, match="the client would choose 'given'"):
        client_for(act)


def test_content_is_recognised():
    def export() -> list[Block]:
        return [Text("Here."), File("a.txt", "b")]

    assert [each["type"] for each in client_for(export).call("it").content] == ["text", "resource"]


def test_data_keeps_its_checks():
    def count(tree: Tree, table: Table[int, Size], size: Size, users: Users) -> int:
        return len(tree) + table[size] + users[0].id

    client = client_for(count)
    good = {"tree": [[1], 2], "table": {"s": 10}, "size": "s", "users": [{"id": 100}]}
    assert client.call("it", good).value == 112
    assert client.tools()["it"]["inputSchema"]["properties"]["size"]["description"] == "A size."
    for change in ({"tree": [["x"]]}, {"table": {"xl": 1}}, {"users": [{}]}):
        assert client.call("it", good | change).is_error
