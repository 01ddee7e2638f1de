"""Natural code and odd input that must not give a wrong result or let anyone in."""

import asyncio
import logging.config
import subprocess
import sys
import threading
from typing import Annotated

import flask
import httpx
import pytest
import sqlmodel
from flask_jwt_extended import JWTManager, create_access_token, jwt_required
from pydantic import BaseModel
from werkzeug.local import LocalProxy
from werkzeug.test import Client as HttpClient

from mcp_asgi import (
    Ask,
    ConfigurationError,
    Confirm,
    Context,
    Image,
    Server,
    ToolError,
    ToolResult,
    asgi_app,
    wsgi_app,
)
from mcp_asgi.testing import Client
from mcp_asgi_flask import mount
from tests.harness.calls import call, send
from tests.harness.wire import HEADERS, text


@pytest.fixture
def mcp():
    return Server("test")


def request(method, **params):
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


class Public(BaseModel):
    name: str


class Private(Public):
    password: str = "secret"


@pytest.mark.parametrize("declared", [Public | ToolResult, Public | Image | None, None])
def test_only_declared_fields_leave_whatever_else_the_type_allows(mcp, declared):
    def user():
        return Private(name="Ada")

    user.__annotations__["return"] = declared
    mcp.tool(user)
    assert call(mcp, "user").get("structuredContent") == (declared and {"name": "Ada"})


def test_no_is_false(mcp):
    @mcp.tool
    def delete(sure: Annotated[Confirm, Ask("Delete?")]) -> str:
        return "deleted" if sure else "kept"

    assert Client(mcp).call("delete", answers=[False]).value == "kept"


class Hero(sqlmodel.SQLModel, table=True):
    id: int | None = sqlmodel.Field(None, primary_key=True)
    name: str


def test_sqlmodel_tables(mcp):
    engine = sqlmodel.create_engine("sqlite://")
    Hero.metadata.create_all(engine)

    def create(name: str) -> list[Hero]:
        session.add(hero := Hero(name=name))
        session.commit()
        return [hero]

    def replace(hero: Hero): ...

    mcp.tool(create)
    mcp.tool(lambda: session.get(Hero, 1), name="undeclared")
    with sqlmodel.Session(engine) as session:
        assert call(mcp, "create", name="a")["structuredContent"]["result"] == [
            {"id": 1, "name": "a"}
        ]
        assert call(mcp, "undeclared")["isError"]
    engine.dispose()
    with pytest.raises(ConfigurationError, match="Hero is a table"):
        mcp.tool(replace)


def test_flasks_idioms(mcp):
    def me() -> Public:
        return LocalProxy(lambda: Private(name="Ada"))

    async def me_async() -> Public:
        return me()

    @jwt_required()
    def asks(ctx: Context) -> bool:
        return ctx.elicit("Sure?").yes

    for function in (me, me_async, asks):
        mcp.tool(function, read_only=True)
    mcp.tool(lambda: ({"error": "Gone."}, 404), name="gone")
    app = flask.Flask("a")
    app.secret_key = "a key that is long enough for signing tokens"
    JWTManager(app)
    mount(app, mcp, auth=None)
    with app.app_context():
        http = app.test_client()
        http.environ_base["HTTP_AUTHORIZATION"] = f"Bearer {create_access_token('ada')}"
    client = Client(http)
    assert client.call("me").value == client.call("me_async").value == {"name": "Ada"}
    assert (client.call("gone").is_error, client.call("gone").text) == (True, "Gone.")
    assert client.call("asks", answers=[True]).value is True


def test_a_method_in_its_class_body(mcp):
    with pytest.raises(ConfigurationError, match="on an instance"):

        class Shop:
            @mcp.tool
            def stock(self): ...


def test_a_logger_that_the_app_has_disabled_stays_so(mcp, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("mcp_asgi"), "disabled", True)  # As dictConfig does.
    mcp.tool(lambda: 1 / 0, name="divide")
    assert call(mcp, "divide")["isError"] and not caplog.text


def test_middleware_never_sees_less_than_the_tool(mcp):
    ran = []

    @mcp.middleware
    def policy(ctx):
        if ctx.arguments.get("table") == "users":
            raise ToolError("Not that one.")
        yield

    mcp.tool(lambda table: ran.append(table), name="drop")
    body = '{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "drop", '
    body += '"arguments": {"table": 1e999, "table": "users"}}}'
    response = HttpClient(wsgi_app(mcp, auth=None)).post("/mcp", data=body, headers=HEADERS)
    assert (response.json["result"]["isError"], ran) == (True, [])


def test_a_generator_is_no_guard(mcp):
    def dependency(request):
        yield "anyone"

    assert "error" in send(wsgi_app(mcp, auth=dependency), "tools/list")


def test_the_rate_limit_ignores_the_host_and_lets_cancellations_through(mcp):
    http = HttpClient(wsgi_app(mcp, auth=lambda request: "ada", rate_limit="2/minute"))
    sent = [http.post("/mcp", json=request("ping"), headers={"Host": f"h{n}"}) for n in range(4)]
    assert [response.status_code for response in sent] == [200, 200, 429, 429]
    cancel = {"jsonrpc": "2.0", "method": "notifications/cancelled"}
    assert http.post("/mcp", json=cancel).status_code == 202


def test_busy_handlers_hold_up_no_guard_and_a_call_that_timed_out_never_starts(mcp):
    release, started = threading.Event(), []
    mcp.tool(lambda: started.append("busy") or release.wait(30), name="busy")
    mcp.tool(lambda: started.append("late"), name="late", timeout=0.05)
    transport = httpx.ASGITransport(asgi_app(mcp, auth=lambda request: "ada"))

    async def main():
        async with httpx.AsyncClient(transport=transport, base_url="http://test") as http:

            def start(method, **params):
                return asyncio.create_task(http.post("/mcp", json=request(method, **params)))

            busy = [start("tools/call", name="busy") for _ in range(40)]
            while len(started) < 40:
                await asyncio.sleep(0.01)
            late = start("tools/call", name="late")
            await asyncio.wait_for(start("ping"), 10)
            await asyncio.sleep(0.5)
            release.set()
            await asyncio.gather(*busy)
            return (await late).json()["result"]

    assert ("Timed out" in text(asyncio.run(main())), "late" in started) == (True, False)


def test_logging_that_is_configured_after_the_import_leaves_our_loggers_on():
    program = """if True:
        import logging.config, mcp_asgi, mcp_asgi.testing, mcp_asgi_django
        mcp = mcp_asgi.Server("late")
        mcp.tool(lambda: 1 / 0, name="divide")
        logging.config.dictConfig({"version": 1})
        assert mcp_asgi.testing.Client(mcp).call("divide").is_error
    """
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert run.returncode == 0 and "ZeroDivisionError" in run.stderr, run.stderr
