"""Other people's servers behind a Django login, on several workers, and through the bridge."""

import asyncio
import json
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest
from mcp import Client, StdioServerParameters
from mcp_types import ElicitResult

from tests.gateway.support import BOTH, COMMAND, EVERYTHING, HERE, SAMPLE, heard, listen, names
from tests.harness import processes
from tests.harness.matrix import mainly
from tests.harness.processes import ROOT
from tests.harness.wire import ERAS, MODERN, RpcError, Wire, accept, text

SITE = "tests.gateway.django_site"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Two gunicorn workers and a uvicorn. nginx sends each request to the other server."""
    database = tmp_path_factory.mktemp("site") / "db"
    env = {"SITE_DB": str(database), "NODE": processes.node(), "EVERYTHING": str(EVERYTHING)}
    command = [sys.executable, "-m", SITE]
    ann, bob = subprocess.check_output(command, env=os.environ | env, cwd=ROOT, text=True).split()
    workers = ("--workers", "2", "--preload")
    with (
        processes.serve("gthread", f"{SITE}:wsgi_application", *workers, env=env) as wsgi,
        processes.serve("uvicorn", f"{SITE}:asgi_application", env=env) as asgi,
        processes.nginx([wsgi.port, asgi.port], "proxy_http_version 1.1;") as nginx,
    ):
        urls = {"wsgi": wsgi.url, "asgi": asgi.url, "both": nginx.url}
        yield SimpleNamespace(**urls, ann={"Cookie": ann}, bob={"Cookie": bob})
        assert "Traceback" not in wsgi.log + asgi.log


@pytest.fixture(params=ERAS)
def ann(request, site):
    with Wire(site.both + "/mcp", request.param, site.ann) as client:
        yield client


def test_the_login_comes_first(site):
    for path in ("/mcp", "/alone"):
        with Wire(site.wsgi + path) as nobody, pytest.raises(RpcError) as refusal:
            nobody.request("tools/list")
        assert refusal.value.status == 401
    with Wire(site.wsgi + "/mcp", headers=site.bob) as bob:
        assert names(bob) == [
            "worker",
            "fast_whoami",
            "fast_rename",
            "fast_users",
            "fast_users_async",
            "fast_welcome",
        ]
        assert bob.value("fast_whoami") == "bob"
        assert text(bob.call("all_echo", message="x")) == "Permission denied."


@pytest.mark.parametrize("host", ["wsgi", "asgi"])
def test_a_fastmcp_server_mounted_as_it_is(site, host):
    with Wire(getattr(site, host) + "/alone", headers=site.ann) as client:
        assert client.value("whoami") == "ann"
        assert client.value("rename", answers=[accept(name="Anne")]) == "Anne, once ann"


@pytest.mark.parametrize("host", ["wsgi", "asgi"])
@pytest.mark.parametrize("tool", ["users", "users_async"])
def test_its_handlers_are_told_to_be_ported_if_they_use_the_orm(site, host, tool):
    with Wire(getattr(site, host) + "/alone", headers=site.ann) as client:
        for _ in range(2):
            result = client.call(tool)
            assert result["isError"] and "Port the handler" in text(result)
        assert client.value("whoami") == "ann"


def test_fastmcp_asks_across_workers(ann):
    assert ann.value("worker") != ann.value("worker")
    for _ in range(2):  # Each server gets to hold the call.
        assert ann.value("fast_rename", answers=[accept(name="Annie")]) == "Annie, once ann"
        assert ann.value("fast_welcome", answers=[accept(name="Ann")]) == "Welcome, Ann"
        assert ann.value("fast_whoami") == "ann"


@pytest.fixture(params=ERAS)
def rootless(request, site):
    """server-everything asks for roots unprompted, in whichever call happens to be running."""
    capabilities = {"elicitation": {}, "sampling": {}}
    with Wire(site.both + "/mcp", request.param, site.ann, capabilities=capabilities) as client:
        yield client


def test_server_everything(rootless):
    client = rootless
    assert {"all_echo", "all_trigger-sampling-request"} <= set(names(client))
    assert "all_get-roots-list" not in names(client)  # It sees the client's own capabilities.
    assert client.value("all_echo", message="hi") == "Echo: hi"
    assert client.value("all_get-structured-content", location="Chicago")["temperature"]
    assert "image" in [block["type"] for block in client.call("all_get-tiny-image")["content"]]
    listed = client.request("resources/list")["resources"][0]["uri"]
    for uri in (listed, "demo://resource/dynamic/text/3"):
        assert client.request("resources/read", uri=uri)["contents"][0]["text"]
    prompt = client.request("prompts/get", name="all_args-prompt", arguments={"city": "Oslo"})
    assert "Oslo" in prompt["messages"][0]["content"]["text"]
    found = client.request(
        "completion/complete",
        ref={"type": "ref/prompt", "name": "all_completable-prompt"},
        argument={"name": "department", "value": "Eng"},
    )
    assert found["completion"]["values"] == ["Engineering"]

    slow = "all_trigger-long-running-operation"
    client.call(slow, _meta={"progressToken": "p"}, duration=0.1, steps=2)
    reports = [each for each in client.notifications if each["method"].endswith("progress")]
    assert [each["params"]["progress"] for each in reports] == [1, 2]
    assert "Hello" in client.value("all_trigger-sampling-request", answers=[SAMPLE], prompt="Hi")
    assert "Ann" in client.value("all_trigger-elicitation-request", answers=[accept(name="Ann")])


@pytest.mark.parametrize("era", BOTH)
def test_updates_from_server_everything(site, era):
    uri = "demo://resource/dynamic/text/1"
    with Wire(site.asgi + "/mcp", era, site.ann, capabilities={}) as client:
        events = listen(client, uri)
        client.value("all_toggle-subscriber-updates")
        assert heard(events, "notifications/resources/updated")["params"]["uri"] == uri


def bridge_to(site):
    return [*COMMAND, "bridge", site.both + "/mcp", "--header", f"Cookie: {site.ann['Cookie']}"]


@pytest.mark.parametrize("era", mainly(BOTH, MODERN))
def test_the_python_client_through_the_bridge(site, era):
    async def answer(context, params):
        return ElicitResult(action="accept", content={"name": "Py"})

    async def use():
        command, *args = bridge_to(site)
        parameters = StdioServerParameters(command=command, args=args, cwd=ROOT)
        mode, reports = "auto" if era == MODERN else "legacy", []

        async def report(progress, total, message):
            reports.append(progress)

        async with Client(parameters, mode=mode, elicitation_callback=answer) as client:
            assert client.protocol_version == era
            assert "all_echo" in [tool.name for tool in (await client.list_tools()).tools]
            renamed = await client.call_tool("fast_rename", progress_callback=report)
            assert (renamed.content[0].text, reports) == ("Py, once ann", [1])
            read = await client.read_resource("demo://resource/dynamic/text/2")
            assert "Resource 2" in read.contents[0].text
            assert (await client.get_prompt("all_simple-prompt")).messages

    asyncio.run(use())


@pytest.mark.parametrize("era", mainly(BOTH, BOTH[1]))
def test_the_typescript_client_through_the_bridge(site, era):
    command = [processes.node(), "--input-type=module", "-", era, *bridge_to(site)]
    script = (HERE / "client.mjs").read_text()
    output = subprocess.check_output(
        command, input=script, cwd=ROOT / "tests/node", text=True, timeout=100
    )
    seen = json.loads(output)
    assert "all_echo" in seen.pop("tools")
    assert "Resource 2" in seen.pop("read")
    assert seen == {"version": era, "renamed": "Ts, once ann", "progress": [1], "prompts": 1}
