"""A route that takes every path, added before the mount. Django's are among its checks."""

import pytest
from fastapi import APIRouter, FastAPI
from flask import Flask
from starlette.applications import Starlette
from starlette.responses import Response

import mcp_asgi_flask
import mcp_asgi_starlette
from mcp_asgi import Server
from tests.harness.calls import send


def test_flask_prefers_the_mount_in_any_order():
    app = Flask("shop")
    app.add_url_rule("/<path:rest>", "page", lambda rest: "page", methods=["GET", "POST"])
    mcp_asgi_flask.mount(app, Server("shop"), auth=None)
    mcp_asgi_flask.mount(app, Server("tenants"), "/<tenant>/tools", auth=None)
    assert send(app, "tools/list")["result"]["tools"] == []
    for path in ("/mcp/", "/mcp/sse", "/acme/tools", "/acme/tools/sse/"):
        assert "MCP client" in app.test_client().get(path, headers={"Accept": "text/html"}).text


CATCH_ALLS = {
    "static files": lambda app: app.mount("/", Response("page")),
    "single-page app": lambda app: app.add_route("/{rest:path}", lambda request: Response()),
}


@pytest.mark.parametrize("host", [Starlette, FastAPI])
@pytest.mark.parametrize("catch_all", CATCH_ALLS)
@pytest.mark.parametrize("path", ["/mcp", "/{org:int}/{tenant}/mcp"])
def test_starlette_names_each_route_that_is_taken(caplog, host, catch_all, path):
    app = host()
    mcp_asgi_starlette.mount(app, Server("first"), "/first", auth=None)
    CATCH_ALLS[catch_all](app)
    assert caplog.messages == []
    mcp_asgi_starlette.mount(app, Server("second"), path, auth=None)
    [message] = caplog.messages
    assert f"for {path}, {path}/, {path}/sse, " in message


def test_a_catch_all_in_an_included_router_that_takes_only_some(caplog):
    app, pages = FastAPI(), APIRouter()
    pages.get("/{slug}")(lambda slug: "page")
    app.include_router(pages)
    mcp_asgi_starlette.mount(app, Server("shop"), auth=None)
    assert "takes requests for /mcp. " in caplog.text
