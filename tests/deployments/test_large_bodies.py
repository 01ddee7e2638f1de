"""Bodies on both sides of the default limit, as the official client sends them."""

import asyncio

import httpx2
import pytest
from mcp import Client, MCPError

from tests.harness.matrix import extra
from tests.harness.sites import Site
from tests.harness.wire import HEADERS

MIB = 2**20


async def send_too_much(url):
    async with Client(url) as client:
        with pytest.raises(MCPError, match="max_body_size"):
            await client.call_tool("echo", {"text": "x" * 24 * MIB})
        assert not (await client.call_tool("add", {"a": 1})).is_error


async def status(url, content):
    async with httpx2.AsyncClient(timeout=30) as http:
        return (await http.post(url, content=content, headers=HEADERS)).status_code


async def chunks(size):
    for _ in range(size // 2**16):
        yield b" " * 2**16


# Each of these servers resets a connection whose request has not been read.
@pytest.mark.parametrize(
    ("host", "server"),
    [
        ("flask", "gthread"),
        ("fastapi", "hypercorn"),
        extra("asgi", "granian"),
        extra("fastapi", "gunicorn-asgi"),
        extra("django-fast", "hypercorn"),
        extra("wsgi", "granian-wsgi"),
        extra("django-stock", "sync"),
        extra("django-wsgi", "uwsgi"),
    ],
)
def test_a_client_that_is_still_sending_gets_to_read_its_refusal(host, server):
    with Site(host, server) as site:
        asyncio.run(send_too_much(site.url + "/open"))
        assert asyncio.run(status(site.url + "/open", chunks(24 * MIB))) == 413
        assert asyncio.run(status(site.url + "/mcp", b" " * 12 * MIB)) == 401
        assert "Traceback" not in site.log
