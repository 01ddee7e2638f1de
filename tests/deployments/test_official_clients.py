"""The official clients, through nginx in strict round-robin to two processes."""

import asyncio
import json
import subprocess
from contextlib import ExitStack

import httpx2
import pytest
from mcp import Client, types
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client

from tests.harness import processes
from tests.harness.matrix import mainly
from tests.harness.sites import HOSTS, Site

SEEN = {"users": ["bob"], "workers": 2, "progress": [1, 2, 3], "sure": True, "updated": True}
SETUPS = mainly(
    [f"{host} {backplane}" for host in HOSTS for backplane in ("embedded", "redis")],
    "fastapi redis",
    "django-wsgi embedded",
)
modes = pytest.mark.parametrize("mode", ["modern", "session", "sse"])


@pytest.fixture(scope="module", params=SETUPS)
def proxied(request):
    host, backplane = request.param.split()
    with ExitStack() as stack:
        env = {}
        if backplane == "redis":
            env["SITE_BACKPLANE"] = stack.enter_context(processes.redis()).url
        site = stack.enter_context(Site(host, workers=2, **env))
        proxy = stack.enter_context(processes.nginx([worker.port for worker in site.workers]))
        yield proxy.url + "/mcp", "; ".join(map("=".join, site.cookies("bob").items()))
        assert "Traceback" not in site.log


async def use_from_python(url, mode, cookie):
    updates, progress, uri = asyncio.Queue(), [], "orders://5"

    async def confirm(context, params):
        return types.ElicitResult(action="accept", content={"yes": True})

    async def on_message(message):
        if isinstance(message, types.ResourceUpdatedNotification):
            updates.put_nowait(message.params.uri)

    async def on_progress(done, total, message):
        progress.append(done)

    async with httpx2.AsyncClient(headers={"Cookie": cookie}, timeout=30) as http:
        transport = streamable_http_client(url, http_client=http)
        if mode == "sse":
            transport = sse_client(url + "/sse", {"Cookie": cookie})
        era = "auto" if mode == "modern" else "legacy"
        options = {"mode": era, "elicitation_callback": confirm, "message_handler": on_message}
        async with Client(transport, **options) as client:
            assert (client.protocol_version >= "2026") == (mode == "modern")
            await client.list_tools()
            callers = [(await client.call_tool("whoami")).structured_content for _ in range(4)]
            await client.call_tool("chatter", {"count": 3, "pause": 0.05}, None, on_progress)
            refund = await client.call_tool("refund", {"tag": "python"})
            if mode == "modern":
                async with client.listen(resource_subscriptions=[uri]) as events:
                    await client.call_tool("touch", {"uri": uri})
                    updated = (await anext(events)).uri
            else:
                await client.subscribe_resource(uri)
                await client.call_tool("touch", {"uri": uri})
                updated = await updates.get()
    return {
        "users": list({each["user"] for each in callers}),
        "workers": len({each["pid"] for each in callers}),
        "progress": progress,
        "sure": refund.structured_content["sure"],
        "updated": updated == uri,
    }


@modes
@pytest.mark.filterwarnings("ignore:resources/subscribe is removed")
def test_python(proxied, mode):
    url, cookie = proxied
    assert asyncio.run(asyncio.wait_for(use_from_python(url, mode, cookie), 60)) == SEEN


@modes
def test_typescript(proxied, mode):
    url, cookie = proxied
    command = [processes.node(), processes.ROOT / "tests/node/http_client.mjs", url, mode, cookie]
    assert json.loads(subprocess.check_output(command, timeout=60)) == SEEN
