"""Ours and the upstream's guards all hold, and one user's business stays theirs."""

import json

import httpx2
import pytest
from fastmcp import FastMCP
from fastmcp.exceptions import ToolError
from fastmcp.server.auth import require_scopes
from fastmcp.server.auth.providers.jwt import StaticTokenVerifier
from fastmcp.server.dependencies import get_access_token, get_http_request
from fastmcp.server.middleware import Middleware
from mcp.server.auth.provider import AccessToken
from mcp.server.auth.settings import AuthSettings

from mcp_asgi import ConfigurationError, wsgi_app
from mcp_asgi.gateway import current_request, current_user
from tests.gateway.support import BOTH, crude, heard, including, names, new_server, serving
from tests.gateway.upstreams import sdk_server
from tests.harness.wire import RpcError, accept, text

HERE = "http://127.0.0.1/mcp"


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def status_of(request, *args, **params):
    with pytest.raises(RpcError) as refusal:
        request(*args, **params)
    return refusal.value.status


class Verifier:
    def __init__(self):
        self.tokens = {
            "good": {"scopes": ["use"], "resource": HERE},
            "narrow": {"scopes": [], "resource": HERE},
            "expired": {"scopes": ["use"], "resource": HERE, "expires_at": 1},
            "foreign": {"scopes": ["use"], "resource": "http://127.0.0.1/other"},
        }

    async def verify_token(self, token):
        known = self.tokens.get(token)
        return known and AccessToken(token=token, client_id="c", **known)


def guarded_sdk_server(verifier):
    auth = AuthSettings(
        issuer_url=HERE,
        resource_server_url=HERE,
        required_scopes=["use"],
        validate_token_resource=True,
    )
    return sdk_server(auth=auth, token_verifier=verifier)


@pytest.mark.parametrize("era", BOTH)
def test_the_token_verifier_of_an_sdk_server(front, era):
    verifier = Verifier()
    clients = front(including(guarded_sdk_server(verifier)))
    good = clients(era, headers=bearer("good"))
    assert good.value("add", a=1, b=1) == 2
    for token, status in [(None, 401), ("wrong", 401), ("expired", 401), ("foreign", 401)]:
        client = clients(era, headers=bearer(token) if token else {})
        assert status_of(client.call, "add", a=1, b=1) == status
        assert status_of(client.request, "tools/list") == status
        assert status_of(client.request, "resources/read", uri="notes://1") == status
    assert status_of(clients(era, headers=bearer("narrow")).call, "add", a=1, b=1) == 403
    del verifier.tokens["good"]
    assert status_of(good.call, "add", a=1, b=1) == 401


def fastmcp_server(**options):
    server = FastMCP("fast", **options)

    @server.tool
    def token() -> str:
        return getattr(get_access_token(), "client_id", "none")

    @server.tool(auth=require_scopes("admin"))
    def purge() -> str:
        return "purged"

    @server.resource("files://secret", auth=require_scopes("admin"))
    def secret() -> str:
        return "secret"

    return server


def test_the_auth_provider_and_component_auth_of_fastmcp(front):
    tokens = {name: {"client_id": name, "scopes": [name]} for name in ("admin", "guest")}
    clients = front(including(fastmcp_server(auth=StaticTokenVerifier(tokens))))
    admin, guest = clients(headers=bearer("admin")), clients(headers=bearer("guest"))
    assert names(admin) == ["token", "purge"]
    assert (admin.value("token"), admin.value("purge")) == ("admin", "purged")
    assert admin.request("resources/read", uri="files://secret")["contents"][0]["text"] == "secret"
    assert (names(guest), guest.value("token")) == (["token"], "guest")
    with pytest.raises(RpcError, match="Unknown tool"):
        guest.call("purge")
    with pytest.raises(RpcError):
        guest.request("resources/read", uri="files://secret")
    listening = guest.start(
        "subscriptions/listen", notifications={"resourceSubscriptions": ["files://secret"]}
    )
    assert listening.next()["params"]["notifications"] == {}
    assert status_of(clients().call, "token") == 401


def test_component_auth_without_a_provider_refuses_everyone(front):
    client = front(including(fastmcp_server()))(headers=bearer("admin"))
    assert (names(client), client.value("token")) == (["token"], "none")
    with pytest.raises(RpcError, match="Unknown tool"):
        client.call("purge")


def test_a_provider_with_its_own_http_middleware_is_refused():
    class Custom(StaticTokenVerifier):
        def get_middleware(self):
            return []

    with pytest.raises(ConfigurationError, match="Custom brings HTTP middleware"):
        wsgi_app(fastmcp_server(auth=Custom({})), "/mcp", auth=None)


@pytest.mark.parametrize("forwarded", [[], ["X-Key"]])
def test_middleware_that_trusts_stdio_still_checks(front, forwarded):
    class Keyed(Middleware):
        async def on_call_tool(self, context, call_next):
            try:
                key = get_http_request().headers.get("x-key")
            except RuntimeError:
                key = "k"
            if key != "k":
                raise ToolError("No key.")
            return await call_next(context)

    clients = front(including(fastmcp_server(middleware=[Keyed()]), forward_headers=forwarded))
    assert text(clients().call("token")) == "No key."
    assert text(clients(headers={"X-Key": "k"}).call("token")) == (
        "none" if forwarded else "No key."
    )


def test_handlers_reach_the_request_that_called_them(front):
    upstream = sdk_server()

    def seen() -> str:
        return f"{current_user()} {current_request().headers['x-n']}"

    async def seen_async() -> str:
        return seen()

    upstream.add_tool(seen)
    upstream.add_tool(seen_async)
    clients = front(including(upstream))
    for n, user in enumerate(["ann", "bob", "ann"]):
        client = clients(user=user, headers={"X-N": str(n)})
        assert client.value("seen") == client.value("seen_async") == f"{user} {n}"
    assert upstream.counts["lifespans"] == 1
    with pytest.raises(RuntimeError, match="no request here"):
        current_request()


def test_a_server_object_can_be_mounted_as_it_is():
    with serving(sdk_server()) as clients:
        assert clients().request("server/discover")["instructions"] == "Add things."
        assert clients().value("add", a=2, b=2) == 4


@pytest.mark.parametrize("path", ["/mcp", "/events"])
def test_credentials_are_forwarded_only_on_request(front, sdk_url, path):
    server = including(sdk_url + path, "plain", headers={"X-Key": "ours", "Accept": "text/plain"})
    server.include(sdk_url + path, "asked", forward_headers=["Authorization"])
    server.include(sdk_url + path, "basic", auth=httpx2.BasicAuth("a", "b"))
    clients = front(server)
    assert clients().value("basic_header", name="authorization") == "Basic YTpi"
    for token in ("one", "two"):
        client = clients(headers=bearer(token) | {"Cookie": "a=b", "X-Key": "theirs"})
        assert client.value("plain_header", name="authorization") == "none"
        assert client.value("plain_header", name="x-key") == "ours"
        assert client.value("asked_header", name="authorization") == f"Bearer {token}"
        assert client.value("asked_header", name="cookie") == "none"


@pytest.mark.parametrize("era", BOTH)
def test_an_upstreams_401_is_the_clients_only_if_the_token_is(front, era):
    tokens, upstream = {"Bearer good"}, new_server()
    upstream.tool(lambda: "in", name="enter")
    with serving(
        upstream, lambda request: request.headers.get("authorization") in tokens
    ) as direct:
        server = including(direct().url, "theirs", forward_headers=["Authorization"])
        server.include(direct().url, "ours", headers=bearer("bad"))
        clients = front(server)
        good = clients(era, headers=bearer("good"))
        assert good.value("theirs_enter") == "in"
        assert "it answered HTTP 401" in text(good.call("ours_enter"))
        assert status_of(clients(era, headers=bearer("bad")).call, "theirs_enter") == 401
        tokens.clear()
        assert status_of(good.call, "theirs_enter") == 401


def test_an_older_client_reaches_an_upstream_that_is_modern_alone(front):
    upstream = new_server()
    upstream.tool(lambda: "in", name="enter")
    with serving(upstream, min_version=BOTH[0]) as direct:
        assert front(including(direct().url))(BOTH[1]).value("enter") == "in"


def test_guards_and_scopes_of_an_inclusion_and_of_its_parents(front):
    upstream, seen = sdk_server(), []
    inner, outer = including(upstream, "up"), new_server()
    outer.include(inner, "in", guards=[lambda request: request.user == "ann"])
    inner.include(sdk_server(), "late", scopes=["write"])

    @inner.middleware
    def audit(ctx):
        seen.append(ctx.name)
        yield

    clients = front(outer)
    bob = clients(user="bob")
    assert names(bob) == []
    assert text(bob.call("in_up_add", a=1, b=1)) == "Permission denied."
    assert not upstream.counts["lifespans"]
    assert {"in_up_add", "in_late_add"} <= set(names(clients()))
    assert clients().value("in_up_greet", answers=[accept(name="Ann")]) == "Hello, Ann"
    assert "in_up_greet" in seen
    assert status_of(clients().call, "in_late_add", a=1, b=1) == 403


def test_a_guard_and_a_token_are_checked_once_for_a_call(front):
    checks, verifier = [], Verifier()
    verify = verifier.verify_token
    verifier.verify_token = lambda token: checks.append("token") or verify(token)
    guards = [lambda request: checks.append("guard") or True]
    client = front(including(guarded_sdk_server(verifier), guards=guards))(headers=bearer("good"))
    names(client)
    checks.clear()
    client.value("add", a=1, b=1)
    assert checks == ["guard", "token"]


def test_tools_can_be_withheld(front):
    client = front(including(crude(), tools=["pid", "ask"], exclude_tools="ask"))()
    assert names(client) == ["pid"]
    for name in ("ask", "hold"):
        with pytest.raises(RpcError, match="Unknown tool"):
            client.call(name)


def test_each_user_has_a_process_unless_it_is_shared(front):
    server = including(crude(), "own")
    server.include(crude(), "shared", shared=True)
    clients = front(server)
    ann, again, bob = clients(), clients(), clients(user="bob")
    assert ann.value("own_pid") == again.value("own_pid") != bob.value("own_pid")
    assert ann.value("shared_pid") == bob.value("shared_pid")


@pytest.mark.parametrize(
    ("users", "asked"), [(("ann", "ann"), True), (("ann", "bob"), False), ((None, None), False)]
)
def test_a_question_that_names_no_call_never_goes_to_another_user(front, users, asked):
    clients = front(including(crude(), shared=True))
    first, second = (clients(user=user) for user in users)
    held = first.start("tools/call", name="hold", _meta={"progressToken": 1})
    heard(held, "notifications/progress")
    answer = json.loads(second.value("ask", answers=[{"roots": []}]))
    assert (bool(second.questions), "result" in answer) == (asked, asked)
    assert "inputRequests" not in first.finish(held)
