"""Everyday values and errors of ORMs and other libraries."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Annotated, Any, TypedDict

import flask
import numpy
import pytest
import sqlalchemy
from django.core.exceptions import ObjectDoesNotExist
from django.db.models.fields.files import FieldFile, FileField
from fastapi import Depends, FastAPI
from pydantic import BaseModel, NameEmail, SerializeAsAny, computed_field
from sqlalchemy import orm
from sqlalchemy.exc import NoResultFound
from starlette.testclient import TestClient

import mcp_asgi_flask
import mcp_asgi_starlette
from mcp_asgi import Server
from mcp_asgi.testing import Client
from tests.harness.calls import call, rpc
from tests.harness.wire import text

NAN = float("nan")
STORED = FieldFile(None, FileField(storage=type("Storage", (), {})()), "a/b.png")


class Photo(BaseModel):
    file: str
    data: bytes | None = None


class Reading(BaseModel):
    value: float


@dataclass
class Loose:
    value: Any


class Base(orm.MappedAsDataclass, orm.DeclarativeBase):
    pass


class Account(Base):
    __tablename__ = "account"
    password: orm.Mapped[str] = orm.mapped_column(primary_key=True)


def returning(value, annotation=Any):
    def get():
        return value

    get.__annotations__["return"] = annotation
    mcp = Server("test")
    mcp.tool(get)
    return call(mcp, "get")


@pytest.mark.parametrize(
    ("value", "annotation", "sent"),
    [
        ({"n": numpy.int64(3), "is": numpy.True_}, Any, {"n": 3, "is": True}),
        ({numpy.int64(1): numpy.float32(0.5)}, dict, {"1": 0.5}),
        (numpy.array([[1, 2]]), Any, {"result": [[1, 2]]}),
        (numpy.array([1, 2]), list[int], {"result": [1, 2]}),
        (numpy.datetime64("2026-05-01T09:30", "ns"), Any, {"result": "2026-05-01T09:30:00"}),
        ({"a": 1}.keys(), Any, {"result": ["a"]}),
        ({"file": STORED}, Any, {"file": "a/b.png"}),
        ({"file": STORED, "data": memoryview(b"\xff")}, Photo, {"file": "a/b.png", "data": "/w=="}),
        (Photo(file="a", data=b"a"), Photo, {"file": "a", "data": "YQ=="}),
        (("A <a@b.de>", None), tuple[NameEmail, float | None], {"result": ["A <a@b.de>", None]}),
        (["a"], list[Annotated[str, "A name."]] | None, {"result": ["a"]}),
        (b"\xff\xfe", bytes, {"result": "//4="}),
        ({"a": None, "NaN": "Infinity", "b": 2**64 - 2**52}, dict, None),
    ],
)
def test_values(value, annotation, sent):
    assert returning(value, annotation)["structuredContent"] == (sent or value)


def test_a_stored_file_as_text():
    assert returning(STORED, str)["content"] == [{"type": "text", "text": "a/b.png"}]


def test_rows_of_sqlalchemy():
    engine = sqlalchemy.create_engine("sqlite://")
    Base.metadata.create_all(engine)
    with orm.Session(engine) as session:
        query = sqlalchemy.text("select 1.5 as value")
        for annotation in (Any, list[dict], list[Reading]):
            for rows in (session.execute(query), session.execute(query).all()):
                assert text(returning(rows, annotation)) == '[{"value":1.5}]'
        session.add(Account("secret"))
        whole = session.execute(sqlalchemy.select(Account))
        assert "Internal error" in text(returning(whole.all()))
    engine.dispose()


@pytest.mark.parametrize(
    "value",
    [NAN, -NAN, [float("inf")], float("-inf"), Reading(value=NAN), Loose(NAN), numpy.array([NAN])],
)
@pytest.mark.parametrize("annotation", [Any, dict])
def test_nan_is_never_passed_off_as_null(value, annotation, caplog):
    assert returning({"a": value}, annotation)["isError"]
    assert "NaN or infinity" in caplog.text


@dataclass
class Point:
    value: float


class Sample(TypedDict):
    value: float


class Tree(BaseModel):
    value: float = 0
    branches: list[Tree] = []


class Doubled(BaseModel):
    half: float

    @computed_field
    def whole(self) -> float:
        return self.half * 2


class Shape(BaseModel, polymorphic_serialization=True):
    width: float = 1


class Box(Shape):
    height: float


@pytest.mark.parametrize(
    ("make", "annotation"),
    [
        (float, float | None),
        (lambda x: {"a": [x]}, dict[str, list[float]]),
        (lambda x: [Reading(value=x)], list[Reading]),
        (lambda x: [Point(x)], list[Point | Reading]),
        (lambda x: [{"value": x}], list[Sample]),
        (lambda x: Tree(branches=[Tree(value=x)]), Tree),
        (lambda x: Doubled(half=min(abs(x), 1e308) if x == x else x), Doubled),
        (lambda x: [Box(height=x)], list[Shape]),
        (lambda x: [Reading(value=x)], list[SerializeAsAny[Reading]]),
        (lambda x: [Loose(Reading(value=x))], list[Loose]),
    ],
)
def test_nan_is_refused_wherever_a_type_has_a_float(make, annotation, caplog):
    assert "1.5" in text(returning(make(1.5), annotation))
    for value in (NAN, float("inf"), float("-inf")):
        caplog.clear()
        assert returning(make(value), annotation)["isError"]
        assert "NaN or infinity" in caplog.text


def test_a_type_with_floats_keeps_its_settings_and_its_text():
    class Lap(BaseModel, ser_json_timedelta="float"):
        took: timedelta
        speed: float | None
        note: str

    lap = Lap(took=timedelta(seconds=2), speed=None, note="NaN or -Infinity")
    assert text(returning(lap, Lap)) == lap.model_dump_json()


@pytest.mark.parametrize("error", [ObjectDoesNotExist, NoResultFound])
def test_a_missing_row_is_not_found(error):
    def find():
        raise error("SELECT secret")

    mcp = Server("test")
    mcp.tool(mcp.prompt(mcp.resource("a://")(find)))
    assert (call(mcp, "find")["isError"], text(call(mcp, "find"))) == (True, "Not found.")
    assert rpc(mcp, "prompts/get", name="find") == {"code": -32602, "message": "Not found."}
    missing = {"code": -32602, "message": "Not found.", "data": {"uri": "a://"}}
    assert rpc(mcp, "resources/read", uri="a://") == missing


def test_hooks_that_commit_see_a_missing_row_as_an_exception():
    mcp, seen = Server("test"), []

    @mcp.tool
    def find():
        raise NoResultFound

    def session():
        try:
            yield
        except NoResultFound:
            seen.append("dependency")
            raise

    async def transaction(request, call_next):
        try:
            return await call_next(request)
        except NoResultFound:
            seen.append("middleware")
            raise

    site, api = flask.Flask("a"), FastAPI()
    site.teardown_request(lambda error: error and seen.append("teardown"))
    api.middleware("http")(transaction)
    mcp_asgi_flask.mount(site, mcp, auth=None)
    mcp_asgi_starlette.mount(api, mcp, auth=Depends(session))
    for http in (site.test_client(), TestClient(api)):
        assert Client(http).call("find").text == "Not found."
    assert seen == ["teardown", "dependency", "middleware"]


def test_the_apps_own_handler_for_a_missing_row_comes_first():
    mcp, site = Server("test"), flask.Flask("a")

    @mcp.tool
    def find():
        raise NoResultFound

    site.register_error_handler(NoResultFound, lambda error: ("No such order.", 404))
    mcp_asgi_flask.mount(site, mcp, auth=None)
    assert Client(site.test_client()).call("find").text == "No such order."
