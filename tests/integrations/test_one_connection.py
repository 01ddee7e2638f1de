"""One request has one set of dependencies. A pool of one connection shows any need for a second."""

import asyncio
import logging
import threading
from typing import Annotated

import anyio
import httpx
import pytest
from fastapi import APIRouter, Depends, FastAPI, HTTPException, Request, Security
from flask import Flask, g
from flask_sqlalchemy import SQLAlchemy
from sqlalchemy import create_engine, event, text
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column, object_session
from starlette.testclient import TestClient

import mcp_asgi_flask
from mcp_asgi import Ask, Confirm, Context, Server, ToolError, ToolResult
from mcp_asgi.testing import AsyncClient, Client
from mcp_asgi_starlette import McpMiddleware, expose, mount

ONE_CONNECTION = {"pool_size": 1, "max_overflow": 0, "pool_timeout": 5}
eras = pytest.mark.parametrize("version", ["2026-07-28", "2025-11-25"])


class Base(DeclarativeBase):
    pass


class User(Base):
    __tablename__ = "users"
    id: Mapped[int] = mapped_column(primary_key=True)
    credits: Mapped[int]


class Conflict(Exception):
    pass


@pytest.fixture
def engine(tmp_path):
    engine = create_engine(f"sqlite:///{tmp_path}/db", **ONE_CONNECTION)
    Base.metadata.create_all(engine)
    with Session(engine) as db, db.begin():
        db.add(User(id=1, credits=100))
    yield engine
    engine.dispose()


def spent(engine):
    with Session(engine) as db:
        return 100 - db.get(User, 1).credits


def shop(engine, where):
    """The usual `get_db` and `current_user`. `where` says which level has the login."""

    def get_db(request: Request):
        with Session(engine) as db:
            try:
                yield db
            except Conflict:
                raise HTTPException(409, "Taken.") from None
            if "x-no-commit" in request.headers:
                raise HTTPException(503)
            db.commit()

    def current_user(db: Annotated[Session, Depends(get_db)]):
        return db.get(User, 1)

    def spend(
        db: Annotated[Session, Depends(get_db)], user=Depends(current_user), ending: str = ""
    ):
        db.add(user)
        user.credits -= 1
        db.flush()
        if ending == "error result":
            return ToolResult("No.", is_error=True)
        if ending:
            raise {"error": ToolError("No."), "conflict": Conflict()}[ending]
        return None

    def spend_own(ctx: Context, db: Annotated[Session, Depends(get_db)]) -> None:
        ctx.progress(1)
        spend(db, ctx.user)

    def describe(user):
        return f"Spend one of {user.credits}?"

    def confirmed(sure: Annotated[Confirm, Ask(describe)], user=Depends(current_user)) -> None:
        user.credits -= 1

    login, mcp = [Depends(current_user)], Server("shop")
    app, router = FastAPI(dependencies=login * (where == "app")), APIRouter()
    app.post("/spend", name="spend_view")(spend)
    mcp.tool(spend)
    mcp.tool(spend, name="guarded", guards=[Security(current_user, scopes=["spend"])])
    mcp.tool(spend_own)
    mcp.tool(confirmed)
    expose(app, mcp, "spend_view", name="exposed")
    mount(router, mcp, auth=login * (where == "mount"))
    app.include_router(router, dependencies=login * (where == "router"))
    return app, mcp


@pytest.mark.parametrize("where", ["mount", "router", "app"])
@pytest.mark.parametrize("tool", ["spend", "guarded", "exposed"])
def test_a_burst_on_fastapi(engine, where, tool):
    async def burst():
        transport = httpx.ASGITransport(shop(engine, where)[0])
        async with httpx.AsyncClient(transport=transport, base_url="http://shop") as http:
            return await asyncio.gather(*(AsyncClient(http).call(tool) for _ in range(12)))

    assert [each.is_error for each in asyncio.run(burst())] == [False] * 12
    assert spent(engine) == 12


@eras
def test_the_mounts_user_belongs_to_the_handlers_session(engine, version):
    with TestClient(shop(engine, "mount")[0]) as http:
        assert not Client(http, version=version).call("spend_own").is_error
    assert spent(engine) == 1


def test_a_questions_function_gets_the_handlers_dependencies(engine):
    with TestClient(shop(engine, "mount")[0]) as http:
        [question] = Client(http).call("confirmed", answers=[True]).questions
    assert (question["message"], spent(engine)) == ("Spend one of 100?", 1)


@eras
@pytest.mark.parametrize("where", ["mount", "handler"])
@pytest.mark.parametrize(
    ("ending", "headers", "said"),
    [
        ("error", {}, "No."),
        ("error result", {}, "No."),
        ("conflict", {}, "Taken."),
        ("", {"X-No-Commit": "1"}, "503 Service"),
    ],
)
def test_a_dependency_sees_the_failure_and_has_the_last_word(
    engine, version, where, ending, headers, said
):
    with TestClient(shop(engine, where)[0]) as http:
        client = Client(http, version=version)
        client.tools()
        http.headers.update(headers)
        result = client.call("spend", ending=ending)
    assert (result.is_error, result.text[: len(said)], spent(engine)) == (True, said, 0)


@pytest.mark.parametrize("version", ["2026-07-28", "2025-11-25"])
@pytest.mark.parametrize("committer", ["handler", "login"])
def test_naming_a_user_whom_a_commit_has_expired_takes_no_query(engine, caplog, version, committer):
    """It would block the event loop while it waited for a connection."""
    caplog.set_level(logging.INFO, "mcp_asgi.calls")
    app, mcp, on_loop = FastAPI(), Server("shop"), []
    event.listen(engine, "checkout", lambda *_: on_loop.append(asyncio._get_running_loop()))

    def current_user():
        with Session(engine) as db:
            user = db.get(User, 1)
            if committer == "login":
                db.commit()
            yield user

    mcp.tool(lambda ctx: object_session(ctx.user).commit(), name="commit")
    mount(app, mcp, auth=Depends(current_user))
    assert not Client(TestClient(app), version=version).call("commit").is_error
    assert (caplog.records[-1].mcp_user, set(on_loop)) == ("1", {None})


def test_a_hook_has_its_user_after_an_exposed_view(engine):
    app, mcp = shop(engine, "mount")
    left = []

    @mcp.middleware
    def audit(ctx):
        yield
        left.append(ctx.user.credits)

    with TestClient(app) as http:
        assert not Client(http).call("exposed").is_error
    assert left == [99]


def test_an_exposed_flask_view_uses_the_requests_connection(engine):
    app, mcp = Flask(__name__), Server("shop")
    app.config.update(SQLALCHEMY_DATABASE_URI=engine.url, SQLALCHEMY_ENGINE_OPTIONS=ONE_CONNECTION)
    db = SQLAlchemy(app)
    app.before_request(lambda: setattr(g, "user", db.session.get(User, 1)))

    @app.post("/spend")
    def spend():
        db.session.execute(text("UPDATE users SET credits = credits - 1"))
        db.session.commit()
        return {"left": g.user.credits}

    mcp_asgi_flask.expose(app, mcp, spend)
    mcp_asgi_flask.mount(app, mcp, auth=None)
    assert [Client(app.test_client()).call("spend").value["left"] for _ in range(2)] == [99, 98]
    with app.app_context():
        assert db.engine.pool.checkedout() == 0
        db.engine.dispose()


def test_middleware_that_gives_up_does_not_clean_up_under_a_running_thread():
    app, mcp, order = FastAPI(), Server("shop"), []

    def resource():
        try:
            yield
        finally:
            order.append("closed")

    @mcp.tool
    def slow(_=Depends(resource)) -> None:
        order.append("started")
        threading.Event().wait(0.3)
        order.append("ended")

    def impatient(inner):
        async def middleware(scope, receive, send):
            async with anyio.create_task_group() as group:
                group.start_soon(inner, scope, receive, send)
                while not order:
                    await anyio.sleep(0.01)
                group.cancel_scope.cancel()

        return middleware

    mount(app, mcp, auth=None)
    app.add_middleware(impatient)
    with pytest.raises(Exception, match="500"):
        asyncio.run(AsyncClient(app).call("slow"))
    assert order == ["started", "ended", "closed"]


def test_an_outer_app_can_take_the_wrapper(engine):
    outer, statuses = FastAPI(), []
    inner, mcp = shop(engine, "mount")
    mount(inner, mcp, "/own", auth=None)
    inner.add_exception_handler(Exception, lambda *_: statuses.append("reported"))
    outer.mount("/shop", inner)

    @outer.middleware("http")
    async def note_status(request, call_next):
        response = await call_next(request)
        statuses.append(response.status_code)
        return response

    outer.add_middleware(McpMiddleware)
    client = Client(TestClient(outer), "/shop/own")
    assert (client.call("spend").is_error, client.call("spend", ending="error").text) == (
        False,
        "No.",
    )
    assert statuses == [200, 422]
