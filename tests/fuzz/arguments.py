"""Uploads, and the arguments of `call_tool` and `search_tools`."""

import base64
import json
from pathlib import PurePosixPath, PureWindowsPath

from mcp_asgi import Server, Upload, wsgi_app
from mcp_asgi.handlers.uploads import decode_base64
from tests.fuzz.targets import as_json, target
from tests.harness.calls import send

mcp = Server("fuzz")


@mcp.tool
def keep(file: Upload) -> dict:
    return {"name": file.name, "type": file.content_type, "data": file.read().hex()}


def add_order(count: int = 0, note: str = "", tags: list[str] | None = None) -> dict:
    """Create an order. 注文を作成"""
    return {"count": count, "note": note, "tags": tags}


mcp.tool(add_order, listed=False)
mcp.tool(add_order, name="getCafe", listed=False, read_only=True)
mcp.tool(add_order, name="secret", listed=False, guards=[lambda request: False])
app = wsgi_app(mcp, auth=None)


def result_of(tool, arguments):
    """The structured result, or None if the call has failed."""
    result = send(app, "tools/call", name=tool, arguments=arguments).get("result", {})
    return result.get("structuredContent")


@target(
    {"name": "../a/b.txt", "text": "é\r\n"},
    {"name": "C:\\a.png", "content_type": "image/png", "base64": "-_8\n="},
    {"name": "C:\\a:b.png", "text": ""},
    {"name": "data:a,b", "base64": "YQ=="},
)
def upload(data):
    sent = as_json(data)
    if kept := result_of("keep", {"file": sent}):
        for folder in (PurePosixPath("/a"), PureWindowsPath("E:/a")):
            assert (folder / kept["name"]).parent == folder and kept["name"] != ".."
        assert kept["type"].isascii() and kept["type"].isprintable()
        if isinstance(sent.get("text"), str):
            assert kept["data"] == sent["text"].encode().hex()


@target("YQ==", "-_8", "YW Jj\r\nZA", b"\xfb\xff")
def base64_text(data):
    for encode in (base64.b64encode, base64.urlsafe_b64encode, base64.encodebytes):
        text = encode(data).decode()
        assert decode_base64(text) == decode_base64(text.rstrip("=\n")) == data
    try:
        decoded = decode_base64(text := data.decode("latin-1"))
    except ValueError as error:
        assert str(error) == "this is not base64"
    else:  # No part of the text has been dropped.
        assert len(decoded) == len("".join(text.split()).replace("=", "")) * 3 // 4


@target(
    {"name": "add_order", "arguments": {"count": "2", "note": "é", "tags": ["a"]}},
    {"name": "getCafe", "arguments": json.dumps({"count": 1, "tags": '["a"]'})},
    {"name": "secret", "arguments": " { } "},
    {"name": "call_tool", "arguments": {"name": "keep"}, "count": 1},
)
def call_tool(data):
    given = as_json(data)
    result = result_of("call_tool", given)
    assert result is None or given["name"] in ("add_order", "getCafe")
    if given.keys() == {"name", "arguments"} and isinstance(given["arguments"], dict):
        assert given["name"] != "add_order" or result == result_of("add_order", given["arguments"])
    assert result_of("call_read_tool", given) is None or given["name"] == "getCafe"


@target(
    {"query": "show the Café's orders", "limit": 1, "offset": 0},
    {"query": "roll it back 注文 secret", "limit": "30"},
    {"offset": 1},
)
def search(data):
    if found := result_of("search_tools", as_json(data)):
        names = [each["name"] for each in found["tools"]] + found.get("more", [])
        assert len(names) == len(set(names)) and set(names) <= {"add_order", "getCafe"}
