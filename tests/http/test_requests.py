"""HTTP as real clients send it."""

import base64
import json
import socket

import pytest

from tests.harness.processes import eventually
from tests.harness.sites import DJANGO, FRAMEWORKS, HOSTS, PROGRESS, UNWRAPPED, WRAPPED, tag
from tests.harness.wire import HEADERS, META, MODERN, RpcError, text

OLD = "2025-11-25"
ADD = {"jsonrpc": "2.0", "id": 1, "method": "tools/call"} | {
    "params": {"name": "add", "arguments": {"a": 1}}
}
BODY = json.dumps(ADD).encode()


def post(site, body=BODY, path="/open", **headers):
    headers = HEADERS | {name.replace("_", "-"): value for name, value in headers.items()}
    body = json.dumps(body) if isinstance(body, dict | list) else body
    return site.wire().http.post(site.url + path, content=body, headers=headers)


def added(response):
    return response.json()["result"]["structuredContent"] == {"result": 2}


def refusal(events):
    return events.response.status_code, events.next()["error"]["code"]


@pytest.mark.contract
def test_with_and_without_a_trailing_slash(site):
    assert added(post(site, path="/open"))
    assert added(post(site, path="/open/"))


@pytest.mark.parametrize(
    ("accept", "kind", "messages"),
    [
        (None, "text/event-stream", 2),
        ("*/*", "text/event-stream", 2),
        ("application/json", "application/json", 1),
        ("application/*;q=0.5, text/event-stream;q=0", "application/json", 1),
        ("text/event-stream", "text/event-stream", 2),
    ],
)
@pytest.mark.contract
def test_answers_in_a_form_that_is_accepted(site, accept, kind, messages):
    wire = site.wire()
    del wire.http.headers["accept"]
    loud = wire.post(wire.message("tools/call", name="chatter", _meta=PROGRESS), {"Accept": accept})
    assert (loud.response.headers["content-type"], len(loud.rest())) == (kind, messages)
    quiet = wire.post(wire.message("tools/list"), {"Accept": accept})
    expected = kind if accept == "text/event-stream" else "application/json"
    assert quiet.response.headers["content-type"] == expected
    assert quiet.next()["result"]["tools"]


def test_unacceptable(site):
    assert post(site, Accept="text/html").status_code == 406


def test_ways_of_saying_none(site):
    for nothing in (None, [], {}, ""):
        listing = {"jsonrpc": "2.0", "id": 1, "method": "tools/list", "params": nothing}
        assert post(site, listing).json()["result"]["tools"]
        params = {"name": "receipt", "arguments": nothing, "_meta": nothing or None}
        assert "structuredContent" in post(site, ADD | {"params": params}).json()["result"]


@pytest.mark.contract
def test_chunked_body_and_byte_order_mark(site):
    assert added(post(site, iter([BODY[:10], BODY[10:]])))
    assert added(post(site, b"\xef\xbb\xbf" + BODY, Content_Type="Application/JSON; charset=UTF-8"))


@pytest.mark.contract
def test_batches(site):
    old = site.wire("2025-03-26").connect()
    notification = {"jsonrpc": "2.0", "method": "notifications/initialized"}
    first, second = old.post([ADD, notification, ADD | {"id": 2, "method": "nope"}]).next()
    assert first["result"]["structuredContent"] == {"result": 2}
    assert (second["id"], second["error"]["code"]) == (2, -32601)
    assert old.post([notification]).response.status_code == 202
    for size in (0, 101):
        assert "1 to 100" in old.post([ADD] * size).next()["error"]["message"]
    assert "no batches" in site.wire("2025-06-18").post([ADD]).next()["error"]["message"]
    assert post(site, [ADD], MCP_Protocol_Version=MODERN).status_code == 400


@pytest.mark.parametrize("version", ["2024-11-05", "2025-03-26", "2025-06-18", OLD, "1999-01-01"])
def test_initialize_is_negotiated_from_the_body(site, version):
    result = post(site, ADD | {"method": "initialize", "params": {"protocolVersion": version}})
    assert result.json()["result"]["protocolVersion"] == (OLD if version < "2024" else version)
    assert result.json()["result"]["instructions"] == "Be kind."


@pytest.mark.contract
def test_a_notification_gets_an_empty_202(site):
    for era in (MODERN, OLD):
        response = site.wire(era).notify("notifications/anything")
        assert (response.status_code, response.content) == (202, b"")


def test_lists_of_what_there_is_none_of(site, era):
    wire = site.wire(era, path="/strict")
    assert wire.request("prompts/list")["prompts"] == []
    assert wire.request("resources/list")["resources"] == []
    assert wire.request("resources/templates/list")["resourceTemplates"] == []


def test_discovery_tells_only_what_is_real(site):
    found = site.wire(path="/strict").request("server/discover")
    assert set(found["capabilities"]) == {"tools", "logging"}
    assert found["_meta"][META + "serverInfo"]["name"] == "strict"
    assert site.wire(path="/new").request("server/discover")["supportedVersions"] == [MODERN]


def test_older_versions_can_be_turned_off(site):
    with pytest.raises(RpcError) as caught:
        site.wire(OLD, path="/new").connect()
    assert (caught.value.status, caught.value.data["supported"]) == (400, [MODERN])
    assert post(site, path="/new").status_code == 400
    assert post(site, path="/recent").is_error
    stream = site.wire().open("GET", site.url + "/recent", {"Accept": "text/event-stream"})
    assert stream.response.status_code == 405
    assert site.wire(OLD, path="/recent").value("add", a=1) == 2


@pytest.mark.contract
def test_origins(site):
    assert added(post(site, Host="shop.example"))
    assert added(post(site, Origin=site.url))
    for origin in ("https://elsewhere.example", "null", site.url + "0", "https://app.example"):
        response = post(site, Origin=origin)
        assert (response.status_code, "allowed_origins" in response.text) == (403, True)
    # Origin and Host agree under DNS rebinding. Only the Django site has a list of hosts.
    own = post(site, Host="shop.example", Origin="https://shop.example")
    assert own.status_code == (200 if site.host in DJANGO else 403)


@pytest.mark.hosts(*DJANGO)
def test_djangos_trusted_origins_are_listed(site):
    assert added(post(site, Origin="https://a.trusted.example"))
    assert post(site, Origin="https://untrusted.example").status_code == 403


@pytest.mark.contract
def test_json_must_say_that_it_is(site):
    for kind in ("text/plain", "text/plain; application/json", "application/x-www-form-urlencoded"):
        assert post(site, Content_Type=kind).status_code == 415


@pytest.mark.contract
def test_preflight_comes_before_the_login(site):
    origin = {"Origin": "https://app.example"}
    asking = origin | {"Access-Control-Request-Headers": "mcp-param-region"}
    response = site.wire().http.options(site.url + "/mcp", headers=asking)
    allowed = response.headers["access-control-allow-headers"].lower()
    assert (response.status_code, "mcp-param-region" in allowed) == (204, True)
    assert "mcp-session-id" in allowed
    wire = site.wire(user="bob", headers=origin)
    for meta in ({}, PROGRESS):
        headers = wire.start("tools/call", name="chatter", _meta=meta).response.headers
        assert headers["access-control-allow-origin"] == "https://app.example"
        assert "Mcp-Session-Id" in headers["access-control-expose-headers"]
    assert "access-control-allow-origin" in post(site, path="/mcp", **origin).headers


@pytest.mark.contract
def test_opened_in_a_browser(site):
    def visit(path):
        return site.wire().http.get(site.url + path, headers={"Accept": "text/html,*/*;q=0.8"})

    for page in map(visit, ("/open", "/open/sse")):
        assert (page.status_code, "MCP client" in page.text) == (200, True)
        assert page.headers["content-type"].startswith("text/html")
    # A guard that redirects to a login page does so from the home page's own URL.
    refused = visit("/mcp")
    assert "MCP client" in refused.text
    assert (refused.status_code, refused.headers.get("location")) in [
        (401, None),
        (303, "/mcp/pages/home"),
    ]


def raw(site, path, length, body):
    connection = socket.create_connection(("127.0.0.1", site.workers[0].port), 10)
    head = f"POST {path} HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: application/json\r\n"
    connection.sendall(f"{head}Content-Length: {length}\r\n\r\n".encode() + body)
    return connection


@pytest.mark.contract
def test_a_disconnect_in_mid_body(site):
    gate = tag()
    call = ADD | {"params": {"name": "purge", "arguments": {"tag": gate}}}
    raw(site, "/open", 1000, json.dumps(call).encode()).close()
    assert added(post(site))
    assert site.journal(gate) == []


@pytest.mark.contract
def test_large_bodies(site):
    large = "x" * (16 * 2**20 - 1000)
    assert site.wire().value("echo", text=large) == large
    assert added(post(site, BODY.ljust(1000), "/strict"))
    for body in (BODY.ljust(1001), iter([BODY, b" " * 1000])):
        response = post(site, body, "/strict")
        assert (response.status_code, "max_body_size" in response.text) == (413, True)


# Django's own ASGI handler stores every body before any view runs.
@pytest.mark.hosts(*[host for host in HOSTS if host != "django-asgi"])
def test_a_body_far_over_the_limit_is_not_read(site):
    for path, status in (("/open", b"413"), ("/mcp", b"401")):
        with raw(site, path, 48 * 2**20 + 1, b"{") as connection:
            assert connection.recv(12) == b"HTTP/1.1 " + status


@pytest.mark.parametrize("era", ["2025-11-25", "sse"])
def test_large_bodies_in_a_session(site, era):
    large, wire = "x" * (16 * 2**20 - 1000), site.wire(era)
    assert wire.value("echo", text=large) == large


@pytest.mark.parametrize(
    ("body", "code"),
    [
        (b"", -32700),
        (b"{nope", -32700),
        (b'{"jsonrpc":"2.0","id":1,"method":"\xff"}', -32700),
        (b'{"params":' + b"[" * 100_000, -32700),
        (b"7", -32600),
        (b"[7]", -32600),
        ({}, -32600),
        (ADD | {"jsonrpc": "1.0"}, -32600),
        (ADD | {"id": None}, -32600),
        (ADD | {"id": True}, -32600),
        (ADD | {"id": {}}, -32600),
        (ADD | {"method": 7}, -32600),
        (ADD | {"params": 7}, -32602),
        (ADD | {"params": {}}, -32602),
        (ADD | {"params": {"name": ["add"]}}, -32602),
        (ADD | {"params": {"name": "add", "_meta": 7}}, -32602),
        (ADD | {"params": {"name": "nope"}}, -32602),
        (ADD | {"method": "nope"}, -32601),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_malformed_input(site, body, code):
    response = post(site, body)
    assert (response.status_code < 500, response.json()["error"]["code"]) == (True, code)


def test_deeply_nested_arguments(site):
    for depth in (300, 900):
        body = BODY.replace(b'"a": 1', b'"a": ' + b"[" * depth + b"]" * depth)
        answer = post(site, body).json()
        assert "error" in answer or answer["result"]["isError"]
        assert "Internal" not in str(answer)


@pytest.mark.contract
def test_the_headers_of_2026(site):
    wire = site.wire()
    message = wire.message("tools/call", name="add", arguments={"a": 1})
    for name in ("MCP-Protocol-Version", "Mcp-Method", "Mcp-Name"):
        for value in (None, "2030-01-01"):
            assert refusal(wire.post(message, {name: value})) == (400, -32020)
    assert "result" in wire.post(message, {"Mcp-Name": "=?base64?YWRk?="}).next()
    assert refusal(wire.post(wire.message("ping"))) == (404, -32601)
    future = wire.message("tools/list", _meta={META + "protocolVersion": "2030-01-01"})
    assert refusal(wire.post(future, {"MCP-Protocol-Version": "2030-01-01"})) == (400, -32022)
    for key, value in (("clientCapabilities", None), ("logLevel", "loud")):
        assert refusal(wire.post(wire.message("tools/list", _meta={META + key: value}))) == (
            400,
            -32602,
        )


@pytest.mark.parametrize(
    ("arguments", "region", "shard", "fits"),
    [
        ({"region": "eu"}, "eu", None, True),
        ({"region": "é"}, f"=?base64?{base64.b64encode('é'.encode()).decode()}?=", None, True),
        ({"region": "eu", "shard": 4}, "eu", "4.0", True),
        ({"region": "eu", "shard": None}, "eu", None, True),
        ({"region": "eu", "shard": 0}, "eu", None, False),
        ({"region": "eu"}, "eu", "4", False),
        ({"region": "eu"}, "us", None, False),
        ({"region": "eu"}, None, None, False),
        ('{"region": "eu"}', None, None, False),
    ],
)
def test_arguments_repeated_in_headers(site, arguments, region, shard, fits):
    wire = site.wire()
    message = wire.message("tools/call", name="routed", arguments=arguments)
    answer = wire.post(message, {"Mcp-Param-Region": region, "Mcp-Param-Shard": shard}).next()
    assert not answer["result"].get("isError") if fits else answer["error"]["code"] == -32020


@pytest.mark.parametrize("era", ["2025-03-26", "sse"])
def test_an_older_message_cannot_pass_under_headers_that_say_otherwise(site, era):
    wire, mark = site.wire(era).connect(), tag()
    purge = wire.message("tools/call", name="purge", arguments={"tag": mark})
    routed = wire.message("tools/call", name="routed", arguments={"region": "eu"})
    initialize = wire.message("initialize", protocolVersion="2025-03-26")
    modern = {"MCP-Protocol-Version": MODERN}
    for message, headers in [
        ([purge], modern | {"Mcp-Method": "tools/call", "Mcp-Name": "add"}),
        ([purge], modern),
        (initialize, modern | {"Mcp-Name": "add"}),
        (purge, {"Mcp-Name": "add"}),
        (purge, {"Mcp-Method": "tools/list"}),
        ([ADD, {}, purge], {"Mcp-Name": "add"}),
        ({"jsonrpc": "2.0", "id": "a-b", "result": {}}, {"Mcp-Method": "tools/list"}),
        (routed, {"Mcp-Param-Region": "us"}),
        ([routed], {"Mcp-Param-Shard": "1"}),
    ]:
        assert refusal(wire.post(message, headers)) == (400, -32020), headers
    assert site.journal(mark) == []
    truthful = {"Mcp-Method": "tools/call", "Mcp-Name": "routed", "Mcp-Param-Region": "eu"}
    events = wire.post(routed, truthful)
    assert text(wire.finish(wire.stream or events)) == "eu"


def test_a_client_that_offers_2026_in_initialize_is_given_an_older_version(site):
    offer = ADD | {"method": "initialize", "params": {"protocolVersion": MODERN}}
    assert post(site, offer, MCP_Protocol_Version=MODERN).json()["result"]["protocolVersion"] == OLD


@pytest.mark.contract
def test_prefixes_and_path_parameters(site, era):
    assert site.wire(era, path="/nested/mcp").value("add", a=1) == 2
    tenant = site.wire(era, "bob", "/t/acme/mcp")
    assert tenant.value("whoami")["path"] == {"tenant": "acme"}


@pytest.mark.contract
def test_old_clients_may_open_the_endpoint_itself(site):
    stream = site.wire().open("GET", site.url + "/nested/mcp", {"Accept": "text/event-stream"})
    assert stream.next().startswith("/nested/mcp/messages?session_id=")


@pytest.mark.hosts(*FRAMEWORKS)
def test_it_is_a_route_like_any_other(site):
    assert site.wire().value("reverse") == "/t/acme/mcp"
    for meta in ({}, PROGRESS):
        headers = site.wire().start("tools/call", name="chatter", _meta=meta).response.headers
        # The head of a reply that streams has gone before middleware gets to add to it.
        assert ("x-middleware" in headers) == (not meta or site.host in UNWRAPPED)


@pytest.mark.hosts("flask", *DJANGO)
def test_csrf_protection_stays_on_elsewhere(site):
    assert post(site, path="/page").status_code in (400, 403)


@pytest.mark.contract
def test_rate_limit(site):
    wire, other = site.wire(user=tag(), path="/limited"), site.wire(user=tag(), path="/limited")
    assert [wire.value("add", a=n) for n in range(5)] == [1, 2, 3, 4, 5]
    with pytest.raises(RpcError) as caught:
        wire.call("add", a=1)
    assert (caught.value.status, int(caught.value.headers["retry-after"]) > 0) == (429, True)
    assert other.value("add", a=1) == 2


@pytest.mark.hosts(*WRAPPED)  # It waits for progress to know that the calls have started.
def test_calls_in_flight_are_capped(site):
    gate, wire = tag(), site.wire(path="/strict")
    call = {"name": "gated_async", "arguments": {"gate": gate}, "_meta": PROGRESS}
    running = [wire.start("tools/call", **call) for _ in range(3)]
    with pytest.raises(RpcError) as caught:
        wire.call("add", a=1)
    assert (caught.value.status, caught.value.headers["retry-after"]) == (503, "1")
    site.open_gate(gate)
    assert all("result" in events.rest()[-1] for events in running)
    assert eventually(lambda: wire.value("add", a=1)) == 2
