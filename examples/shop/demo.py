"""Start a fresh shop on loopback, call it over MCP, and serve until Ctrl-C.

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
from mcp import Client
from mcp.client.oauth import BearerAuth

REPORT = """
Called the tool my_account as "customer", with the official MCP client:

{answer}

Paste this into an MCP client's configuration:

{configuration}

Without "headers", the client opens the shop's own login and consent pages instead.

Shop:      {url}/
Admin:     {url}/admin/
Accounts:  customer, staff
Password:  {password}

Serving until Ctrl-C."""


def listen():
    """Take the port in PORT, or else the first free one from 8000."""
    wanted = os.environ.get("PORT")
    for port in [wanted] if wanted else range(8000, 8100):
        try:
            return socket.create_server(("127.0.0.1", int(port)))
        except (OSError, OverflowError, ValueError) as error:
            problem = f"Cannot listen on port {port}: {error}. Set PORT to a free port."
    sys.exit(problem)


def prepare(url, folder, password):
    """Set the shop up in `folder`, and return an access token of the customer's."""
    # Set, not defaulted: the shell may be pointing at a real project's settings.
    os.environ["DJANGO_SETTINGS_MODULE"] = "examples.shop.settings"
    os.environ["SHOP_URL"] = url
    os.environ["SHOP_DATABASE"] = os.path.join(folder, "shop.sqlite3")
    os.environ["SHOP_SECRET_KEY"] = secrets.token_urlsafe(50)
    django.setup()
    from examples.shop.seed import issue_token, seed

    call_command("migrate", verbosity=0)
    seed(password)
    return issue_token("customer")


async def show(url, token, password):
    async with Client(f"{url}/mcp", auth=BearerAuth(token)) as client:
        result = await client.call_tool("my_account")
    if result.is_error:
        raise RuntimeError(result.content[0].text)
    shop = {"type": "http", "url": f"{url}/mcp", "headers": {"Authorization": f"Bearer {token}"}}
    answer = json.dumps(result.structured_content, indent=2)
    configuration = json.dumps({"mcpServers": {"shop": shop}}, indent=2)
    report = REPORT.format(answer=answer, configuration=configuration, url=url, password=password)
    print(report, flush=True)


async def serve(listener, url, token, password):
    config = uvicorn.Config("examples.shop.asgi:application", lifespan="off", log_level="warning")
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(show(url, token, password))
        await uvicorn.Server(config).serve([listener])


def main():
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    with listen() as listener, tempfile.TemporaryDirectory(prefix="shop-") as folder:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        print(f"Setting up the shop at {url} ...", flush=True)
        password = secrets.token_hex(6)
        asyncio.run(serve(listener, url, prepare(url, folder, password), password))


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        main()
