"""Start a fresh shop on loopback, show what MCP clients can do with it, and serve until Ctrl-C.

Its database and every secret are made for this run, and are gone afterwards.
"""

import asyncio
import json
import os
import secrets
import signal
import socket
import sys
import tempfile
from contextlib import suppress

import django
import uvicorn
from django.core.management import call_command

from examples.shop.visitor import Visitor

# Each step of the tour has a heading as its docstring, and yields the lines to print below that.


async def log_in(customer, staff):
    """The official MCP client, given only the URL, logged in on the shop's own login page"""
    account = await customer.call("my_account")
    yield f"my_account: {account['username']}, with {len(account['orders'])} order"


async def list_tools(customer, staff):
    """Each user gets the tools that their permissions allow"""
    for visitor in (customer, staff):
        listed = await visitor.client.list_tools()
        yield f"{visitor.username}: {len(listed.tools)} tools"


async def place_order(customer, staff):
    """A tool asks before it acts"""
    order = await customer.call("place_order", sku="pen", quantity=2)
    yield f"place_order: order {order['id']}, for {order['total']} euros"


async def use_the_admin(customer, staff):
    """Staff get the Django admin as tools, under its own rules"""
    found = await staff.call("admin_search", model="shop.order", search="pen")
    yield f"admin_search: {found['total']} order for a pen"
    ids = [row["id"] for row in found["rows"]]
    done = await staff.call("admin_action", model="shop.order", action="refund", ids=ids)
    yield f"admin_action: {done['messages'][0]}"


STEPS = [log_in, list_tools, place_order, use_the_admin]

YOUR_TURN = """
Now try it yourself. Log in as "customer" or "staff".

Password:  {password}
MCP:       {url}/mcp
Shop:      {url}/
Admin:     {url}/admin/

Give the MCP URL to a client, or open it in a browser. Its pages have the set-up for each
client, a form to try the tools, and the connections and calls from above.

A client that cannot log in can use this personal token of the customer's:

{configuration}

Serving until Ctrl-C."""


async def tour(url, password):
    customer, staff = Visitor(url, "customer", password), Visitor(url, "staff", password)
    async with customer.connected(), staff.connected():
        for number, step in enumerate(STEPS, 1):
            print(f"\n{number}. {step.__doc__}")
            async for line in step(customer, staff):
                print(f"   {line}")
        token = await asyncio.to_thread(customer.make_personal_token, "Demo configuration")
    shop = {"type": "http", "url": f"{url}/mcp", "headers": {"Authorization": f"Bearer {token}"}}
    configuration = json.dumps({"mcpServers": {"shop": shop}}, indent=2)
    print(YOUR_TURN.format(url=url, password=password, configuration=configuration), flush=True)


def listen():
    """Take the port in PORT, or else the first free one from 8000."""
    wanted = os.environ.get("PORT")
    for port in [wanted] if wanted else range(8000, 8100):
        try:
            return socket.create_server(("127.0.0.1", int(port)))
        except (OSError, OverflowError, ValueError) as error:
            problem = f"Cannot listen on port {port}: {error}. Set PORT to a free port."
    sys.exit(problem)


def prepare(folder, password):
    # Set, not defaulted: the shell may be pointing at a real project's settings.
    os.environ["DJANGO_SETTINGS_MODULE"] = "examples.shop.settings"
    os.environ["SHOP_HOST"] = "127.0.0.1"
    os.environ["SHOP_DATABASE"] = os.path.join(folder, "shop.sqlite3")
    os.environ["SHOP_SECRET_KEY"] = secrets.token_urlsafe(50)
    django.setup()
    from examples.shop.seed import seed

    call_command("migrate", verbosity=0)
    seed(password)


async def serve(listener, url, password):
    config = uvicorn.Config("examples.shop.asgi:application", lifespan="off", log_level="warning")
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(tour(url, password))
        await uvicorn.Server(config).serve([listener])


def main():
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    with listen() as listener, tempfile.TemporaryDirectory(prefix="shop-") as folder:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        print(f"Setting up the shop at {url} ...", flush=True)
        password = secrets.token_hex(6)
        prepare(folder, password)
        asyncio.run(serve(listener, url, password))


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        main()
