"""What the pages show and refuse. `test_browser.py` has what needs a real browser."""

import re

import httpx
import pytest

from mcp_asgi import ConfigurationError, recent_activity, wsgi_app
from mcp_asgi.oauth.site import connections
from tests.harness.wire import HEADERS, Wire
from tests.login.actors import HTML, Browser, text_of
from tests.login.conftest import make_server

PAGES = ["/pages/home", "/pages/connections", "/pages/activity", "/pages/try"]
MARKUP = '<img src=x onerror="alert(1)">'


def test_the_endpoints_url_leads_home_and_shows_this_users_tools(site):
    home = site.customer.get("", follow_redirects=True)
    assert str(home.url) == site.url + "/pages/home"
    for part in ("whoami Read-only Say who is calling.", f"--transport http shop {site.url}"):
        assert part in text_of(home)
    assert re.findall(r"<summary>(.*?)<", home.text) == [
        *("Claude", "ChatGPT", "Claude Code", "VS Code", "Cursor")
    ]
    assert "payroll" not in home.text
    assert "payroll" in site.browser("staff").get("/pages/home").text


@pytest.mark.parametrize("path", [*PAGES, "/oauth/authorize"])
def test_pages_need_the_login_and_cannot_be_framed_or_read_by_other_sites(make_site, path):
    site = make_site(try_it=True, allowed_origins=["https://app.example"])
    token = {"Authorization": f"Bearer {site.customer.new_token()}"}
    assert site.browser(headers=token).get(path).status_code == 401
    page = site.browser("customer", headers={"Origin": "https://app.example"}).get(path)
    assert "<main" in page.text
    assert (page.headers["x-frame-options"], page.headers["cache-control"]) == ("DENY", "no-store")
    assert "frame-ancestors 'none'" in page.headers["content-security-policy"]
    assert "access-control-allow-origin" not in page.headers


def test_a_form_works_only_from_its_own_page_for_its_own_user(site):
    app, browser = site.app(), site.customer
    for page in (app.consent_page(browser), browser.get("/pages/connections")):
        form = {"choice": "allow", "name": "x", "days": "7"}
        assert browser.submit(page, csrf_token="", **form).status_code == 403
        assert browser.submit(page, {"Origin": "https://evil.example"}, **form).status_code == 403
        assert browser.submit(page, {"Sec-Fetch-Site": "same-site"}, **form).status_code == 403
        other = site.browser("staff")
        other.http.cookies.set("mcp_csrf", browser.http.cookies["mcp_csrf"])
        assert other.submit(page, **form).status_code == 403
        assert browser.submit(page, {"Origin": "http://localhost"}, **form).status_code < 400


def test_the_consent_page_says_who_asks_for_what_and_as_whom(site):
    app = site.app(client_name="Claude\u202e\n", redirect_uri="https://evil.example/claude.ai")
    text = text_of(app.consent_page(site.customer, scope="orders refunds"))
    assert "Claude wants to use The <Shop> as you Account customer App Not verified" in text
    assert "Returns to evil.example Asks to See your ordersrefunds" in text
    assert "on this device" not in text
    assert "on this device" in text_of(site.app().consent_page(site.customer))


def test_names_stay_text(site):
    app = site.app(client_name=MARKUP)
    site.call(app.log_in(site.customer), "whoami")
    site.call(site.customer.new_token(MARKUP), "<img>")
    pages = [site.customer.get(path) for path in PAGES[1:3]]
    for page in (app.consent_page(site.customer), *pages):
        assert MARKUP in text_of(page)
        assert "<img" not in page.text


def test_a_personal_token_is_shown_once_and_lasts_until_revoked_or_expired(site, skip_ahead):
    browser = site.customer
    first, second = browser.new_token("First", scope=["refunds", "made-up"]), browser.new_token()
    assert "Never used" in text_of(browser.get("/pages/connections"))
    assert site.whoami(first) == {"user": "customer", "scopes": ["refunds"]}
    page = browser.get("/pages/connections")
    assert "First refunds Last used" in text_of(page)
    assert "mcp_pat_" not in page.text
    browser.revoke("First")
    skip_ahead(29 * 24 * 3600)
    assert (site.whoami(first), site.whoami(second)["user"]) == (401, "customer")
    skip_ahead(2 * 24 * 3600)
    assert site.whoami(second) == 401


def test_a_token_needs_a_name_a_lifetime_and_room(site, monkeypatch):
    monkeypatch.setattr(connections, "MAX_GRANTS", 1)
    page = site.customer.get("/pages/connections")
    forms = [(" ", "7"), ("a", "9999"), ("a", "7"), ("b", "7")]
    answers = [site.customer.submit(page, name=name, days=days) for name, days in forms]
    assert [each.status_code for each in answers] == [400, 400, 200, 400]


def test_users_see_and_revoke_only_their_own(site):
    app, staff = site.app(), site.browser("staff")
    tokens = app.log_in(site.customer)
    site.call(tokens, "buy")
    key = re.search(r'name="revoke" value="(\w+)"', site.customer.get("/pages/connections").text)[1]
    page = staff.get("/pages/connections")
    assert "No app is connected" in text_of(page)
    assert "Nothing has been called" in text_of(staff.get("/pages/activity"))
    staff.submit(page, revoke=key)
    assert site.whoami(tokens)["user"] == "customer"
    site.customer.revoke("App")
    assert (site.whoami(tokens), app.refresh(tokens).status_code) == (401, 400)


def test_an_app_that_logs_in_again_is_still_one_connection(site):
    app, browser = site.app(), site.customer
    assert re.findall(r'value="(\w+)" checked', app.consent_page(browser).text) == ["full"]
    first = app.log_in(browser, access="read")
    assert re.findall(r'value="(\w+)" checked', app.consent_page(browser).text) == ["read"]
    second = app.log_in(browser, scope="refunds")
    third = app.log_in(browser, access="read")
    listed = text_of(browser.get("/pages/connections"))
    assert (listed.count("Connected"), "App orders refunds Never" in listed) == (1, True)
    browser.revoke("App")
    assert [site.whoami(each) for each in (first, second, third)] == [401] * 3


def test_what_a_new_password_has_ended_is_not_listed(site):
    site.app().log_in(site.customer), site.customer.new_token()
    site.users["customer"].password = "new"
    assert "Revoke<" not in site.customer.get("/pages/connections").text


def test_activity_has_outcomes_and_no_arguments_for_30_days(site, skip_ahead):
    tokens = site.app().log_in(site.customer)
    site.call(tokens, "buy", secret="hunter2")
    site.call(tokens, "buy", secret="wrong")
    site.call(tokens, "payroll")
    site.tools(tokens)
    rows = re.findall(r"(\w+) \S+ \S+ UTC · App (\w+)", text_of(site.customer.get(PAGES[2])))
    assert rows == [("payroll", "Refused"), ("buy", "Failed"), ("buy", "Done")]
    assert "hunter2" not in str(site.choice.open().find("activity", limit=9))
    skip_ahead(31 * 24 * 3600)
    assert "Nothing has been called" in text_of(site.customer.get(PAGES[2]))


def test_auditing_and_try_it_can_be_chosen(make_site):
    site = make_site(audit=False)
    site.whoami(site.customer.new_token())
    assert recent_activity(site.mcp) == []
    assert "Activity" not in text_of(site.customer.get("/pages/home"))
    page = site.customer.get("/pages/try")
    assert (page.status_code, "try_it=True" in page.text) == (404, True)
    form = site.customer.get("/pages/connections")
    form.request.url = page.url
    assert site.customer.submit(form).status_code == 404


def test_an_app_can_override_templates(make_site, tmp_path):
    (tmp_path / "base.html").write_text(
        '{% extends "default/base.html" %}{% block brand %}Our {{ site_name }}{% endblock %}'
    )
    assert "Our The &lt;Shop&gt;" in make_site(templates=tmp_path).customer.get(PAGES[0]).text
    with pytest.raises(ConfigurationError, match="must be a folder"):
        make_site(templates=tmp_path / "missing")


# With `password=`


@pytest.fixture
def with_password(make_site):
    def check(name, password):
        user = site.users.get(name)
        return user if user and user.password == password else None

    site = make_site(login={"guard": None, "password": check})
    return site


def log_in(browser, page, password="old", username="customer"):
    return browser.submit(page, username=username, password=password)


def test_the_login_form_leads_on_to_the_page_that_was_asked_for(with_password):
    site, browser, app = with_password, with_password.browser(), with_password.app()
    form = app.consent_page(browser)
    assert "do not match" in text_of(log_in(browser, form, "wrong"))
    assert (
        browser.submit(form, csrf_token="", username="customer", password="old").status_code == 403
    )
    done = log_in(browser, form)
    assert done.next_request.url == form.url
    assert "HttpOnly; SameSite=Lax" in done.headers["set-cookie"]
    assert site.whoami(app.log_in(browser))["user"] == "customer"


@pytest.mark.parametrize("ending", ["log out", "new password", "time"])
def test_the_browsers_session_ends(with_password, skip_ahead, ending):
    browser = with_password.browser()
    log_in(browser, browser.get("/pages/home"))
    copy = with_password.browser()
    copy.http.cookies = httpx.Cookies(browser.http.cookies)
    home = copy.get("/pages/home")
    assert "whoami" in home.text
    if ending == "log out":
        browser.submit(home, log_out="")
    elif ending == "new password":
        with_password.users["customer"].password = "new"
    else:
        skip_ahead(13 * 3600)
        copy.http.cookies = dict(browser.http.cookies)
    assert "Log in to" in text_of(copy.get("/pages/home"))


def test_a_check_that_crashes_shows_a_page(make_site, caplog):
    browser = make_site(login={"guard": None, "password": lambda name, word: 1 / 0}).browser()
    page = log_in(browser, browser.get("/pages/home"))
    assert (page.status_code, "That did not work" in text_of(page)) == (500, True)
    assert "ZeroDivisionError" in caplog.text


def test_guessing_is_limited_and_does_not_lock_the_user_out(with_password):
    guesser, user = with_password.browser(address="127.0.0.2"), with_password.browser()
    form = guesser.get("/pages/home")
    answers = [
        log_in(guesser, form, str(n), "Customer " if n % 2 else "customer") for n in range(10)
    ]
    assert {each.status_code for each in answers} == {400}
    assert log_in(guesser, form).status_code == 429
    for _ in range(11):  # A correct password is no guess.
        assert log_in(user, user.get("/pages/home")).status_code == 303
        del user.http.cookies["mcp_login"]


# Without `SiteLogin`


@pytest.fixture
def plain(tmp_path):
    def open_site(url="http://localhost/mcp", auth=None, **options):
        mcp = make_server(f"sqlite:///{tmp_path / 'store'}")
        mcp.remove_tool("payroll")
        app = wsgi_app(mcp, auth=auth, **options)
        browser = Browser(httpx.Client(transport=httpx.WSGITransport(app)), url)
        browser.mcp = mcp
        return browser

    return open_site


def test_any_mount_has_a_home_page_and_nothing_is_stored_for_it(plain, tmp_path):
    browser = plain("https://shop.example/mcp", lambda request: "someone")
    assert "only with OAuth" in text_of(home := browser.get(""))
    assert "whoami" in home.text
    assert browser.get("/pages/connections").status_code == 404
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("options", [{"pages": False}, {"url": "http://rebound.example/mcp"}])
def test_otherwise_a_browser_gets_a_line_of_text(plain, options):
    browser = plain(**options)
    answer = browser.get("")
    assert (answer.status_code, answer.text[:14]) == (200, "This is an MCP")
    assert "whoami" not in browser.get("/pages/home").text


def test_any_mount_can_audit(plain):
    browser = plain(auth=lambda request: {"id": 7}, audit=True)
    with Wire(browser.url) as wire:
        message = wire.message("tools/call", name="buy")
        browser.http.post(browser.url, json=message, headers=HEADERS | wire.headers(message))
    browser.http.get(browser.url, headers=HTML)
    [call] = recent_activity(browser.mcp)
    assert (call.user, call.name, call.outcome, call.mount) == ("7", "buy", "ok", "/mcp")
