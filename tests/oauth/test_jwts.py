"""`JwtVerifier` against a real key server: forgeries, rotation and outages."""

import asyncio
import base64
import json
import threading
import time

import httpx
import pytest
from cryptography.hazmat.primitives.asymmetric import ed25519, rsa

from mcp_asgi import Server, asgi_app
from mcp_asgi.oauth import OAuth, keys
from mcp_asgi.oauth.jwts import JwtVerifier
from tests.oauth.issuer import Issuer, new_key

RESOURCE = "https://shop.example/mcp"
RSA = rsa.generate_private_key(65537, 2048)

mcp = Server("oauth-jwts")


@pytest.fixture
def issuer():
    with Issuer() as issuer:
        yield issuer


@pytest.fixture
def clock(monkeypatch):
    """The time as the key cache sees it. It moves only when a test adds to `now`."""

    class Clock:
        now = 0.0

        def monotonic(self):
            return self.now

    monkeypatch.setattr(keys, "time", clock := Clock())
    return clock


class Site:
    def __init__(self, issuer, **options):
        self.seen = []
        oauth = OAuth(RESOURCE, JwtVerifier(issuer.url, **options), user=self._user)
        self._transport = httpx.ASGITransport(asgi_app(mcp, auth=oauth))

    def _user(self, token):
        self.seen.append(token)
        return token

    async def get(self, token):
        async with httpx.AsyncClient(transport=self._transport) as http:
            return await http.get(RESOURCE, headers={"Authorization": f"Bearer {token}"})

    def status(self, token):
        return asyncio.run(self.get(token)).status_code


def encoded(*parts):
    raw = (part if isinstance(part, bytes) else json.dumps(part).encode() for part in parts)
    return ".".join(base64.urlsafe_b64encode(each).decode().rstrip("=") for each in raw)


def test_claims_become_a_token(issuer):
    site = Site(issuer)
    claims = {"scope": None, "scp": ["a", "b"], "azp": "app", "team": "north", "exp": 2**32}
    assert site.status(issuer.token([RESOURCE], iat=time.time() + 20, **claims)) == 200
    [token] = site.seen
    assert (token.subject, token.scopes, token.client_id) == ("customer", ["a", "b"], "app")
    assert (token.expires_at, token.claims["team"]) == (2**32, "north")


@pytest.mark.parametrize("claim", ["client_id", "azp", "cid", "appid"])
def test_each_issuers_name_for_the_client_is_read(issuer, claim):
    site = Site(issuer)
    for typ in (None, "at+jwt", "application/at+JWT", "application/okta-internal-at+jwt"):
        assert site.status(issuer.token(RESOURCE, typ=typ, **{claim: "app"})) == 200
    assert {token.client_id for token in site.seen} == {"app"}


def test_cognitos_tokens_pass_without_an_audience_only_for_named_clients(issuer):
    site = Site(issuer, client_ids=["ours"])
    assert site.status(issuer.token(None, client_id="ours", token_use="access")) == 200
    assert site.status(issuer.token(None, client_id="theirs", token_use="access")) == 401
    assert site.status(issuer.token(None)) == 401
    assert site.status(issuer.token("https://other.example", client_id="ours")) == 401


@pytest.mark.parametrize(
    ("flaw", "reason"),
    [
        ({"iss": "https://other.example"}, "another issuer"),
        ({"iss": "http"}, "another issuer"),
        ({"iss": None}, "not a valid JWT"),
        ({"aud": "https://other.example"}, "not issued for"),
        ({"aud": None}, "aud"),
        ({"sub": None}, "sub"),
        ({"exp": None}, "exp"),
        ({"exp": time.time() - 1}, "expired"),
        ({"exp": time.time() - 3600}, "expired"),
        ({"exp": float("inf")}, "not a valid JWT"),
        ({"nbf": time.time() + 36_000}, "not valid yet"),
        ({"scope": {"read": True}}, "scope"),
        ({"cnf": {"jkt": "thumbprint"}}, "bound to a key"),
        ({"typ": "oauth-id-jag+jwt"}, "not an access token"),
        ({"typ": "logout+jwt"}, "not an access token"),
        ({"token_use": "id"}, "ID token"),
        ({"key": new_key()}, "signature"),
        ({"key": new_key(), "kid": "other"}, "unknown key"),
        ({"key": RSA, "algorithm": "RS256"}, "unknown key"),
        ({"key": "x" * 32, "algorithm": "HS256"}, "algorithm"),
    ],
)
def test_flawed_tokens(issuer, flaw, reason):
    site = Site(issuer)
    response = asyncio.run(site.get(issuer.token(RESOURCE, **flaw)))
    assert (response.status_code, site.seen) == (401, [])
    assert reason in response.json()["error"]["message"]


@pytest.mark.parametrize(
    "text",
    [
        "opaque",
        "..",
        encoded({"alg": "none"}, {"sub": "staff"}, b""),
        encoded({"alg": ["ES256"]}, {}, b"x"),
        encoded({"alg": "ES256", "kid": {}}, {}, b"x"),
        encoded(b"[" * 9000, {}, b"x"),
        encoded(b"\xff", {}, b"x"),
    ],
    ids=lambda text: text[:24],
)
def test_junk_is_a_401_and_costs_no_fetch(issuer, text):
    assert (Site(issuer).status(text), issuer.fetches) == (401, 0)


@pytest.mark.parametrize("claim", ["nbf", "iat"])
@pytest.mark.parametrize(("ahead", "status"), [(59, 200), (3600, 401)])
def test_leeway(issuer, claim, ahead, status):
    assert Site(issuer).status(issuer.token(RESOURCE, **{claim: time.time() + ahead})) == status


def test_algorithms(issuer):
    issuer.add_key("any", RSA, "RS256")
    issuer.add_key("bound", RSA, "RS256", alg="RS256")
    issuer.add_key("cipher", RSA, "RS256", use="enc")
    issuer.add_key("edwards", ed25519.Ed25519PrivateKey.generate(), "EdDSA")
    issuer.published["broken"] = {"kty": "RSA", "kid": "broken", "n": "!", "e": ""}

    def status(site, kid, algorithm):
        return site.status(issuer.token(RESOURCE, kid=kid, algorithm=algorithm))

    site, strict = Site(issuer), Site(issuer, algorithms=["RS256"])
    assert status(site, "any", "PS256") == status(site, "edwards", "EdDSA") == 200
    assert status(site, "bound", "PS256") == status(site, "cipher", "RS256") == 401
    assert (status(strict, "any", "RS256"), status(strict, "any", "PS256")) == (200, 401)


def test_a_lone_key_needs_no_id(issuer):
    assert Site(issuer).status(issuer.token(RESOURCE, kid=None, key=issuer.keys["first"])) == 200


def test_finding_the_keys(issuer, caplog):
    token = issuer.token(RESOURCE)
    issuer.metadata_path = "/.well-known/openid-configuration"
    assert Site(issuer).status(token) == 200
    issuer.overrides[issuer.metadata_path] = issuer.metadata() | {"issuer": issuer.url + "/other"}
    assert Site(issuer).status(token) == 503
    assert "Check the issuer, or pass jwks_url=" in caplog.text
    assert Site(issuer, jwks_url=issuer.url + "/keys").status(token) == 200


@pytest.mark.parametrize(
    "path",
    [
        "/.well-known/oauth-authorization-server/realm",
        "/.well-known/openid-configuration/realm",
        "/realm/.well-known/openid-configuration",
    ],
)
def test_each_place_for_the_metadata_of_an_issuer_with_a_path(issuer, path):
    metadata = issuer.metadata()
    issuer.url += "/realm"
    issuer.overrides[path] = metadata | {"issuer": issuer.url}
    assert Site(issuer).status(issuer.token(RESOURCE)) == 200


def test_a_redirect_to_the_keys_is_not_followed(issuer):
    issuer.overrides["/moved"] = issuer.url + "/keys"
    site = Site(issuer, jwks_url=issuer.url + "/moved")
    assert (site.status(issuer.token(RESOURCE)), issuer.fetches) == (503, 0)


@pytest.mark.parametrize(("size", "status"), [(2**20, 200), (2**20 + 1, 503), (2**25, 503)])
def test_the_size_of_a_key_set(issuer, size, status):
    published = json.dumps({"keys": list(issuer.published.values())}).encode()
    issuer.overrides["/keys"] = iter([published.ljust(size)])
    assert Site(issuer).status(issuer.token(RESOURCE)) == status


def test_a_key_set_that_never_ends_is_given_up(issuer, monkeypatch):
    monkeypatch.setattr(keys, "FETCH_SECONDS", 0.2)
    dropped = threading.Event()

    def trickle():
        try:
            for _ in range(1000):
                yield b" "
                time.sleep(0.02)
        except GeneratorExit:
            dropped.set()

    issuer.overrides["/keys"] = trickle()
    assert Site(issuer).status(issuer.token(RESOURCE)) == 503
    issuer.overrides.clear()
    assert dropped.wait(10)


def test_rotation(issuer, clock):
    site, old = Site(issuer), issuer.token(RESOURCE)
    assert site.status(old) == 200
    issuer.add_key("second")
    clock.now += 10
    assert (site.status(issuer.token(RESOURCE, kid="second")), site.status(old)) == (200, 200)
    del issuer.published["first"]
    clock.now += 300
    assert (site.status(old), issuer.fetches) == (401, 3)


def test_unknown_keys_cause_one_fetch_per_cooldown(issuer, clock):
    site = Site(issuer)
    for fetches in (1, 2):
        tokens = [issuer.token(RESOURCE, kid=f"made-up-{n}", key=new_key()) for n in range(20)]
        assert ({site.status(token) for token in tokens}, issuer.fetches) == ({401}, fetches)
        clock.now += 10


@pytest.mark.parametrize("answer", [None, b"<html>", [], {"keys": []}, {"keys": 3}])
def test_an_outage_is_a_503(issuer, clock, answer):
    site, token = Site(issuer), issuer.token(RESOURCE)
    issuer.overrides["/keys"] = answer
    for _ in range(3):
        response = asyncio.run(site.get(token))
        assert (response.status_code, issuer.fetches) == (503, 1)
    assert "retry-after" in response.headers
    assert "www-authenticate" not in response.headers
    issuer.overrides.clear()
    clock.now += 10
    assert site.status(token) == 200


def test_known_keys_serve_for_an_hour_of_an_outage(issuer, clock):
    site, token = Site(issuer), issuer.token(RESOURCE)
    assert site.status(token) == 200
    issuer.overrides["/keys"] = None
    clock.now += 3800
    assert site.status(token) == 200
    assert site.status(issuer.token(RESOURCE, kid="new", key=new_key())) == 503
    clock.now += 200
    assert site.status(token) == 503


def test_a_slow_fetch_is_shared_and_holds_up_nobody_else(issuer, clock):
    site, known = Site(issuer), issuer.token(RESOURCE)
    assert site.status(known) == 200
    issuer.add_key("second")
    issuer.answering.clear()
    clock.now += 10

    async def meanwhile():
        new = issuer.token(RESOURCE, kid="second")
        waiting = [asyncio.create_task(site.get(new)) for _ in range(60)]
        while issuer.fetches < 2:
            await asyncio.sleep(0.01)
        assert (await site.get(known)).status_code == 200
        assert not any(task.done() for task in waiting)
        issuer.answering.set()
        return {response.status_code for response in await asyncio.gather(*waiting)}

    assert (asyncio.run(meanwhile()), issuer.fetches) == ({200}, 2)


def test_a_key_server_that_never_answers_is_a_503(issuer, monkeypatch):
    monkeypatch.setattr(keys, "FETCH_SECONDS", 0.2)
    issuer.answering.clear()
    assert Site(issuer).status(issuer.token(RESOURCE)) == 503
