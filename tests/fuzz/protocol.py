"""Messages, headers, and the ids that we give out and get back."""

import asyncio
import json
from functools import cache

from mcp_asgi import Transport, serve
from tests.fuzz.targets import as_header, target
from tests.harness.calls import send
from tests.harness.wire import META, MODERN
from tests.protocol.test_properties import GOOD, Client, app, mcp, post, session

OLD = "2025-11-25"
session = cache(session)


def message(method, **params):
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


MESSAGES = [message(method, **params) for method, params in GOOD.items()]
MESSAGES.append(message("tools/call", name="plot", arguments={"point": {"x": "1"}}))
MESSAGES.append(MESSAGES[:3])
SPLICES = [b"\0\0", b"\5\1x", b"\x20\0=="]


class Lines(Transport):
    def __init__(self, lines):
        self.lines = iter(lines)

    async def receive(self):
        return next(self.lines, None)

    async def send(self, message):
        assert len(message.decode().splitlines()) == 1 and json.loads(message)


def spliced(data, good):
    """Damage a signed value. Two bytes say where, and how much to replace by the other bytes."""
    start, length = data[:2].ljust(2, b"\0")
    return good[:start] + as_header(data[2:]) + good[start + length :]


@target(*MESSAGES)
def envelope(data):
    post(data, {"Mcp-Session-Id": session("2025-03-26")})


@target(*MESSAGES)
def lines(data):
    asyncio.run(serve(mcp, Lines(data.split(b"\n"))))


@target(f"{MODERN}\ntools/call\n=?base64?cGxvdA==?=\nlocalhost:1\nhttp://localhost:1\n*/*;q=1")
def headers(data):
    names = ["MCP-Protocol-Version", "Mcp-Method", "Mcp-Name", "Host", "Origin", "Accept"]
    meta = {META + "protocolVersion": MODERN, META + "clientCapabilities": {}}
    body = json.dumps(message("tools/call", name="plot", _meta=meta))
    post(body, zip(names, map(as_header, data.split(b"\n")), strict=False))


@target(*SPLICES)
def session_id(data):
    id = spliced(data, session(OLD))
    status = post(json.dumps(message("ping")), {"Mcp-Session-Id": id}).status_code
    assert status == (200 if id == session(OLD) else 404)


@target("1.c.1234-0.0123456789abcdef")
def event_id(data):
    given = {"Mcp-Session-Id": session(OLD), "Last-Event-ID": as_header(data) or "0"}
    response = Client(app).get("/mcp", headers=given | {"Accept": "text/event-stream"})
    assert response.status_code in (405, 410)


@target(*SPLICES)
def cursor(data):
    send(app, "tools/list", cursor=spliced(data, send(app, "tools/list")["result"]["nextCursor"]))


@target(*SPLICES)
def state(data):
    good = send(app, "tools/call", name="ask")["result"]["requestState"]
    send(app, "tools/call", name="ask", requestState=spliced(data, good))


@target("one://a/and/b.txt", "many://a/b/and/c%20d.txt")
def uri(data):
    post(json.dumps(message("resources/read", uri=data.decode(errors="replace"))))
