"""`make demo`, as someone who has just cloned the repository meets it."""

import asyncio
import os
import signal
import socket
import subprocess
import sys

import httpx
import httpx2
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from examples.shop.demo import listen
from tests.examples.demo import Demo
from tests.harness.matrix import extra
from tests.harness.processes import ROOT


async def call_as_configured(configuration):
    async with httpx2.AsyncClient(headers=configuration["headers"], timeout=30) as http:
        transport = streamable_http_client(configuration["url"], http_client=http)
        async with Client(transport) as client:
            return (await client.call_tool("my_account")).structured_content


@pytest.mark.parametrize("stop", [signal.SIGINT, extra(signal.SIGTERM)])
def test_it_calls_prints_serves_and_cleans_up(tmp_path, stop):
    with Demo(TMPDIR=str(tmp_path), DJANGO_SETTINGS_MODULE="another.project") as demo:
        assert "my_account: customer, with 1 order" in demo.log
        assert "admin_action: Refunded 1 of 1." in demo.log
        orders = asyncio.run(call_as_configured(demo.configuration))["orders"]
        assert [(each["total"], each["refunded"]) for each in orders] == [
            ("69.00", True),
            ("24.00", False),
        ]
        assert "Fountain pen" in httpx.get(demo.url).text
        assert list(tmp_path.glob("shop-*/shop.sqlite3"))
        demo.popen.send_signal(stop)
        assert demo.popen.wait(30) == 0
        assert demo.log.endswith("Serving until Ctrl-C.\n")
    assert not list(tmp_path.glob("shop-*"))


def test_it_takes_the_next_free_port(monkeypatch):
    monkeypatch.delenv("PORT", raising=False)
    with listen() as first, listen() as second:
        assert first.getsockname()[0] == "127.0.0.1"
        assert 8000 <= first.getsockname()[1] < second.getsockname()[1]


def test_a_port_that_is_asked_for_and_taken_is_an_error(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        monkeypatch.setenv("PORT", str(taken.getsockname()[1]))
        with pytest.raises(SystemExit, match="Set PORT to a free port"):
            listen()


def test_the_migrations_match_the_models():
    command = "-m django makemigrations shop --check --settings examples.shop.settings"
    env = os.environ | {"SHOP_SECRET_KEY": "tests", "SHOP_DATABASE": ":memory:"}
    assert subprocess.run([sys.executable, *command.split()], env=env, cwd=ROOT).returncode == 0
