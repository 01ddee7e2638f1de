"""What a handler that streams gets back from before the view returned, and what it must not."""

import gc
import threading

import pytest
import sqlalchemy
from flask import Flask, Response, make_response, request
from sqlalchemy.orm import scoped_session, sessionmaker

from mcp_asgi import Context, Server
from mcp_asgi.testing import Client
from mcp_asgi_flask import mount
from tests.harness.sites import DJANGO, PROGRESS
from tests.harness.wire import HEADERS

local = threading.local()


@pytest.fixture
def app():
    return Flask(__name__)


@pytest.fixture
def mcp(app):
    mcp = Server("test")
    mount(app, mcp, auth=None)
    return mcp


def test_a_body_that_is_dropped_half_read_leaves_nothing_on_the_thread(app, mcp):
    seen = []

    @mcp.tool
    def count(ctx: Context) -> None:
        for step in range(5):
            ctx.progress(step)
            seen.append(local.tenant)

    app.before_request(lambda: setattr(local, "tenant", request.headers["X-Tenant"]))
    app.after_request(lambda response: setattr(local, "tenant", None) or response)
    params = {"name": "count", "_meta": PROGRESS}
    message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    headers = HEADERS | {"X-Tenant": "acme"}
    with app.test_client().post("/mcp", json=message, headers=headers) as response:
        chunks = iter(response.response)
        for _ in range(3):
            next(chunks)
            assert local.tenant is None
        assert seen == ["acme", "acme"]


def test_an_orm_session_that_a_hook_removed_is_not_revived(app, mcp, tmp_path):
    engine = sqlalchemy.create_engine(f"sqlite:///{tmp_path}/db", pool_timeout=0.1)
    session = scoped_session(sessionmaker(engine))

    @mcp.tool
    def query(ctx: Context) -> int:
        session.execute(sqlalchemy.text("SELECT 1"))
        ctx.progress(1)
        return session.execute(sqlalchemy.text("SELECT 2")).scalar()

    app.after_request(lambda response: session.remove() or response)
    client = Client(app.test_client())
    gc.disable()  # It would close what has been lost, sooner or later.
    try:
        assert [client.call("query").value for _ in range(20)] == [2] * 20
        assert engine.pool.checkedout() <= 1
    finally:
        gc.enable()
        session.remove()
        engine.dispose()


def test_a_hook_may_keep_its_own_things_in_meta_across_a_question(app, mcp):
    @mcp.middleware
    def stash(ctx):
        assert "mine" not in ctx.meta
        ctx.meta["mine"] = object()
        yield

    @mcp.tool
    def ask(ctx: Context) -> bool:
        return ctx.elicit("Sure?").yes and "mine" in ctx.meta

    assert (
        Client(app.test_client(), version="2025-11-25").call("ask", answers=[{"yes": True}]).value
    )


def test_a_guard_may_make_a_response_of_the_apps_own_class(app, mcp):
    app.response_class = type("Own", (Response,), {})
    mcp.tool(lambda: "in", name="enter", guards=[lambda view: lambda: make_response(view())])
    assert Client(app.test_client()).call("enter").text == "in"


@pytest.mark.hosts(*DJANGO)
def test_a_connection_that_middleware_swapped_in_is_the_handlers_alone(site, era):
    wire = site.wire(era, headers={"X-Swap": "acme"})
    assert wire.value("connection_tenant", _meta=PROGRESS) == "acme"
    assert {site.wire().value("connection_tenant") for _ in range(12)} == {"nobody"}
