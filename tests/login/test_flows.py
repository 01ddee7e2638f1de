"""The authorization server's rules, which are the same on every host."""

import json
import re
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st

from mcp_asgi import ConfigurationError, Server, recent_activity, wsgi_app
from mcp_asgi.oauth import InsufficientScope, SiteLogin
from mcp_asgi.oauth.site import clients, documents, grants, issuer
from mcp_asgi.testing import Client, token_for
from tests.harness.processes import eventually
from tests.login.actors import CALLBACK, REAL_CLIENTS, error_of, query_of, text_of

CUSTOMER = {"user": "customer", "scopes": ["orders"]}
INVALID_GRANT = (400, "invalid_grant")
DAY = 24 * 3600


def test_a_401_leads_to_all_that_a_client_needs(site):
    challenge = site.http.post(site.url, json={}).headers["www-authenticate"]
    assert 'scope="orders"' in challenge
    resource = site.http.get(re.search(r'resource_metadata="(.*?)"', challenge)[1]).json()
    assert (resource["resource"], resource["authorization_servers"]) == (site.url, [site.url])
    found = site.http.get("http://localhost/.well-known/oauth-authorization-server/mcp")
    assert found.headers["access-control-allow-origin"] == "*"
    assert found.json()["issuer"] == site.url
    assert found.json()["code_challenge_methods_supported"] == ["S256"]
    openid = site.http.get(site.url + "/.well-known/openid-configuration").json()
    assert openid.items() >= found.json().items()
    assert site.http.get(openid["jwks_uri"]).json() == {"keys": []}


@pytest.mark.parametrize("way", ["document", "registration"])
@pytest.mark.parametrize("name", REAL_CLIENTS)
def test_real_clients_log_in_and_refresh(site, monkeypatch, name, way):
    document, redirect_uri = REAL_CLIENTS[name]
    document = document | {"client_name": name, "response_types": ["code"]}
    if way == "document":
        monkeypatch.setattr(documents, "fetch", lambda url: (json.dumps(document).encode(), 300))
        app = site.app(client_id=document["client_id"], redirect_uri=redirect_uri)
    else:
        sent = {key: value for key, value in document.items() if key != "client_id"}
        app = site.app(redirect_uri=redirect_uri, **sent)
        assert app.registered["grant_types"] == ["authorization_code", "refresh_token"]
        assert app.registered["token_endpoint_auth_method"] == "none"
    scope = "orders offline_access openid"
    tokens = app.log_in(site.customer, scope=scope)
    assert (tokens["scope"], site.whoami(tokens)) == ("orders", CUSTOMER)
    assert site.whoami(app.refresh(tokens, scope=scope).json()) == CUSTOMER


@pytest.mark.parametrize("method", [None, "client_secret_basic", "client_secret_post"])
def test_a_client_with_a_secret_must_show_it_and_still_use_pkce(site, method):
    app = site.app(token_endpoint_auth_method=method)
    secret, code = app.registered["client_secret"], app.code(site.customer)
    assert error_of(app.redeem(code)) == (401, "invalid_client")
    assert error_of(app.redeem(code, client_secret="wrong")) == (401, "invalid_client")
    assert app.redeem(code, client_secret=secret, code_verifier=None).status_code == 400
    tokens = app.redeem(code, client_secret=secret).json()
    assert app.refresh(tokens, auth=(app.client_id, secret), client_id=None).status_code == 200


def test_a_listed_client_needs_no_registration(make_site):
    listed = {"client_id": "desk", "client_name": "Desk", "redirect_uris": [CALLBACK]}
    site = make_site(login={"clients": [listed]})
    app = site.app(client_id="desk")
    assert "Known to this site" in text_of(app.consent_page(site.customer))
    assert site.whoami(app.log_in(site.customer)) == CUSTOMER


@pytest.mark.parametrize(
    "uri",
    [
        "javascript://x/%0aalert(1)",
        "JavaScript:alert(1)",
        " javascript:/x",
        "data:/text/html,x",
        "vbscript://x",
        "file:///etc/passwd",
        "ms-msdt:/id",
        "x-safari-https://app.example/callback",
        "googlechromes://app.example/callback",
        "http://app.example/callback",
        "http://localhost.app.example/",
        "http://localhost@app.example/",
        "https://claude.ai@app.example/",
        "https://app.example\\.claude.ai/",
        "https://app.example/#fragment",
        "https://app.example/\r\nSet-Cookie: a=b",
        "https://[/",
        "https:///callback",
        "/callback",
    ],
)
def test_dangerous_redirects_cannot_be_registered(site, uri):
    refused = site.app().register(redirect_uris=[CALLBACK, uri])
    assert error_of(refused) == (400, "invalid_redirect_uri")


@pytest.mark.parametrize(
    "changes",
    [
        {"redirect_uri": "https://other.example/callback"},
        {"redirect_uri": CALLBACK + "/more"},
        {"redirect_uri": CALLBACK + "?more"},
        {"redirect_uri": "http://127.0.0.1:4711@other.example/callback"},
        {"redirect_uri": [CALLBACK, "https://other.example/"]},
        {"client_id": "unknown"},
        {"client_id": None},
    ],
)
def test_the_browser_is_never_sent_to_an_unregistered_place(site, changes):
    page = site.app().consent_page(site.customer, **changes)
    assert (page.status_code, "location" in page.headers) == (400, False)
    assert "Return to" not in text_of(page)


@pytest.mark.parametrize(
    ("changes", "error"),
    [
        ({"code_challenge": None, "code_challenge_method": None}, "invalid_request"),
        ({"code_challenge_method": "plain"}, "invalid_request"),
        ({"code_challenge_method": None}, "invalid_request"),
        ({"response_type": "token"}, "unsupported_response_type"),
        ({"resource": "https://other.example/mcp"}, "invalid_target"),
    ],
)
def test_a_bad_request_goes_back_to_the_client(site, changes, error):
    answer = query_of(site.app().consent_page(site.customer, **changes))
    assert (answer["error"], answer["state"], answer["iss"]) == (error, "a b&c", site.url)
    # A stranger's site is visited only on a click, or the page would be an open redirect.
    page = site.app(redirect_uri="https://app.example/cb").consent_page(site.customer, **changes)
    assert (page.status_code, "location" in page.headers) == (400, False)
    assert f'href="https://app.example/cb?error={error}' in page.text


def test_denying_gives_no_code(site):
    answer = query_of(site.customer.submit(site.app().consent_page(site.customer), choice="deny"))
    assert (answer["error"], answer["iss"], "code" in answer) == ("access_denied", site.url, False)


def test_an_older_client_may_leave_the_resource_out(site):
    app = site.app()
    tokens = app.redeem(app.code(site.customer, resource=None), resource=None).json()
    assert site.whoami(tokens) == CUSTOMER


def test_a_code_is_bound_to_its_request(site):
    app = site.app()
    code = app.code(site.customer)
    assert error_of(app.redeem(code, code_verifier="w" * 43)) == INVALID_GRANT
    assert error_of(app.redeem(code, code_verifier=None)) == (400, "invalid_request")
    assert error_of(app.redeem(code, redirect_uri=CALLBACK + "2")) == INVALID_GRANT
    assert error_of(app.redeem(code, resource="https://other.example")) == (400, "invalid_target")
    assert error_of(site.app().redeem(code)) == INVALID_GRANT
    assert error_of(app.redeem([code, "other"])) == (400, "invalid_request")
    response = app.redeem(code, redirect_uri=None)  # OAuth 2.1 no longer sends it.
    assert (response.status_code, response.headers["cache-control"]) == (200, "no-store")


def test_a_code_that_is_used_again_ends_its_grant(site):
    app = site.app()
    tokens = app.redeem(code := app.code(site.customer)).json()
    # Whoever has only seen the code in a log must not be able to log the user out.
    assert error_of(app.redeem(code, code_verifier="w" * 43)) == INVALID_GRANT
    assert site.whoami(tokens) == CUSTOMER
    assert error_of(app.redeem(code)) == INVALID_GRANT
    assert (site.whoami(tokens), error_of(app.refresh(tokens))) == (401, INVALID_GRANT)


@pytest.mark.parametrize("grant", ["password", "client_credentials", "", 'a"é'])
def test_no_other_grant_is_offered(site, grant):
    response = site.app().post("/oauth/token", grant_type=grant, username="a", password="b")
    assert error_of(response) == (400, "unsupported_grant_type")


def test_codes_tokens_and_idle_grants_expire(site, skip_ahead):
    app = site.app()
    code, tokens = app.code(site.customer), app.log_in(site.customer)
    skip_ahead(301)
    assert (error_of(app.redeem(code)), site.whoami(tokens)) == (INVALID_GRANT, CUSTOMER)
    skip_ahead(3300)
    assert site.whoami(tokens) == 401
    for _ in range(2):
        skip_ahead(89 * DAY)
        tokens = app.refresh(tokens).json()
        assert site.whoami(tokens) == CUSTOMER
    skip_ahead(91 * DAY)
    assert error_of(app.refresh(tokens)) == INVALID_GRANT


def test_a_refresh_token_may_be_repeated_briefly_and_then_ends_the_grant(site, skip_ahead):
    app = site.app()
    first = app.log_in(site.customer)
    with ThreadPoolExecutor(4) as threads:
        renewed = [each.json() for each in threads.map(app.refresh, [first] * 4)]
    assert [site.whoami(each) for each in renewed] == [CUSTOMER] * 4
    skip_ahead(600)
    latest = app.refresh(renewed[1]).json()
    assert site.whoami(latest) == CUSTOMER
    assert error_of(app.refresh(first)) == INVALID_GRANT
    assert (site.whoami(latest), error_of(app.refresh(latest))) == (401, INVALID_GRANT)


def test_a_grant_cannot_fork_for_good(site, skip_ahead):
    app = site.app()
    first = app.log_in(site.customer)
    ours, thiefs = app.refresh(first).json(), app.refresh(first).json()
    ours = app.refresh(ours).json()
    skip_ahead(61)
    assert (error_of(app.refresh(thiefs)), site.whoami(ours)) == (INVALID_GRANT, 401)


def test_one_kind_of_token_cannot_stand_for_another(site):
    app = site.app()
    tokens = app.log_in(site.customer)
    assert site.whoami(tokens["refresh_token"]) == site.whoami(app.code(site.customer)) == 401
    for other in (tokens["access_token"], site.customer.new_token()):
        assert error_of(app.refresh({"refresh_token": other})) == INVALID_GRANT
        assert site.whoami(other)["user"] == "customer"
    assert error_of(site.app().refresh(tokens)) == INVALID_GRANT
    assert site.whoami(tokens) == CUSTOMER


@pytest.mark.parametrize("kind", ["access_token", "refresh_token"])
def test_a_client_can_revoke_its_own_grant(site, kind):
    app = site.app()
    tokens = app.log_in(site.customer)
    assert site.app().post("/oauth/revoke", token=tokens[kind]).status_code == 400
    assert site.whoami(tokens) == CUSTOMER
    for _ in range(2):
        assert app.post("/oauth/revoke", token=tokens[kind]).status_code == 200
    assert (site.whoami(tokens), error_of(app.refresh(tokens))) == (401, INVALID_GRANT)


def test_a_client_steps_up_to_a_scope(site):
    app = site.app()
    tokens = app.log_in(site.customer)
    refused = site.call(tokens, "refund")
    scope = re.search(r' scope="(.*?)"', refused.headers["www-authenticate"])[1]
    assert (refused.status_code, scope) == (403, "orders refunds")
    assert error_of(app.refresh(tokens, scope=scope)) == (400, "invalid_scope")
    assert "See your orders" in text_of(app.consent_page(site.customer, scope=scope))
    wider = app.log_in(site.customer, scope=scope)
    assert "Refunded." in site.call(wider, "refund").text
    narrowed = app.refresh(wider, scope="orders").json()
    assert site.call(narrowed, "refund").status_code == 403
    assert "Refunded." in site.call(app.refresh(narrowed).json(), "refund").text


def test_a_scope_can_be_described_without_being_asked_for_at_first(make_site, caplog):
    later = {"export": "Export your data", "owner": "Do all that an owner can"}
    site = make_site(login={"step_up_scopes": later, "implied_scopes": {"owner": ["refunds"]}})

    @site.mcp.tool
    def need(scope: str) -> str:
        raise InsufficientScope((scope,))

    app = site.app()
    tokens = app.log_in(site.customer)
    assert site.whoami(tokens) == CUSTOMER
    challenge = site.call(tokens, "need", scope="export").headers["www-authenticate"]
    assert ' scope="orders export"' in challenge
    assert "Export your data" in text_of(app.consent_page(site.customer, scope="orders export"))
    assert "Refunded." in site.call(app.log_in(site.customer, scope="owner"), "refund").text
    assert "step_up_scopes=" not in caplog.text
    site.call(tokens, "need", scope="undeclared")
    assert "'undeclared' to SiteLogin's step_up_scopes=" in caplog.text


def test_read_only_access_hides_and_refuses_the_other_tools(site):
    app = site.app()
    tokens = app.refresh(app.log_in(site.customer, access="read")).json()
    for token in (tokens, site.customer.new_token(read_only="on")):
        assert site.tools(token) == ["whoami"]
        result = site.call(token, "buy").json()["result"]
        assert result["isError"] and "read-only" in result["content"][0]["text"]
    assert site.tools(app.log_in(site.customer)) == ["whoami", "buy", "refund"]


@pytest.mark.parametrize("change", [{"is_active": False}, {"password": "new"}, {"id": 7}, None])
def test_access_ends_with_the_account_or_its_password(site, change):
    app = site.app()
    tokens, personal = app.log_in(site.customer), site.customer.new_token()
    code = app.code(site.customer)
    vars(site.users["customer"]).update(change) if change else site.users.pop("customer")
    assert site.whoami(tokens) == site.whoami(personal) == 401
    assert error_of(app.refresh(tokens)) == error_of(app.redeem(code)) == INVALID_GRANT


@pytest.mark.parametrize("password", [None, ""])
@pytest.mark.parametrize("field", ["username", "email"])
def test_another_user_with_the_same_id_and_no_password_gets_no_connection(site, password, field):
    site.users["customer"].password = password
    app = site.app()
    tokens, personal = app.log_in(site.customer), site.customer.new_token()
    assert site.whoami(tokens)["user"] == site.whoami(personal)["user"] == "customer"
    setattr(site.users["customer"], field, "someone else")
    assert site.whoami(tokens) == site.whoami(personal) == 401
    assert error_of(app.refresh(tokens)) == INVALID_GRANT


def test_a_user_who_has_a_password_can_change_their_email(site):
    tokens = site.app().log_in(site.customer)
    site.users["customer"].email = "new@shop.example"
    assert site.whoami(tokens)["user"] == "customer"


def test_the_mounts_other_guards_apply_to_every_call_and_to_consent(make_site):
    allowed = {"customer"}
    site = make_site(guards=[lambda request: request.user.username in allowed])
    tokens = site.app().log_in(site.customer)
    allowed.clear()
    assert site.whoami(tokens) == 403
    assert site.app().consent_page(site.customer).status_code == 403
    assert site.customer.get("/pages/home").status_code == 403
    assert site.customer.revoke("App").status_code == 303


def test_a_cookie_is_no_token(site):
    assert site.customer.http.post(site.url, json={}).status_code == 401


def test_only_digests_are_stored(site):
    app = site.app(token_endpoint_auth_method="client_secret_post")
    secret, code = app.registered["client_secret"], app.code(site.customer)
    tokens = app.redeem(code, client_secret=secret).json()
    secrets = [secret, code, tokens["access_token"], *tokens["refresh_token"].split(".")]
    secrets.append(site.customer.new_token())
    with closing(sqlite3.connect(site.path)) as database:
        dump = "\n".join(database.iterdump())
    assert "customer" in dump
    assert [each for each in secrets if each[-20:] in dump] == []


@pytest.mark.parametrize(
    ("options", "first", "second"),
    [
        ({"path": "/{tenant}/mcp"}, "http://localhost/north/mcp", "http://localhost/south/mcp"),
        (
            {"login": {"url": "https://{tenant}.shop.example/mcp"}},
            "https://north.shop.example/mcp",
            "https://south.shop.example/mcp",
        ),
    ],
)
def test_each_tenant_is_an_issuer_of_its_own(make_site, options, first, second):
    site = make_site(url=first, **options)
    for url in (first, second):
        assert site.http.get(url + "/.well-known/openid-configuration").json()["issuer"] == url
    app = site.app()
    tokens, code = app.log_in(site.customer), app.code(site.customer)
    assert (site.whoami(tokens), site.whoami(tokens, second)) == (CUSTOMER, 401)
    there = site.app(url=second, client_id=app.client_id)
    assert error_of(there.refresh(tokens)) == error_of(there.redeem(code)) == INVALID_GRANT
    assert "No app is connected" in text_of(
        site.browser("customer", second).get("/pages/connections")
    )


def test_a_token_stays_with_its_tenant_even_if_the_url_names_none(make_site):
    url = "https://shop.example/north/mcp"
    site = make_site(url=url, path="/{tenant}/mcp", login={"url": url})
    tokens = site.app().log_in(site.customer)
    assert site.whoami(tokens, "http://127.0.0.1:8000/north/mcp") == CUSTOMER
    assert site.whoami(tokens, "https://shop.example/south/mcp") == 401
    assert site.whoami(tokens, "https://other.example/north/mcp") == 401


def test_an_unchecked_host_is_never_advertised(site):
    for path in ("", "/.well-known/openid-configuration"):
        response = site.http.get("https://evil.example/mcp" + path)
        assert (response.status_code, "Pass it url=" in response.text) == (421, True)
        assert "evil" not in response.text + str(response.headers)


def test_while_the_store_is_down_clients_are_told_to_wait(site):
    app = site.app()
    tokens = app.log_in(site.customer)
    with closing(sqlite3.connect(site.path, isolation_level=None)) as database:
        database.execute("ALTER TABLE mcp_asgi_record RENAME TO away")
        call, refresh = site.call(tokens, "whoami"), app.refresh(tokens)
        assert (call.status_code, "www-authenticate" in call.headers) == (503, False)
        assert error_of(refresh) == (503, "temporarily_unavailable")
        assert site.customer.get("/pages/connections").status_code == 503
        database.execute("ALTER TABLE away RENAME TO mcp_asgi_record")
    assert site.whoami(tokens) == site.whoami(app.refresh(tokens).json()) == CUSTOMER


def test_strangers_are_rate_limited(make_site, monkeypatch):
    monkeypatch.setattr(issuer, "REGISTRATION_LIMIT", "2/minute")
    monkeypatch.setattr(issuer, "TOKEN_LIMIT", "3/minute")
    site = make_site()
    app = site.app()
    assert [app.register(redirect_uris=[CALLBACK]).status_code for _ in range(2)] == [201, 429]
    answers = [app.redeem("guess") for _ in range(4)]
    assert [each.status_code for each in answers] == [400, 400, 400, 429]
    assert int(answers[-1].headers["retry-after"]) > 0
    app.http = site.client(address="127.0.0.2")
    assert app.register(redirect_uris=[CALLBACK]).status_code == 201
    assert app.register(client_name="x" * 70_000).status_code == 413


def test_strangers_cannot_fill_the_store(site, monkeypatch):
    monkeypatch.setattr(clients, "MAX_UNUSED", 3)
    used = site.app()
    tokens = used.log_in(site.customer)
    newest = [site.app() for _ in range(6)][-1]
    assert site.choice.open().count("client") == 4
    assert site.whoami(used.refresh(tokens).json()) == CUSTOMER
    assert site.whoami(newest.log_in(site.customer)) == CUSTOMER


def test_what_has_expired_is_deleted(make_site, skip_ahead):
    first = make_site()
    first.app(), first.app().log_in(first.customer)
    skip_ahead(8 * DAY)
    make_site().app(client_id="unknown").redeem("wakes a new worker")

    def kinds():
        with closing(sqlite3.connect(first.path)) as database:
            return sorted(row[0] for row in database.execute("SELECT kind FROM mcp_asgi_record"))

    eventually(lambda: kinds() == ["client", "grant"])


def test_a_user_has_a_limited_number_of_grants(site, monkeypatch):
    monkeypatch.setattr(grants, "MAX_GRANTS", 2)
    personal, app = site.customer.new_token(), site.app()
    logins = [app.log_in(site.customer) for _ in range(3)]
    assert [site.whoami(each) for each in logins] == [401, CUSTOMER, CUSTOMER]
    assert site.whoami(personal)["user"] == "customer"


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text() | st.sampled_from([CALLBACK, "none"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=2),
)
FIELDS = "client_id redirect_uri response_type scope state code_challenge code_challenge_method"
FIELDS += (
    " resource grant_type code code_verifier refresh_token client_secret token token_type_hint"
)
METADATA = "client_name redirect_uris grant_types token_endpoint_auth_method scope jwks"


@seed(14)
@settings(max_examples=40, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(
    form=st.dictionaries(st.sampled_from(FIELDS.split()), st.text(), min_size=1, max_size=2),
    metadata=st.dictionaries(st.sampled_from(METADATA.split()), JSON, max_size=2),
    raw=st.binary(max_size=40),
)
def test_no_input_crashes_an_endpoint(site, form, metadata, raw):
    app = site.app()
    answers = [
        app.register(**{"redirect_uris": [CALLBACK]} | metadata),
        app.consent_page(site.customer, **form),
        app.redeem(**{"code": app.code(site.customer)} | form),
        app.refresh({"refresh_token": "a.b"}, **form),
        app.post("/oauth/revoke", **{"token": "a"} | form),
        *(site.http.post(f"{site.url}/oauth/{n}", content=raw) for n in ("register", "token")),
    ]
    assert [each.text for each in answers if each.status_code >= 500] == []


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({}, "either a guard"),
        ({"guard": bool, "password": bool}, "either a guard"),
        ({"guard": bool}, "needs load_user="),
        ({"guard": bool, "load_user": lambda: None}, "must take a user's id"),
        ({"password": lambda name: None, "load_user": lambda id: id}, "and a password"),
        ({"password": lambda db, name, password: None}, "wrap it in a function"),
        ({"guard": bool, "scopes": ["orders"]}, "takes a dict"),
        ({"guard": bool, "url": "http://shop.example/mcp"}, "https://"),
        ({"guard": bool, "clients": [{"client_id": "a"}]}, "redirect_uris"),
    ],
)
def test_a_mistake_names_its_fix(options, advice):
    with pytest.raises(ConfigurationError, match=advice):
        wsgi_app(Server("mistakes"), auth=SiteLogin(**options))


def test_a_loader_that_finds_another_user_lets_nobody_in(site, caplog):
    site.users["customer"].id = "staff"
    site.users["staff"].id = "someone else"
    assert site.app().consent_page(site.customer).status_code == 500
    assert "gives another user" in caplog.text


def test_a_test_can_make_up_a_token(site):
    def client(**options):
        return Client(site.http, site.url, headers=token_for(site.users["staff"], **options))

    assert client().call("whoami").value == {"user": "staff", "scopes": []}
    assert client(scopes=["refunds"]).call("refund").value == "Refunded."
    assert list(client(read_only=True).tools()) == ["whoami", "payroll"]
    assert site.whoami("test_" + "a" * 43) == 401
    assert recent_activity(site.mcp) == []
