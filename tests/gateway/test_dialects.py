"""Each client's own file, read as that client reads it."""

import json
import os
import sys
import threading

import pytest

from mcp_asgi import McpError
from mcp_asgi.gateway import bridge, stop
from mcp_asgi.gateway.config import read_config
from mcp_asgi.testing import Client
from tests.cli.stub import reply, stub
from tests.harness.wire import MODERN
from tests.stdio.peers import COMMAND, Child

URL = "http://127.0.0.1/mcp"
CODEX = """
model = "any"

[projects."/somewhere"]
trust_level = "trusted"

[mcp_servers.local]
command = "sh"
args = ["-c", "echo ${UNSET}"]
env = { MODE = "quiet" }
env_vars = ["TOKEN", "UNSET", { name = "TEAM" }]
cwd = "tools"
startup_timeout_sec = 40
tool_timeout_sec = 1.5
enabled_tools = ["a", "b"]
disabled_tools = ["b"]

[mcp_servers."the shop"]
url = "http://127.0.0.1/mcp"
bearer_token_env_var = "TOKEN"
http_headers = { X-Region = "eu" }
env_http_headers = { X-Team = "TEAM", X-Absent = "UNSET" }
startup_timeout_ms = 500

[mcp_servers.off]
command = "run"
enabled = false
"""


@pytest.fixture
def write(tmp_path, monkeypatch):
    """The home folder is `home`, and the bridge starts in `elsewhere`."""
    for name, value in {"TOKEN": "t", "TEAM": "red", "HOME": str(tmp_path / "home")}.items():
        monkeypatch.setenv(name, value)
    for name in ("UNSET", "CLAUDE_PROJECT_DIR"):
        monkeypatch.delenv(name, raising=False)
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")

    def write(name, document):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(document if isinstance(document, str) else json.dumps(document))
        return path

    yield write
    stop()  # Or an upstream that has failed would go on trying.


@pytest.mark.parametrize("name", ["config.toml", "CONFIG.TOML"])
def test_codex(write, tmp_path, caplog, name):
    path = write(f"shop/.codex/{name}", CODEX)
    local = {"env": {"MODE": "quiet", "TOKEN": "t", "TEAM": "red"}, "cwd": tmp_path / "shop/tools"}
    local |= {"wait": 40, "timeout": 1.5, "tools": ["a", "b"], "exclude_tools": ["b"]}
    headers = {"X-Region": "eu", "X-Team": "red", "Authorization": "Bearer t"}
    assert read_config(path) == {
        "local": (["sh", "-c", "echo ${UNSET}"], local),
        "the_shop": (URL, {"headers": headers, "transport": None, "wait": 0.5}),
    }
    bridge(config=path)
    assert not caplog.messages


@pytest.mark.parametrize("folder", ["shop", "shop/src"])
def test_claude_code_adds_the_current_projects_servers(
    write, tmp_path, monkeypatch, caplog, folder
):
    write("shop/.git/HEAD", "")
    write("shop/src/app.py", "")
    own = {"both": {"command": "own", "timeout": 2000}}
    projects = {
        str(tmp_path / "shop"): {"mcpServers": own, "disabledMcpServers": ["off"]},
        str(tmp_path / "blog"): {"mcpServers": {"foreign": {"url": URL}}},
        str(tmp_path / "idle"): {"mcpServers": {}},
    }
    servers = {name: {"url": URL} for name in ("mine", "both", "off")}
    path = write("home/.claude.json", {"mcpServers": servers, "projects": projects})
    monkeypatch.chdir(tmp_path / folder)
    found = read_config(path)
    assert [*found] == ["mine", "both"]
    assert found["both"] == (["own"], {"env": {}, "cwd": tmp_path / folder, "timeout": 2})
    [warning] = caplog.messages
    assert "blog" in warning and "idle" not in warning


@pytest.mark.parametrize(
    ("file", "project"),
    [
        ("shop/.vscode/mcp.json", "shop"),
        ("shop/.cursor/mcp.json", "shop"),
        ("shop/.mcp.json", "shop"),
        (".dotfiles/.mcp.json", ".dotfiles"),
        ("home/.cursor/mcp.json", "elsewhere"),
        ("home/.config/Code/User/mcp.json", "elsewhere"),
    ],
)
def test_commands_run_in_the_project(write, tmp_path, file, project):
    write(f"{project}/.env", "A=1")
    words = ["${workspaceFolderBasename}", "${workspaceFolder}${/}a", "${CLAUDE_PROJECT_DIR}"]
    servers = {"a": {"command": words, "envFile": ".env"}, "b": {"command": "run", "cwd": "src"}}
    found, folder = read_config(write(file, {"servers": servers})), tmp_path / project
    assert found["a"] == ([project, f"{folder}/a", str(folder)], {"env": {"A": "1"}, "cwd": folder})
    assert found["b"][1]["cwd"] == folder / "src"


def test_a_projects_own_entry_for_the_bridge_is_left_out(write):
    own = {"command": "mcp-asgi", "args": ["bridge", "--config", ".mcp.json"]}
    assert [*read_config(write("shop/.mcp.json", {"all": own, "a": {"url": URL}}))] == ["a"]


def test_vs_code_adds_to_the_path(write):
    path = write("shop/.vscode/mcp.json", {"a": {"command": "run", "env": {"PATH": "/opt"}}})
    assert read_config(path)["a"][1]["env"] == {"PATH": os.environ["PATH"] + ":/opt"}


@pytest.mark.parametrize(
    ("file", "env"), [("claude_desktop_config.json", {}), ("mcp.json", {"UNSET": "Bearer t"})]
)
def test_a_variable_that_the_command_expands_itself(write, file, env):
    words = ["mcp-remote", "--header", "Authorization:${UNSET}"]
    assert read_config(write(file, {"a": {"command": words, "env": env}}))["a"][0] == words


def test_copilots_tools_and_opencodes_variables(write):
    entry = {"url": URL, "headers": {"K": "{env:TOKEN}"}}
    found = read_config(
        write("a.json", {"a": entry | {"tools": ["*"]}, "b": entry | {"tools": []}})
    )
    assert found["a"][1] == {"headers": {"K": "t"}, "transport": None}
    assert found["b"][1]["tools"] == []


def test_a_headers_helper_runs_again_when_its_token_is_refused(write, sdk_url):
    write("shop/token", '{"X-Key": "fresh"}')
    helper = 'echo "$CLAUDE_CODE_MCP_SERVER_NAME" >> runs; cat "${CLAUDE_PROJECT_DIR}/token"'
    entry = {"url": sdk_url + "/mcp", "headers": {"x-key": "old"}, "headersHelper": helper}
    path = write("shop/.mcp.json", {"mcpServers": {"a": entry}})
    client = Client(bridge(config=path), user="ann")
    assert [client.call("a_header", name="x-key").text for _ in range(2)] == ["fresh"] * 2
    assert (path.parent / "runs").read_text() == "a\n"

    renewed = threading.Event()

    def refuse(request):
        if request.headers["X-Key"] == "renewed":
            renewed.set()
        write("shop/token", '{"X-Key": "renewed"}')
        return reply(401, {})

    with stub(refuse) as url:
        with pytest.raises(McpError, match="HTTP 401"):
            Client(bridge(config=write("shop/.mcp.json", {"a": entry | {"url": url}}))).tools()
        assert renewed.wait(10)


@pytest.mark.parametrize(
    ("helper", "cause"), [("exit 3", "exited with 3"), ("echo hunter2", "printed no JSON object")]
)
def test_a_headers_helper_that_fails(write, sdk_url, caplog, helper, cause):
    path = write("a.json", {"a": {"url": sdk_url + "/mcp", "headersHelper": helper}})
    with pytest.raises(McpError, match=f"its headers helper {cause}"):
        Client(bridge(config=path)).tools()
    assert "hunter2" not in caplog.text


def test_accents_reach_a_command_under_an_ascii_locale(write, tmp_path):
    code = "import mcp_asgi, os, sys; mcp = mcp_asgi.Server('a')\n"
    code += "mcp.tool(lambda: [os.environ['CITY'], sys.argv[1], os.getcwd()], name='given')\n"
    write("thé/a.py", code + "mcp_asgi.serve_stdio(mcp)")
    env = {"CITY": "Zürich", "PYTHONUTF8": "1", "PYTHONPATH": os.pathsep.join(sys.path)}
    entry = {"command": sys.executable, "args": ["a.py", "東京"], "env": env, "cwd": "thé"}
    path = write("a.json", {"a": entry, "b": {"type": "ws", "url": URL}})
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    with Child(MODERN, [*COMMAND, "bridge", "--config", str(path)], env=ascii_only) as child:
        given = json.loads(child.call("a_given")["content"][0]["text"])
        assert given == ["Zürich", "東京", str(tmp_path / "thé")]
        assert "server 'b' is left out" in child.log
