"""Fuzz all that we parse, for a bounded time: `python -m tests.fuzz SECONDS`. Needs atheris."""

import asyncio
import json
import logging
import os
import sys
import tempfile
from functools import cache

import atheris

with atheris.instrument_imports(include=["mcp_asgi"]):
    from mcp_asgi import Transport, serve
    from tests.core.test_properties import GOOD, Client, app, mcp, post, send, session
    from tests.harness.wire import META, MODERN

OLD = "2025-11-25"
PING = '{"jsonrpc": "2.0", "id": 1, "method": "ping"}'
MESSAGES = [
    json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).encode()
    for method, params in GOOD.items()
]
MESSAGES.append(MESSAGES[7].replace(b'"plot"', b'"plot", "arguments": {"point": {"x": "1"}}'))
MESSAGES.append(b"[%b]" % b",".join(MESSAGES[:3]))
session = cache(session)


class Crash(logging.Handler):
    """An unexpected exception is only logged, which the fuzzer would not notice."""

    def emit(self, record):
        raise SystemError(self.format(record))


class Lines(Transport):
    def __init__(self, lines):
        self.lines = iter(lines)

    async def receive(self):
        return next(self.lines, None)

    async def send(self, message):
        assert len(message.decode().splitlines()) == 1 and json.loads(message)


def spliced(data, good):
    """Damage something valid, which gets further than noise does."""
    start = data.ConsumeIntInRange(0, len(good))
    end = data.ConsumeIntInRange(start, min(start + 20, len(good)))
    return good[:start] + data.ConsumeBytes(data.ConsumeIntInRange(0, 40)) + good[end:]


def text(data, good):
    return spliced(data, good.encode()).decode("latin-1").replace("\n", "").replace("\r", "")


def envelope(data):
    post(spliced(data, data.PickValueInList(MESSAGES)), {"Mcp-Session-Id": session("2025-03-26")})


def headers(data):
    good = {"MCP-Protocol-Version": MODERN, "Mcp-Method": "tools/call", "Host": "localhost:1"}
    good |= {"Mcp-Name": "=?base64?cGxvdA==?=", "Accept": "*/*;q=1", "Origin": "http://localhost:1"}
    name = data.PickValueInList(list(good))
    meta = {META + "protocolVersion": MODERN, META + "clientCapabilities": {}}
    body = json.loads(MESSAGES[7]) | {"params": {"name": "plot", "_meta": meta}}
    post(json.dumps(body), good | {name: text(data, good[name])})


def session_id(data):
    id = text(data, session(OLD))
    assert post(PING, {"Mcp-Session-Id": id}).status_code == (200 if id == session(OLD) else 404)


def event_id(data):
    given = {
        "Mcp-Session-Id": session(OLD),
        "Last-Event-ID": text(data, "1.c.1234-0.0123456789abcdef"),
    }
    response = Client(app).get("/mcp", headers=given | {"Accept": "text/event-stream"})
    assert response.status_code in (405, 410)


def cursor(data):
    send(app, "tools/list", cursor=text(data, send(app, "tools/list")["result"]["nextCursor"]))


def state(data):
    good = send(app, "tools/call", name="ask")["result"]["requestState"]
    send(app, "tools/call", name="ask", requestState=text(data, good))


def uri(data):
    params = {
        "uri": text(data, data.PickValueInList(["one://a/and/b.txt", "many://a/b/and/c.txt"]))
    }
    post(json.dumps({"jsonrpc": "2.0", "id": 1, "method": "resources/read", "params": params}))


def lines(data):
    asyncio.run(serve(mcp, Lines([spliced(data, data.PickValueInList(MESSAGES)) for _ in "ab"])))


def one_input(raw):
    data = atheris.FuzzedDataProvider(raw)
    data.PickValueInList([envelope, headers, session_id, event_id, cursor, state, uri, lines])(data)


if __name__ == "__main__":
    logging.getLogger("mcp_asgi").addHandler(Crash(logging.ERROR))
    crashes = f"-artifact_prefix={tempfile.gettempdir()}{os.sep}"
    atheris.Setup([sys.argv[0], f"-max_total_time={int(sys.argv[1])}", crashes], one_input)
    atheris.Fuzz()
