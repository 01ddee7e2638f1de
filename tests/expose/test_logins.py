"""How a caller's login reaches a view, and the set-ups in which it cannot."""

import subprocess
import sys
from typing import Annotated

import pytest
from fastapi import Depends, FastAPI, HTTPException
from fastapi.security import HTTPBearer
from flask import Blueprint, Flask, abort, g, session
from flask_jwt_extended import JWTManager, create_access_token, get_jwt_identity, jwt_required
from flask_wtf import CSRFProtect
from starlette.applications import Starlette
from starlette.authentication import AuthCredentials, AuthenticationBackend, SimpleUser
from starlette.middleware import Middleware
from starlette.middleware.authentication import AuthenticationMiddleware
from starlette.middleware.base import BaseHTTPMiddleware
from starlette.middleware.gzip import GZipMiddleware
from starlette.responses import PlainTextResponse
from starlette.routing import Mount, Route, Router
from starlette.testclient import TestClient
from werkzeug.test import Client as Browser

import mcp_asgi_flask
import mcp_asgi_starlette
from mcp_asgi import ConfigurationError, McpError, Server, asgi_app, wsgi_app
from mcp_asgi.testing import Client
from tests.expose.common import oauth
from tests.harness.processes import ROOT

ADA = {"Authorization": "Bearer ada"}


def fastapi_site():
    app, mcp = FastAPI(), Server("site")

    bearer = HTTPBearer(auto_error=False)

    def current_user(sent=Depends(bearer)):
        if sent and not sent.credentials.startswith("app-"):
            raise HTTPException(401)
        return sent and sent.credentials.removeprefix("app-")

    @app.get("/me")
    def me(user: Annotated[str | None, Depends(current_user)]):
        return user

    mcp.tool(lambda user=Depends(current_user): user, name="own")
    return app, mcp, me, mcp_asgi_starlette, Depends(current_user)


def flask_site():
    app, mcp = Flask(__name__), Server("site")
    app.secret_key = "s" * 32
    JWTManager(app)

    @app.get("/me")
    @jwt_required(optional=True)
    def me():
        return get_jwt_identity()

    mcp.tool(lambda: get_jwt_identity(), name="own")
    return app, mcp, me, mcp_asgi_flask, jwt_required()


def client_of(app, path="/mcp"):
    return Client(
        app.test_client() if isinstance(app, Flask) else TestClient(app), path, headers=ADA
    )


async def app_token(user):
    return {"Authorization": f"Bearer app-{user}"}


def jwt(user):
    return {"Authorization": "Bearer " + create_access_token(user)}


@pytest.mark.parametrize(("site", "act_as"), [(fastapi_site, app_token), (flask_site, jwt)])
def test_with_act_as_guards_tools_and_views_work_unchanged(site, act_as):
    app, mcp, view, host, guard = site()
    host.expose(app, mcp, view)
    host.mount(app, mcp, auth=[oauth(str, act_as), guard])
    assert [client_of(app).call(tool).value for tool in ("me", "own")] == ["ada", "ada"]


@pytest.mark.parametrize("site", [fastapi_site, flask_site])
@pytest.mark.parametrize("last", ["mount", "expose", "include"])
def test_a_view_that_reads_credentials_needs_act_as(site, last):
    app, mcp, view, host, _ = site()
    inner = Server("inner")
    steps = {
        "mount": lambda: host.mount(app, mcp, auth=oauth(str)),
        "expose": lambda: host.expose(app, inner, view),
        "include": lambda: mcp.include(inner, "in"),
    }
    final = steps.pop(last)
    for step in steps.values():
        step()
    with pytest.raises(ConfigurationError, match=r"me' would not know the user.* Pass act_as="):
        final()


def test_no_headers_means_that_the_app_reads_the_token_itself():
    app, mcp, view, host, _ = fastapi_site()
    host.expose(app, mcp, view)
    host.mount(app, mcp, auth=oauth(str, lambda user: {}))
    client = Client(TestClient(app), headers={"Authorization": "Bearer app-bob"})
    assert client.call("me").value == "bob"


@pytest.mark.parametrize(("make", "browser"), [(asgi_app, TestClient), (wsgi_app, Browser)])
def test_act_as_without_a_framework(make, browser):
    mcp = Server("bare")
    mcp.tool(lambda request: [request.headers.get(n) for n in ("X-Key", "Authorization")], name="h")
    app = make(mcp, auth=oauth(str, lambda user: {"X-Key": user}))
    assert Client(browser(app), headers=ADA).call("h").value == ["ada", None]


@pytest.mark.parametrize(
    ("returned", "message"),
    [
        ("SECRET", "a dict of headers, not a str"),
        (None, "a dict of headers"),
        ({"Bearer SECRET": "a"}, "header names"),
        ({"X-Key": b"SECRET"}, "X-Key as a str"),
        ({"X-Key": "SECRET\r\nA: b"}, "X-Key as a str"),
    ],
)
def test_act_as_must_return_headers(caplog, returned, message):
    app = wsgi_app(Server("bare"), auth=oauth(str, lambda user: returned))
    with pytest.raises(McpError) as caught:
        Client(Browser(app), headers=ADA).tools()
    assert caught.value.status == 500
    assert message in caplog.text
    assert "SECRET" not in caplog.text + str(caught.value)


def test_act_as_must_be_a_function():
    with pytest.raises(ConfigurationError, match="act_as= takes a function"):
        oauth(str, {"X-Key": "a"})


def test_a_gateway_does_not_forward_the_apps_credentials():
    from mcp.server.mcpserver import Context, MCPServer

    upstream, mcp, app = MCPServer("up"), Server("site"), Flask(__name__)

    @upstream.tool()
    def sent(ctx: Context) -> str:
        headers = ctx.request_context.request.headers
        return f"{headers.get('authorization')}, {headers.get('x-key')}"

    mcp.include(upstream, "up", forward_headers=["Authorization", "X-Key"])
    own = {"Authorization": "Key SECRET", "X-Key": "SECRET"}
    mcp_asgi_flask.mount(app, mcp, auth=oauth(str, lambda user: own))
    assert client_of(app).call("up_sent").text == "Bearer ada, None"


# Starlette


class ByHeader(AuthenticationBackend):
    def __init__(self, header):
        self.header = header

    async def authenticate(self, connection):
        name = connection.headers.get(self.header)
        return name and (AuthCredentials(["authenticated", "staff"]), SimpleUser(name))


def login(header):
    return Middleware(AuthenticationMiddleware, backend=ByHeader(header))


def who(request):
    return PlainTextResponse(f"{request.user.display_name} {request.auth.scopes[-1]}")


def copying(app):
    return lambda scope, receive, send: app(dict(scope), receive, send)


@pytest.mark.parametrize(
    ("act_as", "seen"),
    [(None, "ada authenticated"), (lambda u: {"X-Key": u.username}, "ada staff")],
)
def test_a_tokens_user_outlasts_middleware_that_is_added_later(act_as, seen):
    app, mcp = Starlette(routes=[Route("/who", who)]), Server("site")
    mcp_asgi_starlette.expose(app, mcp, who)
    mcp_asgi_starlette.mount(app, mcp, auth=oauth(SimpleUser, act_as))
    app.add_middleware(AuthenticationMiddleware, backend=ByHeader("X-Key"))
    app.add_middleware(copying)
    assert client_of(app).call("who").value == seen


def test_a_mounted_app_with_a_login_of_its_own():
    inner, mcp = Starlette(routes=[Route("/who", who)], middleware=[login("X-In")]), Server("site")
    app = Starlette(routes=[Mount("/in", inner)], middleware=[login("X-Key")])
    mcp_asgi_starlette.expose(app, mcp, who)
    mcp_asgi_starlette.mount(app, mcp, auth=None)
    with pytest.raises(ConfigurationError, match="AuthenticationMiddleware of its own"):
        mcp_asgi_starlette.mount(app, mcp, "/token", auth=oauth(SimpleUser))
    http = TestClient(app)
    assert "was not run" in Client(http, headers={"X-Key": "ada"}).call("who").text
    assert Client(http, headers={"X-Key": "ada", "X-In": "ada"}).call("who").value == "ada staff"


def hello(request):
    return PlainTextResponse("Hello.")


@pytest.mark.parametrize("on_router", [False, True])
@pytest.mark.parametrize("cls", [copying, BaseHTTPMiddleware, GZipMiddleware])
def test_middleware_after_the_last_route_check(cls, on_router):
    inside = {"routes": [Route("/hello", hello)], "middleware": [Middleware(cls)]}
    mounted = Mount("/in", Router(**inside)) if on_router else Mount("/in", **inside)
    app, mcp = Starlette(routes=[mounted]), Server("site")
    if cls is GZipMiddleware:
        mcp_asgi_starlette.expose(app, mcp, hello)
        mcp_asgi_starlette.mount(app, mcp, auth=None)
        assert client_of(app).call("hello").value == "Hello."
    else:
        with pytest.raises(ConfigurationError, match=r"at '/in' could send .* Mount an app"):
            mcp_asgi_starlette.expose(app, mcp, hello)


def test_an_app_that_has_started_is_refused():
    app = Starlette(routes=[Route("/hello", hello)])
    TestClient(app).get("/hello")
    with pytest.raises(ConfigurationError, match="has started"):
        mcp_asgi_starlette.expose(app, Server("site"), hello)


# Flask


def test_flask_keeps_its_methods_and_its_csrf_over_https():
    app, mcp, pages = Flask(__name__), Server("site"), Blueprint("pages", __name__)
    app.secret_key = "site"
    csrf = CSRFProtect(app)
    pages.add_url_rule("/save", "save", lambda: session.update(a=1) or g.user, methods=["POST"])
    app.register_blueprint(pages)
    mcp_asgi_flask.expose(app, mcp, "pages.save", name="save")
    mcp_asgi_flask.mount(app, mcp, auth=oauth(str))
    app.before_request(lambda: setattr(g, "user", None))
    browser = app.test_client()
    app.config["PREFERRED_URL_SCHEME"] = "https"
    assert Client(browser, headers=ADA).call("save").value == "ada"
    with browser.session_transaction() as kept:
        assert dict(kept) == {"a": 1}
    assert browser.post("/save").status_code == 400
    assert not {"request_context", "dispatch_request", "protect"} & {*vars(app), *vars(csrf)}


def test_an_error_handler_that_is_added_later_is_not_hidden():
    app, mcp = Flask(__name__), Server("site")
    app.add_url_rule("/gone", "gone", lambda: abort(410, "Sold."))
    mcp_asgi_flask.expose(app, mcp, "gone")
    mcp_asgi_flask.mount(app, mcp, auth=None)
    app.register_error_handler(Exception, lambda error: ({"error": "The app's own."}, error.code))
    assert app.test_client().get("/gone").json == {"error": "The app's own."}
    assert client_of(app).call("gone").text == "The app's own."


# Django

ROUTES = """
from django.urls import path
from oauth2_provider.contrib.rest_framework import OAuth2Authentication
from rest_framework.authentication import SessionAuthentication
from rest_framework.views import APIView
from mcp_asgi import Server
from mcp_asgi_django import expose, mcp_urls
from mcp_asgi_django.authentication import ToolkitAuthentication
from tests.expose.common import oauth

class Ledger(APIView):
    authentication_classes = [{}]
    def get(self, request): ...

mcp = Server("site")
expose(mcp, Ledger)
urlpatterns = [path("ledger", Ledger.as_view()), *mcp_urls(mcp, auth=oauth(str))]
"""
SETTINGS = """
ROOT_URLCONF, SECRET_KEY = "routes", "site"
INSTALLED_APPS = ["django.contrib.auth", "django.contrib.contenttypes", "oauth2_provider"]
"""


@pytest.mark.parametrize(
    "classes", ["OAuth2Authentication", "SessionAuthentication, ToolkitAuthentication"]
)
def test_djangos_checks_refuse_a_view_that_would_skip_the_toolkits_scopes(tmp_path, classes):
    (tmp_path / "options.py").write_text(SETTINGS)
    (tmp_path / "routes.py").write_text(ROUTES.format(classes))
    command = [sys.executable, "-m", "django", "check", "--settings", "options"]
    done = subprocess.run(
        [*command, "--pythonpath", tmp_path], cwd=ROOT, capture_output=True, text=True
    )
    assert done.returncode == 1
    assert "Use mcp_asgi_django.authentication.ToolkitAuthentication" in done.stderr
