"""Tasks that the first format stored must go on in every later release.

format_1.json has one in each state, with what its client held. Never make it anew.
"""

import json
import time
from pathlib import Path
from typing import Annotated

import pytest
from msgspec.structs import replace

from mcp_asgi import Ask, Confirm, Context, McpError, Server
from mcp_asgi.extensions.tasks import run_task
from mcp_asgi.host import Record, state_of
from mcp_asgi.oauth import OAuth, Token, TokenVerifier
from mcp_asgi.testing import Client
from tests.tasks.support import WITH_TASKS
from tests.tasks.test_in_process import ByHand

FIXTURE = Path(__file__).with_name("format_1.json")
URL = "https://shop.example/mcp"


class Verifier(TokenVerifier):
    def verify(self, token, resource):
        claims = {"name": "ann"}
        return Token(subject="7", audience=URL, scopes="pack", client_id="app", claims=claims)


def open_server(folder):
    from flask import Flask

    from mcp_asgi_flask import mount

    mcp = Server("shop", store=f"sqlite:///{folder}/store", tasks=ByHand())

    @mcp.tool(task=True, rerun=True, scopes=["pack"])
    def pack(box: str, sure: Annotated[Confirm, Ask("Pack it?")], ctx: Context) -> str:
        if box == "failed":
            raise McpError(-32050, "No tape.")
        label = ctx.elicit("Label?", str) if box == "asking" else box
        return f"{ctx.user} packed {label}: {sure.yes}"

    app, verifier = Flask(__name__), Verifier("https://issuer.example")
    mount(app, mcp, auth=OAuth(URL, verifier, user=lambda token: token.claims["name"]))
    headers = {"Authorization": "Bearer token"}
    return mcp, Client(app.test_client(), headers=headers, capabilities=WITH_TASKS)


def test_each_state_goes_on(tmp_path, monkeypatch):
    held = json.loads(FIXTURE.read_text())
    ids, now = held["ids"], [held["time"] + 1]
    monkeypatch.setattr(time, "time", lambda: now[0])
    mcp, client = open_server(tmp_path)
    store = state_of(mcp).store.open()
    store.add(*(Record(**record) for record in held["records"]))

    def get(name):
        return client.request("tasks/get", {"taskId": ids[name]}).raw

    [key] = get("asking")["inputRequests"]
    answer = {key: {"action": "accept", "content": {"value": "glass"}}}
    client.request("tasks/update", {"taskId": ids["asking"], "inputResponses": answer})
    for id in ids.values():
        run_task("shop", id)
    for name, label in (("queued", "queued"), ("asking", "glass"), ("completed", "completed")):
        assert get(name)["result"]["content"][0]["text"] == f"ann packed {label}: True"
    assert get("failed")["error"] == {"code": -32050, "message": "No tape."}
    assert (get("cancelled")["status"], get("running")["status"]) == ("cancelled", "working")
    for _ in range(3):
        now[0] += 13
        lost = get("running")
    assert "may have partly run" in lost["error"]["message"]

    record = store.get("task", ids["completed"])
    store.update(replace(record, data='{"version": 2}'))
    with pytest.raises(McpError, match="newer release"):
        get("completed")
