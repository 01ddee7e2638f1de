"""Who the caller is, when the app's login keeps its user somewhere of its own."""

from types import SimpleNamespace

import pytest
from flask import Flask, abort, g, redirect, request
from flask_httpauth import HTTPTokenAuth
from flask_login import LoginManager
from werkzeug.test import Client as Browser

from mcp_asgi import Context, McpError, Server, wsgi_app
from mcp_asgi.testing import Client
from mcp_asgi_flask import expose, mount
from tests.harness.sites import tag
from tests.harness.wire import RpcError, accept


def as_bearer(app, name):
    return Client(app.test_client(), headers={"Authorization": f"Bearer {name}"})


@pytest.fixture
def app():
    app = Flask(__name__)
    app.secret_key = "test"
    LoginManager(app).user_loader(lambda id: None)  # It calls everybody anonymous.
    return app


@pytest.fixture
def mcp():
    mcp = Server("test")

    @mcp.tool
    def who(ctx: Context) -> str:
        return getattr(ctx.user, "name", ctx.user)

    return mcp


def homemade(view):
    def guarded(**path):
        g.account = SimpleNamespace(name=request.authorization.token)
        return view(**path)

    return guarded


def test_flask_httpauths_user(app, mcp):
    auth = HTTPTokenAuth()
    auth.verify_token(lambda token: SimpleNamespace(name=token))
    mount(app, mcp, auth=auth.login_required)
    assert [as_bearer(app, name).call("who").value for name in ("ann", "bob")] == ["ann", "bob"]


@pytest.mark.parametrize("identify", [lambda request: g.account, lambda request: g.account.name])
def test_what_identify_returns_is_the_user(app, mcp, identify):
    mount(app, mcp, auth=homemade, identify=identify)
    assert as_bearer(app, "ann").call("who").value == "ann"


def test_an_id_from_identify_does_not_hide_the_hosts_user(app, mcp):
    app.before_request(lambda: setattr(g, "user", SimpleNamespace(name="ann")))
    mount(app, mcp, auth=None, identify=lambda request: 7)
    assert Client(app.test_client()).call("who").value == "ann"


@pytest.mark.parametrize("refuse", [lambda: abort(403), lambda: redirect("/login")])
@pytest.mark.parametrize("tool", ["own", "view", "guarded"])
def test_someone_who_passed_the_mounts_guard_is_not_told_to_log_in(app, mcp, refuse, tool):
    app.add_url_rule("/view", "view", lambda: refuse())
    expose(app, mcp, "view", name="view")
    mcp.tool(lambda: refuse(), name="own")
    mcp.tool(lambda: "in", name="guarded", guards=[lambda view: refuse])
    mount(app, mcp, auth=homemade)
    mount(app, mcp, "/open", auth=None)
    assert as_bearer(app, "ann").call(tool).is_error
    with pytest.raises(McpError) as caught:
        Client(app.test_client(), "/open").call(tool)
    assert caught.value.status == 401


def test_a_made_up_authorization_gets_no_new_rate_limit(mcp):
    browser = Browser(wsgi_app(mcp, auth=None, rate_limit="1/hour"))
    assert Client(browser, headers={"Authorization": "Bearer 1"}).tools()
    with pytest.raises(McpError, match="Over the limit"):
        Client(browser, headers={"Authorization": "Bearer 2"}).tools()


@pytest.mark.contract
def test_sessions_and_state_belong_to_the_authorization_if_no_user_is_known(site):
    ann, bob = ({"Authorization": f"Bearer {name}"} for name in ("ann", "bob"))
    own = site.wire("2025-11-25", headers=ann).connect()
    for headers in (bob, {}):
        other = site.wire("2025-11-25", headers=headers).connect()
        other.session = own.session
        with pytest.raises(RpcError, match="Session not found"):
            other.request("ping")
    assert own.request("ping") == {}

    call = {"name": "refund", "arguments": {"tag": tag()}}
    state = site.wire(headers=ann).start("tools/call", **call).next()["result"]["requestState"]
    call |= {"requestState": state, "inputResponses": {"sure": accept(yes=True)}}
    with pytest.raises(RpcError, match="not issued to this user"):
        site.wire(headers=bob).request("tools/call", **call)
    assert site.wire(headers=ann).request("tools/call", **call)["structuredContent"]["sure"]
