import json
import socket
import subprocess
import sys
import time

import pytest

from tests.cli.stub import head, reply, stub
from tests.harness.processes import ROOT, Process, free_port
from tests.harness.wire import MODERN, Wire
from tests.stdio.peers import APP, COMMAND, OLDER, Child

KEY = ("--header", "Authorization: Bearer key")
FOREIGN = """
from {module} import {kind}
server = {kind}("foreign")

@server.tool()
def double(n: int) -> int:
    return 2 * n
"""


def process(*words, **options):
    return subprocess.run([*COMMAND, *words], cwd=ROOT, capture_output=True, text=True, **options)


def test_list_a_module():
    found = json.loads(process("list", APP, "--json").stdout)
    assert found["tools"][0]["inputSchema"]["required"] == ["a", "b"]
    assert found["resourceTemplates"][0]["uriTemplate"] == "notes://{name}"


def test_list_as_tables(command, deployed):
    rows = [
        " ".join(row.split()) for row in command("list", deployed.url + "/mcp").stdout.split("\n")
    ]
    assert "add a: integer Add two numbers." in rows
    assert "echo text: string Repeat [bold]text[/bold]." in rows
    assert {"times?: integer", "note notes://{name}", "greet name"} <= set(rows)


@pytest.mark.parametrize(
    ("words", "output"),
    [
        (["add", "a=1", "b=2"], "3\n"),
        (["add", '{"a": 1}', "b=2"], "3\n"),
        (["echo", "text=007", "times=2"], "007007\n"),
        (["echo", "text=a=b"], "a=b\n"),
        (["whoami"], "ann\n"),
    ],
)
def test_call(command, deployed, words, output):
    done = command("call", deployed.url + "/keyed", *words, *KEY)
    assert (done.exit_code, done.stdout) == (0, output)


@pytest.mark.parametrize("path", ["/mcp", "/mcp/sse"])
def test_call_keeps_progress_and_questions_out_of_its_json(command, deployed, path):
    counted = command("call", deployed.url + path, "count", "to=2", "--json")
    assert json.loads(counted.stdout)["content"][0]["text"] == "done"
    assert {"1/2", "2/2", "warning: counted"} <= set(counted.stderr.splitlines())
    asked = command("call", deployed.url + path, "delete", "--json", input="y\n")
    assert json.loads(asked.stdout)["content"][0]["text"] == "deleted"
    assert "Delete it?" in asked.stderr


@pytest.mark.parametrize("path", ["/mcp", "/mcp/sse"])
def test_call_takes_a_large_result_from_a_stream(command, deployed, path):
    assert len(command("call", deployed.url + path, "dump", "size=3000000").stdout) == 3000001


def test_a_legacy_server_that_refuses_a_message():
    def answer(request):
        if request.command == "POST":
            yield from reply(403, {})
            return
        yield head(200, "text/event-stream")
        yield b"event: \x1b[2J\ndata: -\n\nevent: endpoint\ndata: /messages?key=hunter2\n\n"
        for _ in range(600):
            time.sleep(0.1)
            yield b":\n\n"

    with stub(answer) as url:
        done = process("call", url + "/sse", "add", "--timeout=20")
    assert "\x1b" not in done.stderr and "hunter2" not in done.stderr
    assert done.returncode == 1 and "HTTP 403" in done.stderr


def test_call_draws_a_bar_on_a_terminal(deployed, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    done = process("call", deployed.url + "/mcp", "count", "to=4")
    assert done.stdout == "done\n" and "100%" in done.stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["call", "{url}/mcp", "fail"], "No luck.\\x1b[2J"),
        (["call", "{url}/mcp", "delete"], "dismissed the question"),
        (["call", "{url}/mcp", "ad"], "Did you mean 'add'?"),
        (["call", "{url}/mcp", "add", "1"], "Expected name=value"),
        (["call", "{url}/mcp", "nap", "seconds=30", "--timeout=0.3"], "no answer in time"),
        (["list", "{url}/keyed"], "wants a login (401)"),
        (["list", "{url}/keyed", "--header", "Authorization: Bearer x"], "(401). Authentication"),
        (["list", "{url}/keyed/sse?key=hunter2"], "wants a login (401)"),
        (["list", "{url}/nothing/sse?key=hunter2"], "HTTP 404"),
        (["list", "{url}/nothing"], "HTTP 404"),
        (["list", "{url}/mcp", "--header", "Bearer hunter2"], "'Name: value'"),
        (["check", "shop.example"], "Expected a URL"),
        (["serve", "nothing:mcp"], "There is no module 'nothing'"),
        (["serve", "nothing.py"], "There is no file nothing.py"),
        (["serve", "tests.stdio.app:server"], "Did you mean tests.stdio.app:mcp?"),
        (["serve", "tests.stdio.app:build"], "is a function, not a server"),
        (["config", "no-such-program", "x"], "There is no program"),
    ],
)
def test_failures_are_named(command, deployed, words, message):
    done = command(*(word.format(url=deployed.url) for word in words))
    assert done.exit_code and message in done.stderr
    assert done.stdout == "" and "hunter2" not in done.stderr


def test_serve_listens_on_loopback_alone():
    port = free_port()
    with Process([*COMMAND, "serve", APP, f"--port={port}"], port) as server:
        with Wire(server.url + "/mcp") as wire:
            assert wire.value("add", a=1, b=2) == 3
        assert f"{server.url}/mcp" in server.log
        if sys.platform == "linux":  # There, a wildcard listener would hold this address too.
            socket.create_server(("127.0.0.2", port)).close()


def test_config_for_a_url(command):
    done = command("config", "https://shop.example/mcp", *KEY)
    entry = {"type": "http", "url": "https://shop.example/mcp"}
    entry["headers"] = {"Authorization": "Bearer key"}
    assert json.loads(done.stdout) == {"mcpServers": {"shop.example": entry}}


@pytest.mark.parametrize(
    "words",
    [
        [APP],
        ["tests/stdio/app.py"],
        ["--", *COMMAND, "stdio", "tests/stdio/app.py"],
        ["--bridge", "{url}/keyed", *KEY],
    ],
)
def test_what_config_prints_starts_from_any_folder(command, deployed, tmp_path, words):
    done = command("config", "--name=mine", *(word.format(url=deployed.url) for word in words))
    entry = json.loads(done.stdout)["mcpServers"]["mine"]
    with Child(OLDER, [entry["command"], *entry["args"]], tmp_path, entry.get("env")) as child:
        assert child.value("add", a=1, b=2) == 3


@pytest.mark.parametrize(
    ("module", "kind"), [("mcp.server.mcpserver", "MCPServer"), ("fastmcp", "FastMCP")]
)
def test_a_server_of_another_library(tmp_path, module, kind):
    (tmp_path / "foreign.py").write_text(FOREIGN.format(module=module, kind=kind))
    with Child(MODERN, [*COMMAND, "stdio", "foreign:server"], tmp_path) as child:
        assert child.value("double", n=4) == 8
        assert child.rest() == []
        assert child.process.wait(30) == 0


@pytest.mark.parametrize("package", ["click", "mcp"])
def test_without_the_extra_it_says_what_to_install(package):
    code = f"import sys; sys.modules[{package!r}] = None; import mcp_asgi.__main__"
    done = subprocess.run([sys.executable, "-c", code, "list", APP], capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr.endswith("pip install 'mcp-asgi[cli]'\n") and "Traceback" not in done.stderr
