"""A stdio server with bad habits, which starts at once. Its argument picks the worst of them."""

import json
import os
import signal
import sys

HABIT = sys.argv[1]
TOOLS = [{"name": "pid"}, {"description": "no name"}, {"name": "bad", "inputSchema": 3}, "junk"]
held, cancelled = [], []


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def say(id, text):
    send(id=id, result={"content": [{"type": "text", "text": str(text)}]})


def handle(id=None, method=None, params=None, **answer):
    params = params or {}
    if method == "initialize":
        capabilities = {"tools": {}, "resources": {}}
        send(id=id, result={"protocolVersion": "2024-11-05", "capabilities": capabilities})
    elif method == "tools/list" and "cursor" not in params:
        send(id=id, result={"tools": TOOLS, "nextCursor": "again"})
    elif method == "tools/list":
        send(id=id, result={"tools": [{"name": "hold"}, {"name": "ask"}], "nextCursor": "again"})
    elif method == "resources/subscribe":
        send(id=id, result={})
        send(method="notifications/resources/updated", params=params)
    elif method == "resources/read":
        send(id=id, result={"contents": [{"uri": params["uri"], "text": "unlisted"}]})
    elif params.get("name") == "pid" and "result" in params["arguments"]:
        send(id=id, result=params["arguments"]["result"])
    elif params.get("name") == "pid":
        say(id, len(cancelled) if params["arguments"].get("cancelled") else os.getpid())
    elif method == "notifications/cancelled":
        cancelled.append(params["requestId"])
    elif params.get("name") == "hold":
        held.append(id)
        token = params["_meta"]["progressToken"]
        send(method="notifications/progress", params={"progressToken": token, "progress": 1})
    elif params.get("name") == "ask":
        held.append(id)
        send(id="q", method="roots/list")
    elif id == "q":
        while held:
            say(held.pop(), json.dumps(answer))
    elif method == "server/discover" and HABIT == "exits":
        sys.exit(1)
    elif id is not None and not (method == "server/discover" and HABIT == "ignores"):
        send(id=id, error={"code": -32601, "message": "No such method"})


if HABIT == "lingers":
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
print("Starting up, on the wrong stream", flush=True)
for line in sys.stdin:
    if HABIT != "mute":
        handle(**json.loads(line))
if HABIT == "lingers":
    os.read(os.pipe()[0], 1)
