"""`SiteLogin` on every host, with two workers, the official clients and a real browser."""

import asyncio
import json
import stat
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
from mcp import Client
from mcp.client.oauth import BrowserAuth
from mcp.types import ElicitResult
from playwright.async_api import expect

from tests.conformance.runner import RUNNER
from tests.harness.matrix import mainly
from tests.harness.processes import ROOT, eventually, free_port, node
from tests.harness.wire import ERAS, Wire
from tests.login.actors import HTML, App, error_of, text_of, whoami
from tests.login.running import RunningSite, chromium, log_in

HOSTS = ["django-wsgi", "flask", "fastapi", "starlette", "django-fast", "django-asgi"]
CUSTOMER = {"user": "customer", "client": "App"}


@pytest.fixture(scope="module", params=mainly(HOSTS, *HOSTS[:3]))
def site(request):
    with RunningSite(request.param) as site:
        yield site.start()
        assert "Traceback" not in site.log, site.log


def only_on(site, *hosts):
    return site.host.partition("-")[0] in hosts


@pytest.mark.parametrize("path", ["/mcp", "/t/north/mcp"])
def test_the_hosts_own_auth_sees_the_tokens_user_in_every_era(site, path):
    url = site.origin + path
    tokens = App(site.http, url).log_in(site.browser(url=url))
    headers = {"Authorization": f"Bearer {tokens['access_token']}"}
    someone_else = site.browser("staff").http.cookies
    for era in ERAS:
        with Wire(url, era, headers, someone_else) as wire:
            assert wire.value("whoami") == CUSTOMER
            if path != "/mcp" and not only_on(site, "starlette"):  # This one has `act_as=`.
                assert "customer" in str(wire.value("app_user"))
            if only_on(site, "django") and path == "/mcp":
                assert "customer" in str(wire.value("rest_user"))
    assert whoami(site.http, site.origin + "/t/south/mcp", tokens) == 401


def test_a_code_works_once_when_workers_race(site):
    app, browser = App(site.http, site.url), site.browser()
    with ThreadPoolExecutor(6) as threads:
        for _ in range(3):
            answers = threads.map(app.redeem, [app.code(browser)] * 6)
            assert sorted(each.status_code for each in answers) == [200, 400, 400, 400, 400, 400]
        renewed = threads.map(app.refresh, [app.log_in(browser)] * 6)
        assert [whoami(site.http, site.url, each.json()) for each in renewed] == [CUSTOMER] * 6


def test_tokens_connections_and_activity_cross_workers(site):
    browser = site.browser()
    token = browser.new_token("Across")
    assert [whoami(site.http, site.url, token)["client"] for _ in range(2)] == ["Across"] * 2
    eventually(lambda: text_of(browser.get("/pages/activity")).count("Across Done") == 2)
    browser.revoke("Across")
    assert [whoami(site.http, site.url, token) for _ in range(2)] == [401, 401]


def test_the_store_is_where_the_host_keeps_its_data(site):
    App(site.http, site.url)
    folders = {"flask": "instance/mcp-asgi", "fastapi": ".mcp-asgi", "starlette": ".mcp-asgi"}
    files = list(Path(site.folder).glob("**/store.sqlite3"))
    expected = [folders[site.host]] if site.host in folders else []
    assert [str(each.parent.relative_to(site.folder)) for each in files] == expected
    assert all(stat.S_IMODE(each.stat().st_mode) == 0o600 for each in files)


async def allow(page):
    await page.get_by_role("button", name="Allow").click()


@asynccontextmanager
async def node_process(*arguments):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    process = await asyncio.create_subprocess_exec(node(), *map(str, arguments), **pipes)
    try:
        yield process
    finally:
        if process.returncode is None:
            process.kill()
        await process.wait()


async def read_line(process):
    return (await asyncio.wait_for(process.stdout.readline(), 60)).decode()


async def log_typescript_in(process, page):
    await page.goto(await read_line(process))
    async with page.expect_request("**/callback?*") as coming_back:
        await allow(page)
    process.stdin.write(f"{(await coming_back.value).url}\n".encode())
    return json.loads(await read_line(process))


def test_the_official_clients_log_in_through_chromium_and_outlast_a_restart(site):
    consents, script = [], ROOT / "tests/node/login_client.mjs"
    # Under a prefix, clients must find the metadata by OpenID's path.
    tenant, callback = site.origin + "/t/north/mcp", f"{site.origin}/callback"

    async def person(page, url):
        await page.goto(url)
        if not consents:
            await log_in(page)
        await expect(page.get_by_role("heading")).to_contain_text("<i>Python</i>", timeout=30_000)
        consents.append(await page.get_by_role("listitem").all_inner_texts())
        await allow(page)

    async def say_yes(context, params):
        return ElicitResult(action="accept", content={"yes": True})

    async def use():
        async with (
            chromium() as page,
            asyncio.TaskGroup() as people,
            node_process(script, site.url, "modern", callback) as modern,
            node_process(script, tenant, "legacy", callback) as legacy,
        ):

            async def open_url(url):
                people.create_task(person(page, url))

            auth = BrowserAuth("<i>Python</i>", open_url=open_url)
            async with Client(site.url, auth=auth, elicitation_callback=say_yes) as python:
                before = (await python.call_tool("whoami")).structured_content
                refund = await python.call_tool("refund", {"order": 7})
                assert (before["user"], refund.content[0].text) == ("customer", "Refunded 7.")
                await page.route("**/callback?*", lambda route: route.fulfill(body="Done"))
                me = await log_typescript_in(modern, page)
                if site.host == "fastapi":  # Our own login form is for one mount.
                    await page.goto(tenant)
                    await log_in(page)
                    await expect(page.get_by_text("Set up your client")).to_be_visible()
                assert me == await log_typescript_in(legacy, page)
                assert me == {"user": "customer", "client": "TypeScript"}
                await asyncio.to_thread(site.restart)
                assert (await python.call_tool("whoami")).structured_content == before
                for process in (modern, legacy):
                    process.stdin.write(b"\n")
                    assert json.loads(await read_line(process)) == [me, me]

    asyncio.run(use())
    assert consents == [["See your orders"], ["See your orders", "refunds"]]


def test_try_it_runs_tools_on_a_phone_and_by_keyboard(site, tmp_path):
    (tmp_path / "note.txt").write_text("milk")

    async def refund(page):
        await page.get_by_role("link", name="Try it").click()
        await page.get_by_label("Tool").select_option("refund")
        await page.get_by_label("order").fill("7")
        await page.keyboard.press("Enter")
        await expect(page.get_by_text("Refund order 7?")).to_be_visible(timeout=30_000)
        await page.keyboard.press("Space")
        await page.keyboard.press("Enter")
        for text in ("Calling the bank", "info: <b>Sent</b>", "Refunded 7."):
            await expect(page.get_by_text(text)).to_be_visible(timeout=30_000)

    async def shout(page):
        await page.get_by_label("Tool").select_option("shout")
        await page.get_by_label("file").set_input_files(tmp_path / "note.txt")
        await page.get_by_label("region").fill("Västra")
        await page.get_by_role("button", name="Run").click()
        async with page.expect_download() as download:
            await page.get_by_role("link", name="Download Västra-note.txt").click()
        assert (await (await download.value).path()).read_text() == "MILK"

    async def use():
        async with chromium(viewport={"width": 340, "height": 700}) as page:
            await page.goto(site.url)
            await log_in(page)
            await refund(page)
            await shout(page)
            for name in ("Home", "Connections", "Activity"):
                await page.get_by_role("navigation").get_by_role("link", name=name).click()
                await expect(page.locator("[aria-current]")).to_have_text(name)
                assert await page.evaluate("document.documentElement.scrollWidth") == 340
            if not only_on(site, "fastapi"):  # This mount takes the browser's cookie.
                await page.goto(site.origin + "/cookie/mcp/pages/try")
                await shout(page)

    asyncio.run(use())


def test_the_conformance_runners_authorization_scenarios_pass(site, tmp_path):
    port, browser = free_port(), site.browser()
    app = App(site.http, site.url)
    options = ["--url", site.url, "--client-id", app.client_id, "--resource", site.url]
    command = [node(), RUNNER, "authorization", *options, "-p", str(port), "-o", tmp_path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as runner:
        try:
            url = next(line for line in runner.stdout if "/oauth/authorize?" in line).strip()
            back = browser.submit(browser.http.get(url), choice="allow")
            site.http.get(back.headers["location"])
            output = runner.communicate(timeout=60)[0]
        finally:
            runner.kill()
    checks = [c for path in tmp_path.glob("**/checks.json") for c in json.loads(path.read_text())]
    assert "authorization-code-grant" in [check["id"] for check in checks]
    assert ({check["status"] for check in checks}, runner.returncode) == ({"SUCCESS"}, 0), output


def test_a_new_password_ends_access(site):
    app = App(site.http, site.url)
    tokens = app.log_in(site.browser("staff"))
    assert whoami(site.http, site.url, tokens)["user"] == "staff"
    site.http.get(site.origin + "/change/staff", headers=HTML).raise_for_status()
    assert whoami(site.http, site.url, tokens) == 401
    assert error_of(app.refresh(tokens)) == (400, "invalid_grant")
