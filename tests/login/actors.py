"""A browser that fills in forms, and an OAuth client, both plain enough to send anything."""

import base64
import hashlib
import html
import re
from urllib.parse import parse_qsl, urlsplit

import httpx

from tests.harness.wire import HEADERS, Wire

CALLBACK = "http://127.0.0.1:4711/callback"
VERIFIER = "v" * 43
CHALLENGE = base64.urlsafe_b64encode(hashlib.sha256(VERIFIER.encode()).digest()).decode()[:-1]
HTML = {"Accept": "text/html,application/xhtml+xml,*/*;q=0.8"}

# What the well-known clients publish or register, and the redirect URI that each then sends.
REAL_CLIENTS = {
    "Claude": (
        {
            "client_id": "https://claude.ai/oauth/mcp-oauth-client-metadata",
            "redirect_uris": ["https://claude.ai/api/mcp/auth_callback"],
            "grant_types": [
                "authorization_code",
                "refresh_token",
                "urn:ietf:params:oauth:grant-type:jwt-bearer",
            ],
            "token_endpoint_auth_method": "none",
        },
        "https://claude.ai/api/mcp/auth_callback",
    ),
    "Claude Code": (
        {
            "client_id": "https://claude.ai/oauth/claude-code-client-metadata",
            "redirect_uris": ["http://localhost/callback", "http://127.0.0.1/callback"],
            "grant_types": ["authorization_code", "refresh_token"],
            "token_endpoint_auth_method": "none",
        },
        "http://localhost:51234/callback",
    ),
    "ChatGPT": (
        {
            "client_id": "https://chatgpt.com/oauth/client.json",
            "redirect_uris": ["https://chatgpt.com/connector_platform_oauth_redirect"],
            "grant_types": ["authorization_code", "refresh_token"],
            "token_endpoint_auth_method": "private_key_jwt",
            "token_endpoint_auth_methods_supported": ["none", "private_key_jwt"],
            "jwks_uri": "https://chatgpt.com/oauth/jwks.json",
        },
        "https://chatgpt.com/connector_platform_oauth_redirect",
    ),
    "VS Code": (
        {
            "client_id": "https://vscode.dev/oauth/client-metadata.json",
            "redirect_uris": ["http://127.0.0.1:33418/", "https://vscode.dev/redirect"],
            "grant_types": [
                "authorization_code",
                "refresh_token",
                "urn:ietf:params:oauth:grant-type:device_code",
            ],
            "token_endpoint_auth_method": "none",
            "application_type": "native",
        },
        "http://127.0.0.1:40001/",
    ),
    "Cursor": (
        {
            "client_id": "https://cursor.com/oauth/mcp-client.json",
            "redirect_uris": [
                "http://localhost:8787/callback",
                "https://www.cursor.com/agents/mcp/oauth/callback",
                "cursor://anysphere.cursor-mcp/oauth/callback",
            ],
            "grant_types": ["authorization_code", "refresh_token"],
            "token_endpoint_auth_method": "none",
        },
        "cursor://anysphere.cursor-mcp/oauth/callback",
    ),
}


def query_of(response):
    return dict(parse_qsl(urlsplit(response.headers["location"]).query))


def text_of(response):
    """What a person would read."""
    body = re.sub(r"(?s)<(style|script).*?</\1>", "", response.text)
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", body)).split())


class Browser:
    def __init__(self, http, url):
        self.http, self.url = http, url

    def get(self, path, **options):
        return self.http.get(self.url + path, headers=HTML, **options)

    def submit(self, page, headers=None, **fields):
        token = re.search(r'name="csrf_token" value="(\w+)"', page.text)
        assert token, (page.status_code, text_of(page))
        form = {"csrf_token": token[1]} | fields
        return self.http.post(page.url, data=form, headers=HTML | (headers or {}))

    def new_token(self, name="Script", **fields):
        page = self.submit(self.get("/pages/connections"), name=name, days="30", **fields)
        return re.search(r"mcp_pat_[\w-]+", page.text)[0]

    def revoke(self, name):
        page = self.get("/pages/connections")
        key = re.search(rf'value="(\w+)" aria-label="Revoke {name}"', page.text)[1]
        return self.submit(page, revoke=key)


class App:
    """`http` has no cookies."""

    def __init__(self, http, url, client_id=None, redirect_uri=CALLBACK, **metadata):
        self.http, self.url, self.redirect_uri = http, url, redirect_uri
        self.client_id = client_id
        if client_id is None:
            usual = {"redirect_uris": [redirect_uri], "token_endpoint_auth_method": "none"}
            self.registered = self.register(**{"client_name": "App"} | usual | metadata).json()
            self.client_id = self.registered["client_id"]

    def register(self, **metadata):
        return self.http.post(self.url + "/oauth/register", json=metadata)

    def consent_page(self, browser, **changes):
        query = {
            "response_type": "code",
            "client_id": self.client_id,
            "redirect_uri": self.redirect_uri,
            "state": "a b&c",
            "code_challenge": CHALLENGE,
            "code_challenge_method": "S256",
            "resource": self.url,
        }
        params = {name: value for name, value in (query | changes).items() if value is not None}
        return browser.get("/oauth/authorize", params=params)

    def code(self, browser, access="full", **changes):
        back = browser.submit(self.consent_page(browser, **changes), choice="allow", access=access)
        assert back.headers["location"].startswith(self.redirect_uri + "?")
        answer = query_of(back)
        assert (answer["state"], answer["iss"]) == ("a b&c", self.url)
        return answer["code"]

    def post(self, path, auth=None, **form):
        form = {"client_id": self.client_id} | form
        data = {name: value for name, value in form.items() if value is not None}
        return self.http.post(self.url + path, data=data, auth=auth)

    def redeem(self, code, **changes):
        form = {"code_verifier": VERIFIER, "redirect_uri": self.redirect_uri, "resource": self.url}
        grant = {"grant_type": "authorization_code", "code": code}
        return self.post("/oauth/token", **grant | form | changes)

    def refresh(self, tokens, **changes):
        form = {"grant_type": "refresh_token", "refresh_token": tokens["refresh_token"]}
        return self.post("/oauth/token", **form | changes)

    def log_in(self, browser, **changes):
        response = self.redeem(self.code(browser, **changes))
        assert response.status_code == 200, response.text
        return response.json()


def send(http, url, token, method="tools/call", **params):
    token = token["access_token"] if isinstance(token, dict) else token
    with Wire(url) as wire:
        message = wire.message(method, **params)
        headers = HEADERS | wire.headers(message) | {"Authorization": f"Bearer {token}"}
    return http.post(url, json=message, headers=headers)


def whoami(http, url, token):
    """The tool's result, or else the status."""
    response = send(http, url, token, name="whoami")
    if response.status_code != 200:
        return response.status_code
    result = response.json()["result"]
    return result.get("structuredContent") or result


def error_of(response):
    return response.status_code, response.json().get("error")


def http_client(**options):
    return httpx.Client(timeout=30, verify=False, **options)
