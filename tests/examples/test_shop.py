"""The shop's tools and pages, for clients that log in through `SiteLogin`."""

import asyncio
import re
from contextlib import closing

import pytest
from mcp import Client
from mcp.client.oauth import BrowserAuth
from mcp.types import ElicitResult

from tests.examples.demo import Demo
from tests.harness.wire import ERAS, MODERN, RpcError, Wire, accept, text
from tests.login.actors import App, Browser, http_client, text_of
from tests.login.running import chromium

TASK_TOOLS = {"export_orders", "task_status"}


@pytest.fixture(scope="module")
def shop():
    with Demo() as demo:
        yield demo
        assert "Traceback" not in demo.log


class Visitor:
    """Someone who is logged in to the site, and fills in its forms without a browser."""

    def __init__(self, shop, username):
        self.endpoint = shop.url + "/mcp"
        self.http = http_client(base_url=shop.url)
        self.close = self.http.close
        self.http.get("/login/")
        assert self.submit("/login/", username=username, password=shop.password).is_redirect
        self.browser = Browser(self.http, self.endpoint)
        self.token = self.connect("App")

    def submit(self, path, **form):
        csrf = {"csrfmiddlewaretoken": self.http.cookies["csrftoken"]}
        return self.http.post(path, data=form | csrf)

    def connect(self, name, access="full"):
        with http_client() as http:
            app = App(http, self.endpoint, client_name=name)
            return app.log_in(self.browser, access=access)["access_token"]

    def wire(self, era=MODERN, token=None):
        return Wire(self.endpoint, era, {"Authorization": f"Bearer {token or self.token}"})


@pytest.fixture(scope="module")
def customer(shop):
    with closing(Visitor(shop, "customer")) as visitor:
        yield visitor


@pytest.fixture(scope="module")
def staff(shop):
    with closing(Visitor(shop, "staff")) as visitor:
        yield visitor


def stock(wire, name):
    return wire.value("find_products", name=name)[0]["stock"]


def tools(wire):
    return {tool["name"] for tool in wire.request("tools/list")["tools"]}


def refusal(wire):
    with wire, pytest.raises(RpcError) as error:
        wire.call("my_account")
    return error.value.status


def test_from_a_401_through_the_browser_to_a_call(shop):
    async def say_yes(context, params):
        return ElicitResult(action="accept", content={"yes": True})

    async def use():
        async with chromium() as page, asyncio.TaskGroup() as people:

            async def person(url):
                await page.goto(url)
                await page.get_by_label("Username").fill("customer")
                await page.get_by_label("Password").fill(shop.password)
                await page.get_by_role("button", name="Log in").click()
                await page.get_by_role("button", name="Allow").click()

            async def open_url(url):
                people.create_task(person(url))

            auth = BrowserAuth("Official client", open_url=open_url)
            async with Client(shop.url + "/mcp", auth=auth, elicitation_callback=say_yes) as client:
                account = await client.call_tool("my_account")
                order = await client.call_tool("place_order", {"sku": "ink", "quantity": 3})
            return account.structured_content, order.structured_content

    account, order = asyncio.run(use())
    assert (account["username"], order["total"]) == ("customer", "23.70")


def test_a_cookie_or_a_made_up_token_is_not_enough(staff):
    for headers in ({}, {"Authorization": "Bearer made-up"}):
        assert refusal(Wire(staff.endpoint, MODERN, headers, staff.http.cookies)) == 401


def test_read_only_access_and_revoking_it(customer):
    token = customer.connect("Reader", access="read")
    with customer.wire(token=token) as wire:
        assert tools(wire) == {"find_products", "my_account", "show_orders"} | TASK_TOOLS
    customer.browser.revoke("Reader")
    assert refusal(customer.wire(token=token)) == 401


def test_the_shop_links_to_the_home_page_which_lists_each_users_tools(customer, staff):
    link = re.search(r'href="(.+)">AI assistants', customer.http.get("/").text)[1]
    assert "place_order" in text_of(customer.http.get(link))
    assert "admin_search" not in text_of(customer.http.get(link))
    assert "admin_search" in text_of(staff.http.get(link))


def test_staff_refund_through_the_admins_action(customer, staff):
    with customer.wire() as buyer, staff.wire() as clerk:
        before = stock(buyer, "pen")
        order = buyer.value("place_order", answers=[accept(yes=True)], sku="pen", quantity=1)
        refund = {"model": "shop.order", "action": "refund", "ids": [order["id"]]}

        assert "admin_action" not in tools(buyer)
        assert buyer.call("admin_action", [accept(yes=True)], **refund)["isError"]
        assert stock(buyer, "pen") == before - 1

        done = clerk.value("admin_action", answers=[accept(yes=True)], **refund)
        assert f"Order {order['id']}" in clerk.questions[0]["params"]["message"]
        assert (done["messages"], stock(buyer, "pen")) == (["Refunded 1 of 1."], before)
    assert "Refunded." in staff.http.get(f"/admin/shop/order/{order['id']}/history/").text


@pytest.mark.parametrize("era", ERAS)
def test_ordering_and_refunding(customer, staff, era):
    with customer.wire(era) as buyer, staff.wire(era) as clerk:
        before = stock(buyer, "pen")
        assert buyer.call("place_order", [accept(yes=False)], sku="pen", quantity=2)["isError"]
        assert buyer.questions[0]["params"]["message"] == "Order 2 of pen?"
        too_many = buyer.call("place_order", [accept(yes=True)], sku="pen", quantity=99)
        assert "Not enough in stock" in text(too_many)
        order = buyer.value("place_order", answers=[accept(yes=True)], sku="pen", quantity=2)
        assert (order["total"], stock(buyer, "pen")) == ("69.00", before - 2)

        assert "refund_order" not in tools(buyer)
        assert text(buyer.call("refund_order", order_id=order["id"])) == "Permission denied."
        assert clerk.value("refund_order", order_id=order["id"])["refunded"]
        assert "already" in text(clerk.call("refund_order", order_id=order["id"]))
        assert stock(buyer, "pen") == before
    assert "Refunded" in customer.http.get("/orders/").text


def test_a_delivery_reports_progress_and_is_all_or_nothing(staff):
    with staff.wire() as wire:
        before = stock(wire, "ink")
        progress = {"progressToken": "p"}
        assert wire.call("receive_delivery", _meta=progress, counts={"ink": 5, "x": 1})["isError"]
        assert stock(wire, "ink") == before
        wire.value("receive_delivery", _meta=progress, counts={"ink": 5, "notebook": 1})
        assert stock(wire, "ink") == before + 5
    assert [each["params"]["progress"] for each in wire.notifications] == [1, 1, 2]


def test_a_sale_on_the_web_page_reaches_a_subscriber(customer):
    uri = "shop://products/notebook"
    with customer.wire() as wire:
        before = stock(wire, "notebook")
        events = wire.start("subscriptions/listen", notifications={"resourceSubscriptions": [uri]})
        assert events.next()["method"] == "notifications/subscriptions/acknowledged"
        customer.submit("/buy/notebook/")
        assert events.next()["params"]["uri"] == uri
        read = wire.request("resources/read", uri=uri)
        assert f'"stock":{before - 1}' in read["contents"][0]["text"]


def test_the_prompt_and_the_completion(customer):
    with customer.wire() as wire:
        prompt = wire.request("prompts/get", name="gift_ideas", arguments={"budget": "10"})
        assert prompt["messages"][0]["content"]["text"].endswith(":\n- Blue-black ink (ink), €7.90")
        ref = {"type": "ref/resource", "uri": "shop://products/{sku}"}
        found = wire.request("completion/complete", ref=ref, argument={"name": "sku", "value": "n"})
        assert found["completion"]["values"] == ["notebook"]


def test_the_admin_is_for_staff(customer, staff):
    assert "Fountain pen" in staff.http.get("/admin/shop/product/").text
    assert staff.http.get("/static/admin/css/base.css").status_code == 200
    assert customer.http.get("/admin/shop/product/").is_redirect
