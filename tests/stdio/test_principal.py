"""A principal's stored form, and requests opened for one on Starlette and FastAPI."""

import asyncio
import json
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import httpx
import pytest
from fastapi import Depends, FastAPI, HTTPException
from msgspec.structs import replace
from starlette.applications import Starlette
from starlette.authentication import requires
from starlette.middleware.base import BaseHTTPMiddleware
from starlette.middleware.httpsredirect import HTTPSRedirectMiddleware
from starlette.responses import PlainTextResponse

from mcp_asgi import ConfigurationError, Context, Principal, Server, ToolError, wsgi_app
from mcp_asgi.host import PRINCIPAL, RequestRefused, in_requests
from mcp_asgi.oauth import OAuth, Token, TokenVerifier
from mcp_asgi_starlette import StarletteOpener, expose, mount
from tests.harness.wire import MODERN, text
from tests.stdio.peers import Memory

STORED = (Path(__file__).parent / "principal_1.json").read_text().strip()
ANN = Principal(
    user_id="7",
    user_type="User",
    client_id="claude",
    scopes=frozenset({"orders", "stock"}),
    host="acme.shop.example",
    mount="/t/acme/mcp",
    path_params={"tenant": "acme"},
)
tenant = ContextVar("tenant", default=None)


def changed(**fields):
    return Principal.from_json(json.dumps(json.loads(STORED) | fields))


def test_version_1_is_read_and_written():
    assert Principal.from_json(STORED) == ANN
    assert ANN.to_json() == STORED


@pytest.mark.parametrize(
    ("stored", "reason"),
    [
        (STORED.replace('"version":1', '"version":2'), "has version 2"),
        (STORED.replace('"user_id":"7",', ""), "lacks user_id"),
        (STORED.replace('"7"', "7"), "user_id"),
        ("[]", "Expected `object`"),
        (STORED[:20], "truncated"),
    ],
)
def test_what_is_not_a_principal_is_refused(stored, reason):
    with pytest.raises(ValueError, match=f"Cannot read this principal: .*{reason}"):
        Principal.from_json(stored)


def test_a_live_call_gives_the_tokens_client_and_scopes():
    class Verifier(TokenVerifier):
        def verify(self, token, resource):
            return Token(subject="7", audience=resource, scopes="orders stock", client_id="claude")

    mcp = Server("shop")

    @mcp.tool
    def principal(ctx: Context) -> str:
        return ctx.principal.to_json()

    url = "https://acme.shop.example/t/acme/mcp"
    auth = OAuth(url, Verifier("https://login.example"), user=lambda token: User(7))
    transport = httpx.WSGITransport(wsgi_app(mcp, "/t/{tenant}/mcp", auth=auth))
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "principal"}}
    with httpx.Client(transport=transport, headers={"Authorization": "Bearer abc"}) as client:
        stored = text(client.post(url + "/", json=call).json()["result"])
    found = Principal.from_json(stored)
    assert (found.token.subject, found.token.read_only, "abc" in stored) == ("7", False, False)
    assert replace(found, token=None).to_json() == STORED


@dataclass
class User:
    id: int
    is_active: bool = True


class Site:
    def __init__(self, framework):
        self.seen, self.users = [], {("acme", "7"): User(7)}
        self.mcp = Server("shop")
        if framework == "fastapi":
            self.app, auth = FastAPI(dependencies=[Depends(self.database)]), Depends(self.refuse)
        else:
            self.app, auth = Starlette(), requires("never")
        mount(self.app, self.mcp, "/t/{tenant}/mcp", auth=auth)
        self.app.add_middleware(BaseHTTPMiddleware, dispatch=self.middleware)
        self.app.add_middleware(HTTPSRedirectMiddleware)
        self.app.add_exception_handler(Exception, self.crashed)
        self.opener = StarletteOpener(self.app, load_user=self.load)

    def refuse(self):
        raise HTTPException(401)

    def load(self, user_id):
        return self.users.get((tenant.get(), user_id))

    async def database(self):
        try:
            yield "connection"
        except Exception:
            self.seen.append("rollback")
            raise
        self.seen.append("commit")

    async def middleware(self, request, call_next):
        assert tenant.get() is None and request.scope[PRINCIPAL].client_id == "claude"
        tenant.set(request.url.hostname.partition(".")[0])
        if tenant.get() == "closed":
            return PlainTextResponse("This shop is closed.", 403)
        try:
            return await call_next(request)
        except Exception as error:
            self.seen.append(repr(error))
            raise

    async def crashed(self, request, error):
        self.seen.append("reported")
        return PlainTextResponse("", 500)

    def run(self, principal, work):
        async def from_another_tenant():
            tenant.set("other")
            return await self.opener.run(principal, work)

        return asyncio.run(from_another_tenant())


@pytest.fixture(params=["starlette", "fastapi"])
def site(request):
    return Site(request.param)


async def describe(caller):
    return tenant.get(), caller.request.user, Principal.of(caller)


def test_work_runs_inside_the_middleware_as_the_user(site):
    assert site.run(ANN, describe) == ("acme", User(7), ANN)


@pytest.mark.parametrize(
    ("principal", "reason"),
    [
        (changed(user_id="8"), "no active user '8'"),
        (changed(user_type="Token"), "names the Token '7'"),
        (changed(host="closed.shop.example"), r"status 403 \(This shop is closed.\)"),
        (changed(mount="/gone"), "status 404"),
    ],
)
def test_refused_work_does_not_run(site, principal, reason):
    with pytest.raises(RequestRefused, match=reason):
        site.run(principal, pytest.fail)


def test_the_user_is_loaded_afresh(site):
    site.run(ANN, describe)
    site.users["acme", "7"].is_active = False
    with pytest.raises(RequestRefused, match="no active user '7'"):
        site.run(ANN, pytest.fail)


def test_fastapis_root_path_is_part_of_the_mount():
    site = Site("fastapi")
    site.app.root_path = "/api"
    principal = changed(mount="/api/t/acme/mcp")
    assert site.run(principal, describe)[2] == principal


def test_a_user_needs_a_loader(site):
    with pytest.raises(ConfigurationError, match="load_user="):
        asyncio.run(StarletteOpener(site.app).run(ANN, pytest.fail))


@pytest.mark.parametrize("error", [ToolError("No."), KeyError("x")])
def test_work_that_raises_is_a_view_that_failed(site, error):
    async def work(caller):
        raise error

    with pytest.raises(type(error)):
        site.run(ANN, work)
    rollback = ["rollback"] if isinstance(site.app, FastAPI) else []
    reported = ["reported"] if isinstance(error, KeyError) else []
    assert site.seen == [*rollback, repr(error), *reported]


def test_a_tool_shares_the_apps_dependencies():
    site = Site("fastapi")

    @site.mcp.tool
    def query(fail: bool, ctx: Context, db: Annotated[str, Depends(site.database)]) -> str:
        if fail:
            raise ToolError("No.")
        return f"{db} of {ctx.user.id}"

    with Memory(MODERN, site.mcp, host=in_requests(site.opener, ANN)) as peer:
        assert peer.value("query", fail=False) == "connection of 7"
        assert text(peer.call("query", fail=True)) == "No."
    assert site.seen == ["commit", "rollback", "ToolError('No.')"]


def test_an_exposed_view_runs_as_the_principal():
    site = Site("starlette")

    async def profile(request):
        return PlainTextResponse(f"{request.user.id} for {request.scope[PRINCIPAL].client_id}")

    site.app.add_route("/profile", profile)
    site.app.user_middleware.pop(1)  # This one insists on being run only once.
    expose(site.app, site.mcp, profile)
    site.opener.load_user = lambda user_id: User(7)
    with Memory(MODERN, site.mcp, host=in_requests(site.opener, ANN)) as peer:
        assert text(peer.call("profile")) == "7 for claude"
