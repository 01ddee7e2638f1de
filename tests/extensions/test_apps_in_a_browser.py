"""Apps in Chromium, under the official client and its app-bridge."""

import asyncio

import pytest
from playwright.async_api import expect

from tests.extensions.browser import chromium, show_app
from tests.extensions.conftest import start
from tests.harness.processes import serve
from tests.harness.wire import Wire

expect.set_options(timeout=30_000)


def token(user):
    return {"Authorization": f"Bearer {user}"}


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    database = tmp_path_factory.mktemp("shop") / "shop.sqlite3"
    env = {"SHOP_SECRET_KEY": "test", "SHOP_DATABASE": str(database)}
    with serve("gthread", "tests.extensions.shop_site:app", env=env) as process:
        yield process
        assert "Traceback" not in process.log


async def refund(row):
    await row.get_by_role("button", name="Refund").click()
    await row.get_by_role("button", name="Confirm").click()


def test_staff_page_through_the_orders_and_refund_one(shop):
    async def use(wire):
        async with chromium(shop.url) as page:
            app = await show_app(page, "show_orders", token("staff"), locale="en-GB")
            rows = app.locator("tbody tr")
            await expect(rows).to_have_count(10)
            await expect(app.get_by_role("status")).to_have_text("10 shown · €72.10 paid")
            await expect(rows.first).to_contain_text("<img src=x onerror=alert(1)></td><b>bold</b>")
            await expect(app.locator("img, b")).to_have_count(0)
            await page.wait_for_function("document.querySelector('iframe').clientHeight > 400")

            await app.get_by_role("button", name="Show older").click()
            await expect(rows).to_have_count(12)
            await expect(app.get_by_role("button", name="Show older")).to_be_hidden()

            await rows.nth(1).get_by_role("button").dblclick()  # This only arms it.
            await refund(rows.nth(2))
            await expect(rows.nth(2)).to_contain_text("Refunded")
            await expect(rows.nth(2).get_by_role("button")).to_have_count(0)
            await page.wait_for_function("window.modelContext?.content[0].text.endsWith(': 10.')")
            orders = wire.value("show_orders")["orders"]
            assert [order["id"] for order in orders if order["refunded"]] == [10]

            wire.value("refund_order", order_id=9)
            await refund(rows.nth(3))
            await expect(app.get_by_role("alert")).to_have_text(
                "Order 9 has been refunded already."
            )

    with Wire(shop.url + "/mcp", headers=token("staff")) as wire:
        asyncio.run(use(wire))


def test_a_customer_sees_only_their_orders_in_the_clients_theme(shop):
    async def use():
        async with chromium(shop.url, width=340) as page:
            app = await show_app(page, "show_orders", token("customer"), theme="dark")
            await expect(app.locator("tbody tr")).to_contain_text(["2 \u00d7 Dotted notebook"])
            await expect(app.get_by_role("heading")).to_have_text("Your orders")
            await expect(app.get_by_role("button")).to_have_count(0)
            root = app.locator("html")
            assert await root.evaluate("root => root.scrollWidth") == 340
            await expect(root).to_have_css("background-color", "rgb(27, 27, 30)")
            await page.evaluate("bridge.setHostContext({theme: 'light'})")
            await expect(root).to_have_css("background-color", "rgb(255, 255, 255)")
            styles = {"variables": {"--color-background-primary": "rgb(1, 2, 3)"}}
            await page.evaluate("styles => bridge.setHostContext({styles})", styles)
            await expect(root).to_have_css("background-color", "rgb(1, 2, 3)")

    asyncio.run(use())
    with Wire(shop.url + "/mcp", headers=token("customer")) as wire:
        assert [order["id"] for order in wire.value("older_orders", before=99)["orders"]] == [1]


def test_the_script_follows_the_protocol_and_finds_its_tools_under_a_prefix():
    async def use(url):
        async with chromium(url) as page:
            app = await show_app(page, "open_echo", args={"word": "hi"})
            await expect(app.locator("#input")).to_have_text('{"word":"hi"}')
            await expect(app.locator("#result")).to_have_text('{"word":"hi"}')
            await app.get_by_role("button").click()
            await expect(app.locator("#result")).to_have_text('{"result":[1,2,3]}')

            # Only the client's window is listened to.
            forged = {"jsonrpc": "2.0", "method": "ui/notifications/tool-result", "params": {}}
            await app.locator("html").evaluate("(_, data) => postMessage(data, '*')", forged)
            await page.evaluate("bridge.sendToolCancelled({reason: 'Stopped.'})")
            await expect(app.locator("#error")).to_have_text('"Stopped."')
            await expect(app.locator("#result")).to_have_text('{"result":[1,2,3]}')
            assert await page.evaluate("bridge.teardownResource({})") == {}

            await page.reload()
            app = await show_app(page, "open_echo", args={"word": "bad"})
            await expect(app.locator("#error")).to_have_text('"No <b>such</b> word."')

    with start("flask") as site:
        asyncio.run(use(site.url))
