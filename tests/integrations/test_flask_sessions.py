"""A session write after the headers have gone, with a session interface that is not Flask's."""

import json

import pytest
from flask import Flask, session
from flask.sessions import SecureCookieSession, SessionInterface

from mcp_asgi import Context, Server
from mcp_asgi.testing import Client
from mcp_asgi_flask import mount
from tests.harness.sites import tag


class InCookie(SessionInterface):
    def open_session(self, app, request):
        return SecureCookieSession(json.loads(request.cookies.get("data", "{}")))

    def save_session(self, app, session, response):
        response.set_cookie("data", json.dumps(dict(session)) if session else "")


class OnServer(SessionInterface):
    def __init__(self):
        self.stored = {}

    def open_session(self, app, request):
        session = SecureCookieSession(self.stored.get(request.cookies.get("id"), {}))
        session.id = request.cookies.get("id") or tag()
        return session

    def save_session(self, app, session, response):
        self.stored[session.id] = dict(session)
        response.set_cookie("id", session.id if session else "")


def write():
    session["late"] = True


def renew():
    session.id = tag()
    write()


def clear():
    session.clear()


def after_a_late(change, interface, logged_in=True):
    app, mcp = Flask(__name__), Server("test")
    app.session_interface = interface()
    app.add_url_rule("/in", "in", lambda: session.setdefault("user", "ada"))
    app.add_url_rule("/session", "session", lambda: dict(session))

    @mcp.tool
    def late(ctx: Context) -> None:
        ctx.progress(1)
        change()

    mount(app, mcp, auth=None)
    browser = app.test_client()
    if logged_in:
        browser.get("/in")
    return Client(browser).call("late"), browser.get("/session").json


@pytest.mark.parametrize(("change", "left"), [(write, {"user": "ada", "late": True}), (clear, {})])
def test_it_is_saved_on_the_server(change, left):
    result, stored = after_a_late(change, OnServer)
    assert (result.is_error, stored) == (False, left)


@pytest.mark.parametrize(
    ("change", "interface"), [(renew, OnServer), (write, InCookie), (clear, InCookie)]
)
def test_it_fails_if_it_needs_a_cookie(change, interface):
    result, stored = after_a_late(change, interface)
    assert result.is_error and "needs a cookie" in result.text
    assert stored == {"user": "ada"}


def test_it_fails_if_the_client_has_no_session_yet():
    result, stored = after_a_late(write, OnServer, logged_in=False)
    assert (result.is_error, stored) == (True, {})
