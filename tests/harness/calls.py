"""Call a server in process, through its WSGI app."""

import json

from werkzeug.test import Client

from mcp_asgi import wsgi_app
from tests.harness.wire import HEADERS, META, MODERN


def send(app, method, /, **params):
    """Return the JSON-RPC response to a 2026 request."""
    meta = {META + "protocolVersion": MODERN, META + "clientCapabilities": {"elicitation": {}}}
    body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params | {"_meta": meta}}
    headers = HEADERS | {"MCP-Protocol-Version": MODERN, "Mcp-Method": method}
    if name := params.get("name") or params.get("uri"):
        headers["Mcp-Name"] = name
    return Client(app).post("/mcp", data=json.dumps(body), headers=headers).json


def rpc(server, method, /, **params):
    response = send(wsgi_app(server, auth=None), method, **params)
    return response.get("result") or response["error"]


def call(server, name, /, **arguments):
    return rpc(server, "tools/call", name=name, arguments=arguments)


def tools(server):
    return {tool["name"]: tool for tool in rpc(server, "tools/list")["tools"]}
