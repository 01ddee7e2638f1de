"""What `OAuth` checks whatever the verifier, and how it takes mistakes in its configuration."""

import asyncio
import re
import subprocess
import sys
import time
from contextlib import suppress
from types import SimpleNamespace

import httpx
import pytest

from mcp_asgi import ConfigurationError, Context, McpError, Server, asgi_app, wsgi_app
from mcp_asgi.oauth import InsufficientScope, InvalidToken, OAuth, Token, TokenVerifier, Unavailable
from mcp_asgi.oauth.jwts import JwtVerifier
from mcp_asgi.testing import AsyncClient
from tests.harness.wire import HEADERS, Wire

RESOURCE, ISSUER = "https://shop.example/mcp", "https://login.example"
SUBDOMAINS = "https://{tenant}.shop.example/mcp"

mcp = Server("oauth-guard")


@mcp.tool
def caller(ctx: Context) -> dict:
    return {"subject": ctx.user.subject, "scopes": sorted(ctx.scopes)}


@mcp.tool
def choosy() -> str:
    raise InsufficientScope(("files:big",))


class Always(TokenVerifier):
    def __init__(self, outcome):
        super().__init__(ISSUER)
        self.outcome = outcome

    def verify(self, token, resource):
        if isinstance(self.outcome, Exception):
            raise self.outcome
        return self.outcome


class AlwaysAsync(Always):
    async def verify(self, token, resource):
        return super().verify(token, resource)


def token(**fields):
    return Token(**{"subject": "customer", "audience": RESOURCE} | fields)


def guard(outcome=None, resource=RESOURCE, kind=Always, **options):
    return OAuth(resource, kind(outcome), **{"user": lambda token: token} | options)


def client(oauth, path="/mcp"):
    transport = httpx.WSGITransport(wsgi_app(mcp, path, auth=oauth))
    return httpx.Client(transport=transport, base_url="http://inner")


def post(oauth, authorization="Bearer abc", tool="caller", path="/mcp", url="/mcp"):
    with Wire(url) as wire, client(oauth, path) as http:
        message = wire.message("tools/call", name=tool)
        sent = {"Authorization": authorization} if authorization else {}
        return http.post(url, json=message, headers=HEADERS | wire.headers(message) | sent)


@pytest.mark.parametrize("kind", [Always, AlwaysAsync])
@pytest.mark.parametrize(
    ("outcome", "status"),
    [
        (token(), 200),
        (token(expires_at=time.time() - 1), 401),
        (token(expires_at=float("nan")), 401),
        (None, 401),
        (InvalidToken("Revoked."), 401),
        (Unavailable("Try later."), 503),
        (RuntimeError("postgres://secret"), 500),
        ({"sub": "customer"}, 500),
    ],
)
def test_a_verifier_of_either_kind(kind, outcome, status):
    response = post(guard(outcome, kind=kind))
    assert response.status_code == status
    assert ("www-authenticate" in response.headers) == (status == 401)
    assert "secret" not in response.text


@pytest.mark.parametrize(
    ("audience", "status"),
    [
        ("HTTPS://Shop.Example:443/mcp/", 200),
        (["https://other.example", RESOURCE], 200),
        ("api://shop", 200),
        ((), 401),
        ("https://shop.example", 401),
        ("https://shop.example/MCP", 401),
        ("https://shop.example/mcp2", 401),
        ("https://shop.example:8443/mcp", 401),
        ("http://shop.example/mcp", 401),
        ("http://inner/mcp", 401),
    ],
)
def test_audience(audience, status):
    assert post(guard(token(audience=audience), audience="api://shop")).status_code == status


@pytest.mark.parametrize(
    ("authorization", "status", "named"),
    [
        ("bearer  abc", 200, False),
        (None, 401, False),
        ("Basic YTpi", 401, False),
        ("Bearer", 401, True),
        ("Bearer abc,Bearer def", 401, True),
        ("Bearer " + "a" * 16384, 200, False),
        ("Bearer " + "a" * 16385, 401, True),
    ],
    ids=lambda value: str(value)[:24],
)
def test_the_authorization_header(authorization, status, named):
    response = post(guard(token()), authorization, url="/mcp?access_token=abc")
    assert response.status_code == status
    assert ("invalid_token" in response.headers.get("www-authenticate", "")) == named


@pytest.mark.parametrize(
    ("user", "status"),
    [
        (None, 403),
        ({"id": 1, "is_active": False}, 403),
        (SimpleNamespace(id=1, is_active=lambda: False), 403),
        (SimpleNamespace(id=1, is_authenticated=False), 403),
        (True, 500),
    ],
)
def test_users_who_are_refused(user, status):
    assert post(guard(token(), user=lambda token: user)).status_code == status


def test_implied_scopes_are_followed_to_the_end_and_only_downwards():
    implied = {"admin": ["write"], "write": ["read", "edit"], "edit": ["write"]}
    response = post(guard(token(scopes=["edit"]), scopes=["read"], implied_scopes=implied))
    assert response.json()["result"]["structuredContent"]["scopes"] == ["edit", "read", "write"]


def test_optional_scopes_are_asked_for_and_not_required():
    oauth = guard(token(scopes="read"), scopes=["read"], optional_scopes=["write"])
    assert 'scope="read write"' in post(oauth, None).headers["www-authenticate"]
    assert oauth.document()["scopes_supported"] == ["read", "write"]
    assert post(oauth).status_code == 200


def test_a_handler_can_ask_for_a_scope():
    response = post(guard(token()), tool="choosy")
    assert response.status_code == 403
    assert 'scope="files:big"' in response.headers["www-authenticate"]


@pytest.mark.parametrize(
    ("held", "asked"),
    [
        (["read", "export"], "read export files:big"),
        (["read", "admin"], "read admin files:big"),
        (["read", "offline_access", 'a "b"'], "read files:big"),
        (["read", *(f"project:{n}" for n in range(500))], "read files:big"),
    ],
)
def test_stepping_up_keeps_the_scopes_that_were_granted(held, asked):
    oauth = guard(token(scopes=held), scopes=["read"], implied_scopes={"admin": ["inner"]})
    assert f'scope="{asked}"' in post(oauth, tool="choosy").headers["www-authenticate"]


@pytest.mark.parametrize(
    ("host", "status"),
    [
        ("north.shop.example", 200),
        ("North.Shop.Example:8000", 200),
        ("south.shop.example", 401),
        ("north.other.example", 421),
        ("north.south.shop.example", 421),
        ("shop.example", 421),
    ],
)
def test_a_token_is_good_for_one_subdomain(host, status):
    oauth = guard(token(audience="https://north.shop.example/mcp"), SUBDOMAINS)
    assert post(oauth, url=f"http://{host}/mcp").status_code == status


def test_a_subdomain_has_its_own_metadata():
    oauth = guard(None, SUBDOMAINS)
    url = "https://south.shop.example/mcp/.well-known/oauth-protected-resource"
    assert url in post(oauth, url="http://south.shop.example/mcp").headers["www-authenticate"]
    with client(oauth) as http:
        assert http.get(url).json() == oauth.document(tenant="south")
        odd = http.get(url, headers={"Host": "other@example/?.example"}).json()["resource"]
    assert httpx.URL(odd).host.endswith(".shop.example")


def test_a_subdomain_cannot_contradict_the_route():
    oauth = guard(token(audience="https://north.shop.example/mcp"), SUBDOMAINS)
    response = post(oauth, path="/{tenant}/mcp", url="http://north.shop.example/south/mcp")
    assert response.status_code == 421


def test_text_stays_text_in_a_challenge():
    oauth = guard(InvalidToken('No",\r\nX: é'), "https://shop.example/{tenant}/mcp")
    response = post(oauth, path="/{tenant}/mcp", url="/a%22%20b%3F/mcp")
    assert response.headers["www-authenticate"] == (
        'Bearer error="invalid_token", resource_metadata="https://shop.example/a%22%20b%3F/mcp'
        '/.well-known/oauth-protected-resource", error_description="No?,??X: ?"'
    )


def test_a_parameter_that_the_route_lacks_fails_closed(caplog):
    assert post(guard(token(), "https://shop.example/{tenant}/mcp")).status_code == 500
    assert "needs the path parameter 'tenant'" in caplog.text


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda: guard(resource="/mcp"), "https://"),
        (lambda: guard(resource="http://shop.example/mcp"), "https://"),
        (lambda: guard(resource="http://127.0.0.1.shop.example/mcp"), "https://"),
        (lambda: guard(resource="https://shop.{country}/mcp"), "https://"),
        (lambda: guard(resource="https://{host}/mcp"), "https://"),
        (lambda: guard(resource="https://shop.example/<tenant>/mcp"), "plain URL"),
        (lambda: guard(resource=RESOURCE + "#top"), "fragment"),
        (lambda: guard(user=None), "user="),
        (lambda: guard(scopes="read write"), "without spaces"),
        (lambda: guard(optional_scopes=["offline_access"]), "offline_access"),
        (lambda: OAuth(RESOURCE, ISSUER), "TokenVerifier"),
        (lambda: JwtVerifier("login.example"), "issuer"),
        (lambda: JwtVerifier("https://{tenant}.login.example"), "plain URL"),
        (lambda: JwtVerifier(ISSUER, algorithms=["HS256"]), "algorithms="),
        (lambda: JwtVerifier(ISSUER, jwks_url="http://login.example/keys"), "allow_http"),
    ],
)
def test_mistakes_fail_at_once(mistake, advice):
    with pytest.raises(ConfigurationError, match=advice):
        mistake()


def test_only_jwts_need_the_extra():
    code = "import sys; sys.modules['jwt'] = None; from mcp_asgi import oauth; oauth.JwtVerifier"
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert run.stderr.endswith("ImportError: JwtVerifier needs jwt. Install mcp-asgi[oauth].\n")


def test_a_stream_ends_with_its_token():
    app = asgi_app(mcp, auth=guard(token(expires_at=time.time() + 2)))
    listener = AsyncClient(app, headers={"Authorization": "Bearer abc"})
    listening = listener.request(
        "subscriptions/listen", {"notifications": {"toolsListChanged": True}}
    )
    with suppress(McpError):  # It may end with no result.
        asyncio.run(asyncio.wait_for(listening, 20))


def challenged_scopes(response):
    return re.search(r' scope="(.*?)"', response.headers["www-authenticate"])[1].split()


@mcp.tool(scopes=["write"])
def writer() -> str:
    return "Written."


def test_one_challenge_names_the_mounts_scopes_and_the_tools():
    response = post(guard(token(scopes="other"), scopes=["read"]), tool="writer")
    assert (response.status_code, challenged_scopes(response)) == (403, ["read", "other", "write"])


@pytest.mark.parametrize(
    "options", [{"scopes": ["api://app/read"]}, {"scopes": ["read"], "scope_prefix": "api://app"}]
)
def test_entra_is_asked_for_full_scopes_and_grants_short_ones_or_roles(options):
    assert challenged_scopes(post(guard(**options), None)) == ["api://app/read"]
    assert guard(**options).document()["scopes_supported"] == ["api://app/read"]
    reader = guard(token(scopes="read", claims={"roles": ["write"]}), **options)
    assert post(reader).status_code == 200
    # A user's roles are not what they have let the client do.
    assert challenged_scopes(post(reader, tool="writer")) == ["api://app/read", "api://app/write"]
    application = guard(token(claims={"roles": ["read", "write"]}), **options)
    assert "Written." in post(application, tool="writer").text


def test_elsewhere_roles_and_short_names_grant_nothing():
    assert post(guard(token(claims={"roles": ["read"]}), scopes=["read"])).status_code == 403
    assert post(guard(token(scopes="read"), scopes=["https://a.example/read"])).status_code == 403
