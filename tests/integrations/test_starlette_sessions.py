"""A session that is a plain dict, as before Starlette 1.0, has no flag to show a write."""

import pytest
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.sessions import SessionMiddleware
from starlette.testclient import TestClient

from mcp_asgi import Context, Server
from mcp_asgi.testing import Client
from mcp_asgi_starlette import mount


def without_flag(app):
    """Show the app a plain copy of the session, and save that as an old Starlette would."""

    async def middleware(scope, receive, send):
        real = scope["session"]
        plain = dict(real)
        if b"visit" in scope["query_string"]:
            plain["visited"] = True

        async def saving(message):
            real.update(plain)
            await send(message)

        await app(scope | {"session": plain}, receive, saving)

    return middleware


@pytest.fixture
def http():
    mcp = Server("shop")

    @mcp.tool
    def remember(ctx: Context, early: str = "", late: str = "") -> dict:
        ctx.request.session.update({early: True} if early else {})
        ctx.progress(1)
        ctx.request.session.update({late: True} if late else {})
        return dict(ctx.request.session)

    sessions = Middleware(SessionMiddleware, secret_key="test", session_cookie="own")
    app = Starlette(middleware=[sessions, Middleware(without_flag)])
    mount(app, mcp, auth=None)
    return TestClient(app)


def test_a_write_is_kept_or_reported(http):
    Client(http).call("remember", early="handler")
    Client(http, "/mcp?visit").call("remember")
    assert "needs a cookie" in Client(http).call("remember", late="lost").text
    assert Client(http).call("remember").value == {"handler": True, "visited": True}
