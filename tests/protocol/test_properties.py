"""Seeded property tests of all that we parse. The official SDK's types judge the replies."""

import json
import logging
import posixpath
from typing import Literal
from urllib.parse import quote

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from mcp_types import methods
from pydantic import BaseModel
from werkzeug.test import Client

from mcp_asgi import Audio, Context, Image, ResourceLink, Server, wsgi_app
from tests.harness.calls import send
from tests.harness.wire import HEADERS, META, MODERN

seeded = settings(
    derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
VERSIONS = [MODERN, "2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"]
mcp = Server("properties", secret="test", page_size=2)


class Point(BaseModel):
    x: int
    tags: list[str] = []


@mcp.tool
def plot(point: Point | None = None, scale: float = 1, raw=None) -> Point:
    return point or Point(x=0)


@mcp.tool
def blocks(text: str = ""):
    return [text, Image(b"a", "image/png"), Audio(b"a", "audio/wav"), ResourceLink("a://b", "b")]


@mcp.tool(rerun=True)
def ask(ctx: Context) -> bool:
    return ctx.elicit("Sure?", bool, key="sure")


@mcp.prompt
def greet(tone: Literal["warm", "cool"] = "warm"):
    return [tone, Audio(b"a", "audio/wav")]


@mcp.resource("one://{a}/and/{b}.txt")
@mcp.resource("many://{+a}/and/{b}.txt")
def pair(a: str, b: str) -> list[str]:
    return [a, b]


app = wsgi_app(mcp, auth=None)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=3)
    | st.dictionaries(st.sampled_from(["x", "tags", "name", "type", "é"]), inner, max_size=3),
    max_leaves=6,
)  # fmt: skip
header_text = st.text(st.characters(min_codepoint=32, max_codepoint=255), max_size=80)
GOOD = {
    "server/discover": {},
    "ping": {},
    "initialize": {"protocolVersion": "2025-06-18", "capabilities": {}},
    "tools/list": {},
    "prompts/list": {},
    "resources/list": {},
    "resources/templates/list": {},
    "tools/call": {"name": "plot"},
    "prompts/get": {"name": "greet"},
    "resources/read": {"uri": "one://a/and/b.txt"},
    "resources/subscribe": {"uri": "one://a/and/b.txt"},
    "logging/setLevel": {"level": "info"},
    "completion/complete": {
        "ref": {"type": "ref/prompt", "name": "greet"},
        "argument": {"name": "tone", "value": ""},
    },
}
FIELDS = ["name", "uri", "arguments", "cursor", "ref", "argument", "context", "level"]
FIELDS += ["capabilities", "protocolVersion", "requestState", "inputResponses"]
arguments = st.dictionaries(st.sampled_from(["point", "scale", "raw", "text"]), values, max_size=2)
changes = st.dictionaries(st.sampled_from(FIELDS), values, max_size=1) | st.fixed_dictionaries(
    {"name": st.sampled_from(["plot", "blocks", "ask"]), "arguments": arguments}
)


class Unexpected(logging.Handler):
    def emit(self, record):
        pytest.fail(self.format(record))


@pytest.fixture(autouse=True, scope="module")
def nothing_is_unexpected():
    logger, handler = logging.getLogger("mcp_asgi"), Unexpected(logging.ERROR)
    logger.addHandler(handler)
    yield
    logger.removeHandler(handler)


def post(body, headers=()):
    response = Client(app).post("/mcp", data=body, headers=HEADERS | dict(headers))
    assert response.status_code < 500
    return response


def session(version):
    params = {"protocolVersion": version}
    body = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": params}
    return post(json.dumps(body)).headers["Mcp-Session-Id"]


@settings(seeded, max_examples=1000)
@given(st.sampled_from(VERSIONS), st.sampled_from([*GOOD, *["tools/call"] * 6]), changes)
def test_every_reply_is_valid_for_its_version(version, method, change):
    params, headers = GOOD[method] | change, {"MCP-Protocol-Version": version}
    if version == MODERN:
        capabilities = {META + "clientCapabilities": {"elicitation": {}}}
        params["_meta"] = {META + "protocolVersion": version} | capabilities
        name = params.get("uri" if method.startswith("resources") else "name")
        headers |= {"Mcp-Method": method, "Mcp-Name": quote(str(name), safe=":/")}
    else:
        headers["Mcp-Session-Id"] = session(version)
    body = {"jsonrpc": "2.0", "id": "a", "method": method, "params": params}
    reply = post(json.dumps(body), headers).json
    assert (reply["jsonrpc"], reply["id"], len(reply)) == ("2.0", "a", 3)
    if "result" in reply:
        methods.validate_server_result(method, version, reply["result"])
    else:
        assert type(reply["error"]["code"]) is int and reply["error"]["message"]
        assert version != MODERN or reply["error"]["code"] not in range(-32019, -31999)


envelopes = st.dictionaries(
    st.sampled_from(["jsonrpc", "id", "method", "params", "result", "error"]),
    values | st.sampled_from(["2.0", "ping", "notifications/cancelled"]),
).map(lambda fields: {"jsonrpc": "2.0"} | fields)


@settings(seeded, max_examples=400)
@given(
    st.binary(max_size=40) | (values | envelopes | st.lists(envelopes, max_size=3)).map(json.dumps)
)
def test_any_body_gets_json_rpc_or_a_202(body):
    response = post(body)
    replies = response.json if isinstance(response.json, list) else [response.json]
    assert response.status_code == 202 or all(each["jsonrpc"] == "2.0" for each in replies)


NAMES = ["Accept", "Content-Type", "Origin", "Host", "MCP-Protocol-Version", "Mcp-Session-Id"]


@settings(seeded, max_examples=300)
@given(st.dictionaries(st.sampled_from(NAMES), header_text, min_size=1, max_size=2))
def test_any_headers_get_an_answer(headers):
    response = post('{"jsonrpc": "2.0", "id": 1, "method": "ping"}', headers)
    assert (response.status_code == 200) == (b'"result"' in response.data)


@seeded
@given(st.integers(0, 200), st.characters(min_codepoint=33, max_codepoint=126))
def test_no_altered_session_id_is_taken(place, char):
    id = session("2025-11-25")
    altered = id[: place % len(id)] + char + id[place % len(id) + 1 :]
    response = post('{"jsonrpc": "2.0", "id": 1, "method": "ping"}', {"Mcp-Session-Id": altered})
    assert response.status_code == (200 if altered == id else 404)


@seeded
@given(header_text.filter(str.strip) | st.from_regex(r"1\.c\.[0-9-]{1,40}\.a{16}", fullmatch=True))
def test_any_event_id_is_refused_or_resumed(last_id):
    headers = {"Mcp-Session-Id": session("2025-11-25"), "Last-Event-ID": last_id}
    response = Client(app).get("/mcp", headers=headers | {"Accept": "text/event-stream"})
    assert response.status_code in (405, 410)  # This single-threaded client can hold no stream.


@seeded
@given(st.integers(0, 10**4), st.text(min_size=1, max_size=2))
def test_no_altered_state_is_taken(place, extra):
    state = send(app, "tools/call", name="ask")["result"]["requestState"]
    place %= state.rindex(".")
    altered = state[:place] + extra + state[place:]
    assert send(app, "tools/call", name="ask", requestState=altered)["error"]["code"] == -32602


def read(uri):
    body = {"jsonrpc": "2.0", "id": 1, "method": "resources/read", "params": {"uri": uri}}
    reply = post(json.dumps(body)).json
    return json.loads(reply["result"]["contents"][0]["text"]) if "result" in reply else None


words = st.text(st.characters(codec="utf-8", exclude_characters="/\\\0"), min_size=1, max_size=8)


@seeded
@given(words.filter("..".__ne__), words.filter("..".__ne__))
def test_a_template_reads_back_what_it_expands_to(a, b):
    for scheme in ("one", "many"):
        assert read(f"{scheme}://{quote(a, safe='')}/and/{quote(b, safe='')}.txt") == [a, b]


@settings(seeded, max_examples=400)
@given(st.lists(st.sampled_from(["..", ".", "/", "%2F", "%2e", "%5C", "a", "/and/"]), max_size=6))
def test_no_variable_leaves_its_folder(pieces):
    for scheme in ("one", "many"):
        for value in read(f"{scheme}://{''.join(pieces)}/and/b.txt") or ():
            joined = posixpath.normpath(posixpath.join("/base", value.replace("\\", "/")))
            assert (joined + "/").startswith("/base/")
