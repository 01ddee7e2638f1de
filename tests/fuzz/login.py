"""`SiteLogin`. No client's document is fetched: a stub gives the same one for every URL."""

import base64
import json
import re
import tempfile
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from unittest import mock
from urllib.parse import parse_qs, urlsplit

from pydantic_core import Url  # It follows the WHATWG's standard, as browsers do.
from werkzeug.test import Client

from mcp_asgi.http.ratelimit import RateLimit
from mcp_asgi.oauth.site import documents, metadata, redirects
from tests.fuzz.targets import as_header, target
from tests.login.actors import CALLBACK, CHALLENGE, REAL_CLIENTS, VERIFIER
from tests.login.conftest import Site

DOCUMENT = "https://client.example/client.json"
REGISTERED = [CALLBACK, "https://app.example/back?a=1", "com.example.app:/back"]
LOOPBACK = ("localhost", "127.0.0.1", "[::1]")
FOLDER = tempfile.TemporaryDirectory()
ASKED = f"response_type=code&code_challenge={CHALLENGE}&code_challenge_method=S256"
REDEEM = f"grant_type=authorization_code&code=CODE&code_verifier={VERIFIER}"
GRANTED = [
    f"{REDEEM}&client_id=app&redirect_uri={CALLBACK}&resource=http://localhost/mcp".encode(),
    b"grant_type=refresh_token&refresh_token=REFRESH&client_id=app&scope=orders",
]


def check_password(name, password):
    return site("password").users.get(name) if password == "sesame" else None


@cache
def site(kind):
    listed = {"client_name": "App", "redirect_uris": REGISTERED}
    clients = [listed | {"client_id": "app"}, listed | {"client_id": "web", "client_secret": "pw"}]
    login = {"guard": None, "password": check_password} if kind == "password" else {}
    return Site(Path(tempfile.mkdtemp(dir=FOLDER.name)), login=login | {"clients": clients})


@contextmanager
def stubbed():
    """Rate limits are lifted too, or they would be all that the fuzzer sees."""

    def fetch(url):
        document = {"client_id": url, "client_name": "App", "redirect_uris": REGISTERED}
        return json.dumps(document).encode(), 300

    async def hit(*_):
        pass

    with mock.patch.object(documents, "fetch", fetch), mock.patch.object(RateLimit, "hit", hit):
        yield


def request(path, query=b"", body=None, kind="guard", **headers):
    options = {"method": "GET" if body is None else "POST", "data": body, "headers": headers}
    environ = {"QUERY_STRING": as_header(query)}
    client = Client(site(kind).wsgi, use_cookies=False)
    response = client.open("/mcp" + path, environ_overrides=environ, **options)
    assert response.status_code < 500, response.text
    assert "<fuzz" not in response.text or response.is_json
    assert all(value.isascii() and value.isprintable() for _, value in response.headers)
    return response


def form_token(page):
    return re.search(r'name="csrf_token" value="(\w+)"', page.text)[1].encode()


def check_seen_alike(uri):
    """A browser goes to the host that we have checked, and that the consent page shows."""
    ours = urlsplit(uri)
    if ours.scheme in ("http", "https"):
        theirs = Url(uri)
        assert theirs.host.strip("[]") == ours.hostname
        assert theirs.port == (ours.port or {"http": 80, "https": 443}[ours.scheme])
        assert theirs.username is None and theirs.fragment is None
        assert ours.scheme == "https" or theirs.host in LOOPBACK


@target(
    *REGISTERED,
    *("http://[::1]:1/", "cursor://a.b/c", "https://1.2.3.4:8/", "https://a@b/%2e"),
    *(
        "https://%C3%A9app.example/",
        "https://%61pp.example/",
        "https://1.2.3.%00",
        "https://0x7f.1/",
    ),
)
def redirect_uri(data):
    uri = data.decode(errors="replace")
    if redirects.is_allowed(uri):
        check_seen_alike(uri)
        assert urlsplit(uri).netloc in redirects.destination(uri)
    if redirects.matches(uri, CALLBACK):
        assert (Url(uri).host, Url(uri).path) == ("127.0.0.1", "/callback")


@target(
    *(DOCUMENT, "https://a.example:8443/b/%2e./c?d=e", "https://1.2.3.4/a"),
    *("https://1.2.3/a", "https://1..2/", "https://a.example:0/"),
)
def document_url(data):
    if documents.is_document_url(url := data.decode(errors="replace")):
        check_seen_alike(url)
        assert Url(url).path.count("/") == urlsplit(url).path.count("/")


@target(*(each | {"client_name": name} for name, (each, _) in REAL_CLIENTS.items()))
def client_metadata(data):
    with suppress(metadata.BadMetadata):
        url = metadata.decode_object(data).get("client_id")
        assert metadata.read_document(data, url).token_endpoint_auth_method == "none"
    with stubbed():
        response = request("/oauth/register", body=data)
    assert response.status_code == (400 if "error" in response.json else 201)
    if name := response.json.get("client_name"):
        assert name.isprintable() and len(name) <= 100
        for uri in response.json["redirect_uris"]:
            check_seen_alike(uri)


@target(
    *(f"{ASKED}&client_id=app&redirect_uri={uri}&state=a+%26%0A<fuzz>" for uri in REGISTERED),
    f"{ASKED}&client_id={DOCUMENT}&redirect_uri={CALLBACK}&scope=orders+openid",
    f"{ASKED}&client_id=web&redirect_uri=http://127.0.0.1:9/callback&resource=http://localhost/mcp",
    f"response_type=<fuzz>&client_id=app&redirect_uri={REGISTERED[1]}&resource=http://[::1]:1/",
)
@stubbed()
def authorize(data):
    cookie = "user=customer; mcp_csrf=a"
    response = request("/oauth/authorize", data, Cookie=cookie)
    if response.status_code == 200:
        form = b"choice=allow&csrf_token=" + form_token(response)
        response = request("/oauth/authorize", data, form, Cookie=cookie)
        assert "code" in parse_qs(urlsplit(response.headers["Location"]).query)
    if location := response.headers.get("Location"):
        back = Url(location)
        assert (back.host, back.path) in [(Url(it).host, Url(it).path) for it in REGISTERED]
        if len(state := parse_qs(as_header(data)).get("state", [])) == 1 and data.isascii():
            assert parse_qs(back.query)["state"] == state


def post_as_client(path, data):
    """A second line is the `Authorization` header. Words in capitals stand for real secrets."""
    app, real = site("guard").app(client_id="app"), {}
    if b"CODE" in data:
        real[b"CODE"] = app.code(site("guard").customer)
    if b"REFRESH" in data or b"ACCESS" in data:
        tokens = app.log_in(site("guard").customer)
        real |= {b"REFRESH": tokens["refresh_token"], b"ACCESS": tokens["access_token"]}
    for word, secret in real.items():
        data = data.replace(word, secret.encode())
    form, _, header = data.partition(b"\n")
    if header.startswith(b"Plain "):
        header = b"Basic " + base64.b64encode(header[6:])
    response = request(path, body=form, Authorization=as_header(header))
    assert response.status_code == 200 or response.json["error"]
    return response


@target(
    *GRANTED,
    "grant_type=refresh_token&refresh_token=a.b&client_id=web&client_secret=pw",
    "grant_type=refresh_token&refresh_token=a\nPlain web:pw",
    "grant_type=authorization_code&code=a&code_verifier=b\nBasic d2ViOnB3",
)
@stubbed()
def token(data):
    if post_as_client("/oauth/token", data).status_code == 200:
        assert b"REFRESH" in data or (b"CODE" in data and VERIFIER.encode() in data)
    else:
        assert data not in GRANTED


@target(
    "token=ACCESS&client_id=app&token_type_hint=access_token",
    "token=a.b&client_id=app&token_type_hint=refresh_token",
    "token=a\nPlain web:pw",
)
@stubbed()
def revoke(data):
    post_as_client("/oauth/revoke", data)


@target("username=customer&password=sesame\na=b&c=%0A//d", "username=<fuzz>&password=%FF\n")
@stubbed()
def password_form(data):
    form, _, query = data.partition(b"\n")
    options = {"kind": "password", "Cookie": "mcp_csrf=a"}
    form += b"&csrf_token=" + form_token(request("/pages/home", **options))
    response = request("/pages/home", query, form, **options)
    if "mcp_login" in response.headers.get("Set-Cookie", ""):
        assert "sesame" in parse_qs(form.decode(errors="replace"))["password"]
        assert response.headers["Location"].partition("?")[0] == "home"


@target("name=<fuzz>&days=30&scope=orders&read_only=on", "revoke=abc")
@stubbed()
def connections_form(data):
    cookie = "user=staff; mcp_csrf=a"
    form = data + b"&csrf_token=" + form_token(request("/pages/connections", Cookie=cookie))
    request("/pages/connections", body=form, Cookie=cookie)


@target('mcp_login=abc; mcp_csrf="d e"; f', "mcp_csrf=<fuzz>;;=;mcp_login=\xff")
@stubbed()
def cookies(data):
    page = request("/pages/connections", kind="password", Cookie=as_header(data))
    assert 'type="password"' in page.text
