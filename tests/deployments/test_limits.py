"""Each stated limit from both sides, in a process whose memory and CPU time are capped."""

import json
import resource

import pytest

from tests.harness.sites import PROGRESS, Site, tag
from tests.harness.wire import HEADERS, META, RpcError, text

MIB = 2**20
pytestmark = pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")


@pytest.fixture(scope="module")
def site():
    with Site("asgi", MALLOC_ARENA_MAX="1") as site:
        pid = site.workers[0].popen.pid
        resource.prlimit(pid, resource.RLIMIT_DATA, (700 * MIB, 700 * MIB))
        resource.prlimit(pid, resource.RLIMIT_CPU, (90, 90))
        yield site
        assert "Traceback" not in site.log


def post(site, body):
    return site.wire().http.post(site.url + "/open", content=body, headers=HEADERS)


def call(name, arguments, id=1):
    head = json.dumps({"jsonrpc": "2.0", "id": id, "method": "tools/call"})[:-1]
    return f'{head}, "params": {{"name": "{name}", "arguments": {arguments}}}}}'


def test_body(site):
    assert "result" in post(site, call("add", '{"a": 1}').ljust(16 * MIB)).json()
    assert post(site, b" " * (16 * MIB + 1)).status_code == 413
    assert post(site, (b" " * MIB for _ in range(100))).status_code == 413


def test_nesting(site):
    def nested(depth):
        return post(site, call("depth", '{"value": ' + "[" * depth + "]" * depth + "}")).json()

    assert nested(190)["result"]["structuredContent"] == {"result": 190}
    assert nested(1_000_000)["error"]["code"] == -32700


def test_id(site):
    assert post(site, call("add", '{"a": 1}', "x" * 1024)).json()["id"] == "x" * 1024
    assert post(site, call("add", '{"a": 1}', "x" * MIB)).json()["id"] is None


def test_batch(site):
    def batch(size):
        return post(site, "[" + ",".join(call("add", '{"a": 1}', n) for n in range(size)) + "]")

    assert len(batch(100).json()) == 100
    assert batch(30_000).status_code == post(site, "[" + "{}," * MIB + "{}]").status_code == 400


def test_subscriptions(site):
    def listen(count, length=12):
        uris = [f"files://{n}".ljust(length, "x") for n in range(count)]
        wanted = {"resourceSubscriptions": uris}
        return site.wire().start("subscriptions/listen", notifications=wanted).next()

    assert len(listen(1000, 250)["params"]["notifications"]["resourceSubscriptions"]) == 1000
    assert "1000 subscriptions" in listen(150_000)["error"]["message"]
    assert "250000 characters" in listen(1000, 4000)["error"]["message"]


def test_subscriptions_of_a_session(site):
    wire = site.wire("2025-11-25")
    assert wire.request("resources/subscribe", uri="files://".ljust(250_000, "x")) == {}
    with pytest.raises(RpcError, match="250000 characters"):
        wire.request("resources/subscribe", uri="files://more")


@pytest.mark.parametrize(
    "arguments",
    [
        '{"to": {"city": "a"}, "parcels": [' + "{}," * 1_300_000 + "{}]}",
        '{"to": {"city": "a"}, "parcels": [' + '{"weight":true},' * 250_000 + "{}]}",
        "{" + "".join(f'"k{n}":0,' for n in range(300_000)) + '"to": {"city": "a"}}',
        '{"' + "k" * 4_000_000 + '": 0}',
    ],
    ids=["missing", "mistyped", "unknown", "long name"],
)
def test_a_body_full_of_mistakes_gets_a_short_error(site, arguments):
    result = post(site, call("ship", arguments)).json()["result"]
    assert (result["isError"], len(text(result)) < 5000) == (True, True)


def test_a_body_full_of_good_items(site):
    parcels = [{"weight": "1"}] * 200_000
    assert site.wire().value("ship", to={"city": "a"}, parcels=parcels).count("1.0") == 200_000


def test_a_reader_that_stalls_costs_bounded_memory_and_gets_its_result(site):
    wire, mark = site.wire(), tag()
    meta = PROGRESS | {META + "logLevel": "info"}
    message = wire.message("tools/call", name="flood", arguments={"tag": mark}, _meta=meta)
    with wire.http.stream("POST", wire.url, json=message, headers=wire.headers(message)) as reply:
        site.wait_until(mark, "done")  # It has written a gigabyte, and we have read none.
        body = reply.read()
    assert (len(body) < 64 * MIB, b'"text":"flooded"' in body[-500:]) == (True, True)
    assert "It loses log messages" in site.log


def test_state_of_any_length(site):
    with pytest.raises(RpcError, match="not issued"):
        site.wire().request("tools/call", name="survey", requestState="1." + "a." * MIB)
