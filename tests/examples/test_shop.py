"""The shop's tools and pages, with tokens from django-oauth-toolkit."""

import asyncio
import base64
import hashlib
import re
from contextlib import asynccontextmanager, closing

import httpx
import pytest
from mcp import Client
from mcp.client.oauth import BrowserAuth
from mcp.types import ElicitResult
from playwright.async_api import async_playwright, expect

from tests.examples.demo import Demo
from tests.examples.offline_demo import CLIENT_ID
from tests.harness.processes import program
from tests.harness.wire import ERAS, MODERN, RpcError, Wire, accept, text

CALLBACK = "http://127.0.0.1/callback"
VERIFIER = "v" * 43
CHALLENGE = base64.urlsafe_b64encode(hashlib.sha256(VERIFIER.encode()).digest()).decode()[:-1]
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
QUIET += ["--disable-component-update", "--disable-sync", "--no-first-run"]


@pytest.fixture(scope="module")
def shop():
    with Demo("tests.examples.offline_demo") as demo:
        yield demo
        assert "Traceback" not in demo.log


class Visitor:
    """Someone who is logged in to the site, and fills in its forms without a browser."""

    def __init__(self, shop, username):
        self.endpoint = shop.url + "/mcp"
        self.http = httpx.Client(base_url=shop.url, timeout=30)
        self.close = self.http.close
        self.http.get("/login/")
        assert self.submit("/login/", username=username, password=shop.password).is_redirect

    def submit(self, path, **form):
        csrf = {"csrfmiddlewaretoken": self.http.cookies["csrftoken"]}
        return self.http.post(path, data=form | csrf)

    def token(self, **changes):
        """Consent, and trade the code for an access token."""
        client = {"client_id": CLIENT_ID, "redirect_uri": CALLBACK}
        pkce = {"code_challenge": CHALLENGE, "code_challenge_method": "S256"}
        asked = {"scope": "shop:write", "resource": self.endpoint, "response_type": "code"}
        form = {name: value for name, value in (client | pkce | asked | changes).items() if value}
        assert self.http.get("/authorize/", params=form).status_code == 200
        back = self.submit("/authorize/", allow="true", **form)
        code = httpx.URL(back.headers["location"]).params["code"]
        grant = {"grant_type": "authorization_code", "code": code, "code_verifier": VERIFIER}
        return self.http.post("/token/", data=client | grant).json()["access_token"]

    def wire(self, era=MODERN, token=None):
        return Wire(self.endpoint, era, {"Authorization": f"Bearer {token or self.token()}"})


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


def refusal(wire):
    with wire, pytest.raises(RpcError) as error:
        wire.call("my_account")
    return error.value.status, error.value.message


@asynccontextmanager
async def browser_page():
    path = program("chromium")
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=path, args=QUIET)
        yield await browser.new_page()
        await browser.close()


@pytest.mark.parametrize(
    ("username", "mode", "name", "identity"),
    [
        ("customer", "auto", "<i>Registered</i> app", {}),
        ("staff", "legacy", "Documented app", {"client_metadata_url": CLIENT_ID}),
    ],
    ids=["dynamic registration", "metadata document"],
)
def test_from_a_401_through_the_browser_to_a_call(shop, username, mode, name, identity):
    consents = []

    async def person(page, url):
        await page.goto(url)
        if not consents:
            await page.get_by_label("Username").fill(username)
            await page.get_by_label("Password").fill(shop.password)
            await page.get_by_role("button", name="Log in").click()
        await expect(page.get_by_role("heading")).to_contain_text(f"“{name}”", timeout=30_000)
        consents.append(await page.get_by_role("listitem").all_inner_texts())
        await page.get_by_role("button", name="Allow").click()

    async def say_yes(context, params):
        return ElicitResult(action="accept", content={"yes": True})

    async def use():
        async with browser_page() as page, asyncio.TaskGroup() as people:

            async def open_url(url):
                people.create_task(person(page, url))

            auth = BrowserAuth("<i>Registered</i> app", open_url=open_url, **identity)
            url = shop.url + "/mcp"
            async with Client(url, auth=auth, mode=mode, elicitation_callback=say_yes) as client:
                account = await client.call_tool("my_account")
                order = await client.call_tool("place_order", {"sku": "ink", "quantity": 3})
            return account.structured_content, order.structured_content

    account, order = asyncio.run(use())
    assert (account["username"], order["total"]) == (username, "23.70")
    reading = "See products and orders"
    assert consents == [[reading], [reading, "Act in the shop as you"]]


def test_a_token_must_name_this_endpoint(shop, customer):
    for resource in ("", shop.url, "https://other.example/mcp"):
        status, message = refusal(customer.wire(token=customer.token(resource=resource)))
        assert (status, bool(re.search("not (issued|valid) for", message))) == (401, True)


def test_a_cookie_or_a_made_up_token_is_not_enough(staff):
    for headers in ({}, {"Authorization": "Bearer made-up"}):
        assert refusal(Wire(staff.endpoint, MODERN, headers, staff.http.cookies))[0] == 401


def test_a_client_cannot_let_itself_in(shop, customer):
    client = httpx.post(
        shop.url + "/register/", json={"grant_types": ["client_credentials"]}
    ).json()
    assert refusal(customer.wire(token=client["registration_access_token"]))[0] == 401
    grant = {"grant_type": "client_credentials", "resource": customer.endpoint}
    auth = (client["client_id"], client["client_secret"])
    token = httpx.post(shop.url + "/token/", data=grant, auth=auth, timeout=30).json()
    assert refusal(customer.wire(token=token["access_token"]))[0] == 403


def test_revoking_a_token_ends_its_access_at_once(customer):
    token = customer.token()
    with customer.wire(token=token) as wire:
        assert wire.value("my_account")["username"] == "customer"
    ids = re.findall(r"tokens/(\d+)/delete", customer.http.get("/authorized_tokens/").text)
    customer.submit(f"/authorized_tokens/{max(map(int, ids))}/delete/")
    assert refusal(customer.wire(token=token))[0] == 401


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

        assert "refund_order" not in [each["name"] for each in buyer.request("tools/list")["tools"]]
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
