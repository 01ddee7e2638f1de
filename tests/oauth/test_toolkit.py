"""Real clients log in through django-oauth-toolkit, at the root of a site and under a prefix."""

import asyncio
import html
import re

import pytest
from mcp import Client
from mcp.client.oauth import BrowserAuth

from tests.harness.matrix import extra
from tests.harness.processes import Process, free_port, server_command
from tests.login.actors import (
    CALLBACK,
    CHALLENGE,
    REAL_CLIENTS,
    VERIFIER,
    error_of,
    http_client,
    query_of,
    send,
    text_of,
    whoami,
)

DOCUMENT = "https://client.example/app.json"
CUSTOMER = {"user": "customer"}


class Site:
    """It finds the toolkit as a client does. `browser` is logged in, and `http` has no cookies."""

    def __init__(self, origin, http, browser):
        self.url, self.http, self.browser = origin + "/mcp", http, browser
        browser.get(origin + "/login").raise_for_status()
        resource = http.get(self.url + "/.well-known/oauth-protected-resource").json()
        [self.issuer] = resource["authorization_servers"]
        path = "/.well-known/oauth-authorization-server" + self.issuer.removeprefix(origin)
        self.metadata = http.get(origin + path).json()

    def register(self, **metadata):
        return self.http.post(self.metadata["registration_endpoint"], json=metadata)

    def consent_page(self, client_id=DOCUMENT, redirect_uri=CALLBACK, **changes):
        client = {"client_id": client_id, "redirect_uri": redirect_uri, "response_type": "code"}
        pkce = {"code_challenge": CHALLENGE, "code_challenge_method": "S256"}
        query = client | pkce | {"scope": "read", "resource": self.url} | changes
        params = {name: value for name, value in query.items() if value}
        return self.browser.get(self.metadata["authorization_endpoint"], params=params)

    def allow(self, page):
        assert page.status_code == 200, text_of(page)
        hidden = re.findall(r'type="hidden" name="(\w+)" value="(.*?)"', page.text)
        form = {name: html.unescape(value) for name, value in hidden}
        return self.browser.post(page.url, data=form | {"allow": "true"})

    def ask_for_token(self, **form):
        response = self.http.post(self.metadata["token_endpoint"], data=form)
        assert response.status_code == 200, response.text
        return response.json()

    def log_in(self, client_id=DOCUMENT, redirect_uri=CALLBACK, secret=None, **changes):
        back = self.allow(self.consent_page(client_id, redirect_uri, **changes))
        assert back.headers["location"].startswith(redirect_uri + "?")
        assert query_of(back)["iss"] == self.issuer
        client = {"client_id": client_id, "redirect_uri": redirect_uri} | (secret or {})
        code = {"code": query_of(back)["code"], "code_verifier": VERIFIER}
        return self.ask_for_token(grant_type="authorization_code", **client, **code)

    def whoami(self, token):
        return whoami(self.http, self.url, token)


@pytest.fixture(scope="module", params=["o/", extra("")], ids=["prefix", "root"])
def site(request, tmp_path_factory):
    port = free_port()
    env = {
        "TOOLKIT_PUBLIC": f"http://127.0.0.1:{port}",
        "TOOLKIT_PREFIX": request.param,
        "TOOLKIT_FOLDER": str(tmp_path_factory.mktemp("toolkit")),
    }
    command = server_command("gthread-4", "tests.oauth.toolkit_site:app", port)
    with Process(command, port, env) as server, http_client() as http, http_client() as browser:
        yield Site(server.url, http, browser)
        assert "Traceback" not in server.log


def test_the_metadata_has_what_clients_look_for(site):
    assert site.metadata["issuer"] == site.issuer
    assert site.metadata["client_id_metadata_document_supported"]
    assert site.metadata["authorization_response_iss_parameter_supported"]
    assert "none" in site.metadata["token_endpoint_auth_methods_supported"]
    assert "S256" in site.metadata["code_challenge_methods_supported"]


@pytest.mark.parametrize("way", ["document", "registration"])
@pytest.mark.parametrize("name", REAL_CLIENTS)
def test_a_real_client_logs_in_and_refreshes(site, name, way):
    metadata, redirect_uri = REAL_CLIENTS[name]
    client_id = metadata["client_id"]
    if way == "registration":
        sent = {key: value for key, value in metadata.items() if key != "client_id"}
        registered = site.register(**sent, client_name=name).json()
        assert registered.get("token_endpoint_auth_method") == "none", registered
        client_id = registered["client_id"]
    if name == "Cursor":  # Its own scheme is not among the site's, and its other URIs still work.
        assert site.consent_page(client_id, redirect_uri).status_code == 400
        redirect_uri = metadata["redirect_uris"][0]

    page = text_of(site.consent_page(client_id, redirect_uri))
    assert f"Authorize {name}?" in page
    assert redirect_uri in page
    tokens = site.log_in(client_id, redirect_uri)
    assert site.whoami(tokens) == CUSTOMER
    grant = {"grant_type": "refresh_token", "refresh_token": tokens["refresh_token"]}
    assert site.whoami(site.ask_for_token(client_id=client_id, **grant)) == CUSTOMER


def test_a_client_that_asks_for_a_secret_gets_one(site):
    client = site.register(
        redirect_uris=[CALLBACK],
        token_endpoint_auth_method="client_secret_post",
        token_endpoint_auth_methods_supported=["none", "client_secret_post"],
    ).json()
    tokens = site.log_in(client["client_id"], secret={"client_secret": client["client_secret"]})
    assert site.whoami(tokens) == CUSTOMER


@pytest.mark.parametrize(
    ("mode", "name", "identity"),
    [
        ("auto", "<i>Registered</i> app", {}),
        ("legacy", "Documented app", {"client_metadata_url": DOCUMENT}),
    ],
    ids=["registration", "document"],
)
def test_the_official_client_logs_in_and_steps_up(site, mode, name, identity):
    consents = []

    def person(url):
        page = site.browser.get(url, follow_redirects=True)
        consents.append(text_of(page))
        site.http.get(site.allow(page).headers["location"])

    async def use():
        async with asyncio.TaskGroup() as people:

            async def open_url(url):
                people.create_task(asyncio.to_thread(person, url))

            auth = BrowserAuth("<i>Registered</i> app", open_url=open_url, **identity)
            async with Client(site.url, auth=auth, mode=mode) as client:
                return await client.call_tool("whoami"), await client.call_tool("write")

    user, written = asyncio.run(use())
    assert (user.structured_content, written.content[0].text) == (CUSTOMER, "written")
    assert all(f"Authorize {name}?" in page and "See things" in page for page in consents)
    assert ["Change things" in page for page in consents] == [False, True]


def test_a_token_must_name_this_endpoint(site):
    for resource in ("", site.url.removesuffix("/mcp"), "https://other.example/mcp"):
        response = send(site.http, site.url, site.log_in(resource=resource), name="whoami")
        assert response.status_code == 401
        assert re.search("not (issued|valid) for", response.json()["error"]["message"])


def test_a_cookie_or_a_made_up_token_is_not_enough(site):
    assert site.browser.post(site.url, json={}).status_code == 401
    assert whoami(site.browser, site.url, "made-up") == 401


def test_revoking_a_token_ends_its_access_at_once(site):
    tokens = site.log_in()
    assert site.whoami(tokens) == CUSTOMER
    form = {"client_id": DOCUMENT, "token": tokens["access_token"]}
    site.http.post(site.metadata["revocation_endpoint"], data=form)
    assert site.whoami(tokens) == 401


def test_the_sites_older_client_keeps_its_grant_but_has_no_user(site):
    partner = {"client_id": "partner", "client_secret": "partner-secret"}
    token = site.ask_for_token(grant_type="client_credentials", resource=site.url, **partner)
    assert site.whoami(token) == 403


@pytest.mark.parametrize("grant", ["client_credentials", "password", "implicit"])
def test_a_stranger_can_register_only_for_the_code_flow(site, grant):
    refused = site.register(redirect_uris=[CALLBACK], grant_types=[grant])
    assert error_of(refused) == (401, "access_denied")

    metadata = {"redirect_uris": [CALLBACK], "grant_types": [grant, "authorization_code"]}
    client = site.register(**metadata).json()
    assert client["grant_types"] == ["authorization_code", "refresh_token"]

    token = client["registration_access_token"]
    change = site.http.put(
        client["registration_client_uri"],
        json=metadata | {"grant_types": [grant]},
        headers={"Authorization": f"Bearer {token}"},
    )
    assert (change.status_code, site.whoami(token)) == (401, 401)


@pytest.mark.parametrize(
    "flaw",
    [
        {"grant_types": "client_credentials"},
        {"grant_types": None},
        {"redirect_uris": CALLBACK},
        {"redirect_uris": [7]},
        {"redirect_uris": ["javascript:alert(1)"]},
        {"token_endpoint_auth_method": "private_key_jwt"},  # And it does not offer "none".
    ],
    ids=str,
)
def test_the_toolkit_still_refuses_bad_metadata(site, flaw):
    response = site.register(**{"redirect_uris": [CALLBACK]} | flaw)
    assert error_of(response) == (400, "invalid_client_metadata")


@pytest.mark.parametrize("body", [b"", b"[1]", b"{", b"\xff"])
def test_a_body_that_is_no_json_object_is_refused(site, body):
    response = site.http.post(site.metadata["registration_endpoint"], content=body)
    assert error_of(response) == (400, "invalid_client_metadata")


def test_a_task_runs_as_the_tokens_user(site):
    response = send(site.http, site.url, site.log_in(), name="whoami_later")
    assert response.json()["result"]["structuredContent"] == CUSTOMER
