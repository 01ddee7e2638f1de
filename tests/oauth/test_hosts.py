"""The OAuth guard on every host, directly and behind a proxy that adds a prefix."""

import asyncio
import re
import time
from contextlib import ExitStack
from dataclasses import dataclass

import httpx
import pytest
from mcp import Client
from mcp.client.oauth import BrowserAuth
from mcp.client.sse import sse_client

from tests.harness.matrix import mainly
from tests.harness.processes import SERVERS, Process, free_port, nginx, server_command
from tests.harness.wire import ERAS, MODERN, RpcError, Wire
from tests.oauth.issuer import Issuer, new_key

WELL_KNOWN = "/.well-known/oauth-protected-resource"
PROXIED = [f"{host} proxied" for host in ("fastapi", "flask", "django-wsgi", "django-fast")]
SITES = mainly([*SERVERS, *PROXIED], "wsgi", "starlette", "django-wsgi", *PROXIED[:2])
every_era = pytest.mark.parametrize("era", ERAS)


@dataclass
class Site:
    url: str
    issuer: Issuer
    cookies: dict

    def wire(self, era=MODERN, path="/mcp", cookies=None, aud=None, **claims):
        token = self.issuer.token(aud or self.url + path, **claims)
        return Wire(self.url + path, era, {"Authorization": f"Bearer {token}"}, cookies)

    def runs(self):
        with self.wire() as wire:
            return wire.value("count")


@pytest.fixture(scope="module", params=SITES)
def site(request, tmp_path_factory):
    host, _, proxied = request.param.partition(" ")
    port = free_port()
    command = server_command(SERVERS[host], "tests.oauth.sites:app", port)
    env = {"OAUTH_HOST": host, "OAUTH_DB": str(tmp_path_factory.mktemp("oauth") / "db")}
    url = f"http://127.0.0.1:{port}"
    with ExitStack() as stack:
        issuer = stack.enter_context(Issuer())
        if proxied:
            strip = "rewrite ^/base(/.*) $1 break;" if SERVERS[host] == "uvicorn" else ""
            command += ["--root-path", "/base"] if strip else ["--env", "SCRIPT_NAME=/base"]
            url = stack.enter_context(nginx([port], strip, "/base/")).url + "/base"
        env |= {"OAUTH_ISSUER": issuer.url, "OAUTH_PUBLIC": url}
        process = stack.enter_context(Process(command, port, env))
        cookies = dict(httpx.get(url + "/login", timeout=60).cookies)
        assert cookies or host in ("asgi", "wsgi"), process.log
        yield Site(url, issuer, cookies)
        assert "Traceback" not in process.log


def refused(wire, tool="whoami"):
    with wire, pytest.raises(RpcError) as refusal:
        wire.call(tool)
    return refusal.value


def challenge(error):
    scheme, _, values = error.headers["www-authenticate"].partition(" ")
    assert scheme == "Bearer"
    return dict(re.findall(r'(\w+)="([^"]*)"', values))


@every_era
@pytest.mark.parametrize("path", ["/mcp", "/api/north/mcp"])
def test_a_challenge_leads_to_public_metadata(site, era, path):
    error = refused(Wire(site.url + path, era, {"Host": "elsewhere.example"}))
    values = challenge(error)
    assert (error.status, values["scope"], "error" in values) == (401, "read", False)
    assert values["resource_metadata"].startswith(site.url + path + WELL_KNOWN)
    headers = {"Host": "elsewhere.example", "Origin": "https://client.example"}
    response = httpx.get(values["resource_metadata"], headers=headers, verify=False)
    assert response.headers["access-control-allow-origin"] == "*"
    assert response.json() == {
        "resource": site.url + path + ("/sse" if era == "sse" else ""),
        "authorization_servers": [site.issuer.url],
        "bearer_methods_supported": ["header"],
        "scopes_supported": ["read"],
    }


def test_metadata_is_at_the_well_known_url(site):
    with httpx.Client(base_url=site.url, verify=False) as http:
        assert http.get(WELL_KNOWN + "/mcp").json()["resource"] == site.url + "/mcp"
        asked = {"Origin": "https://client.example", "Access-Control-Request-Method": "GET"}
        preflight = http.options(WELL_KNOWN + "/mcp", headers=asked)
    assert (preflight.status_code, preflight.headers["access-control-allow-origin"]) == (204, "*")


@every_era
@pytest.mark.parametrize("path", ["/mcp", "/api/north/mcp"])
def test_the_host_sees_the_tokens_user(site, era, path):
    with site.wire(era, path) as wire:
        assert wire.value("whoami") == ["customer"]
        assert not wire.http.cookies  # A token does not buy a login to the site.
    with site.wire(era, path, sub="staff") as wire:
        assert wire.value("audit") == "audited"


@every_era
def test_a_cookie_lends_a_token_nothing(site, era):
    with site.wire(era, cookies=site.cookies) as wire:
        assert wire.value("whoami") == ["customer"]
        assert "audit" not in [tool["name"] for tool in wire.request("tools/list")["tools"]]
        assert wire.call("audit")["isError"]


@every_era
def test_a_cookie_does_not_stand_in_for_a_token(site, era):
    before = site.runs()
    assert refused(Wire(site.url + "/mcp", era, cookies=site.cookies)).status == 401
    for flaw in ({"key": new_key()}, {"exp": time.time() - 1}, {"aud": "https://other.example"}):
        error = refused(site.wire(era, cookies=site.cookies, sub="staff", **flaw))
        assert (error.status, challenge(error)["error"]) == (401, "invalid_token")
    assert site.runs() == before


@pytest.mark.parametrize("path", ["/mcp", "/api/north/mcp"])
@pytest.mark.parametrize("user", ["closed", "unknown"])
def test_a_user_without_an_active_account_is_refused(site, path, user):
    error = refused(site.wire(path=path, cookies=site.cookies, sub=user))
    assert (error.status, "no active account" in error.message) == (403, True)


@every_era
def test_a_token_is_good_for_one_tenant(site, era):
    error = refused(site.wire(era, "/api/south/mcp", aud=site.url + "/api/north/mcp"))
    assert error.status == 401
    assert site.url + "/api/south/mcp" in error.message


@pytest.mark.parametrize("era", ERAS[1:])
def test_a_session_follows_the_user_and_not_the_token(site, era):
    def bearer(**claims):
        return f"Bearer {site.issuer.token(site.url + '/mcp', **claims)}"

    with site.wire(era, cookies=site.cookies) as wire:
        wire.connect()
        wire.http.headers["Authorization"] = bearer(scope="write")
        assert wire.value("write") == ["read", "write"]
        wire.http.headers["Authorization"] = bearer(sub="staff")
        assert wire.post(wire.message("tools/list")).response.status_code == 404


@every_era
def test_scopes(site, era):
    before = site.runs()
    error = refused(site.wire(era, scope="other"))
    assert (error.status, challenge(error)["error"]) == (403, "insufficient_scope")
    error = refused(site.wire(era), "write")
    assert "scope: write" in error.message
    values = challenge(error)
    assert (error.status, values["error"]) == (403, "insufficient_scope")
    assert values["scope"] == "read write"
    with site.wire(era, scope="write") as wire, pytest.raises(RpcError, match="scope: admin"):
        wire.request("resources/read", uri="files://secret")
    assert site.runs() == before
    with site.wire(era, scope="admin") as wire:
        assert wire.value("write") == ["admin", "read", "write"]


def approving_browser():
    visits = []

    async def open_url(url):
        visit = asyncio.to_thread(httpx.get, url, follow_redirects=True, verify=False, timeout=30)
        visits.append(asyncio.create_task(visit))

    return BrowserAuth("tests", open_url=open_url)


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_the_official_client_logs_in_and_steps_up(site, mode):
    url = site.url + "/api/north/mcp"
    site.issuer.authorizations.clear()

    async def use():
        async with Client(url, auth=approving_browser(), mode=mode) as client:
            return [(await client.call_tool(n)).structured_content for n in ("whoami", "write")]

    assert asyncio.run(use()) == [{"result": ["customer"]}, {"result": ["read", "write"]}]
    asked = [(each["resource"], each["scope"]) for each in site.issuer.authorizations]
    assert asked == [(url, "read"), (url, "read write")]


def test_the_official_client_logs_in_and_steps_up_over_legacy_sse(site):
    async def use():
        transport = sse_client(site.url + "/mcp/sse", auth=approving_browser())
        async with Client(transport, mode="legacy") as client:
            return [(await client.call_tool(n)).structured_content for n in ("whoami", "write")]

    assert asyncio.run(use()) == [{"result": ["customer"]}, {"result": ["read", "write"]}]
