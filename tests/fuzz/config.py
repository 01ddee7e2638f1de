"""The bridge's configuration files. They are only read: nothing is started or connected to."""

import math
import os
import tempfile
from pathlib import Path
from unittest import mock

from mcp_asgi import ConfigurationError
from mcp_asgi.gateway.config import read_config
from tests.fuzz.targets import target

FOLDER = tempfile.TemporaryDirectory()
ENV = {"HOME": FOLDER.name, "PATH": FOLDER.name, "TOKEN": "hunter2"}
COMMAND = {"command": "a", "args": ["${TOKEN}", "~/b", 1], "env": {"C": "${env:D:-e}"}, "cwd": "f"}
URL = {"type": "http", "url": "https://a.example/${TOKEN}", "headers": {"B": "c ${TOKEN}"}}


def check(name, data):
    folder = Path(FOLDER.name)
    (path := folder / name).parent.mkdir(exist_ok=True)
    path.write_bytes(data)
    (folder / "env").write_text("A=b\n")
    real_open = Path.open

    def open_inside(file, *args, **kwargs):
        """A fuzzed `envFile` could name any file of this machine."""
        if not Path(os.path.abspath(file)).is_relative_to(folder):
            raise FileNotFoundError(2, "No such file")
        return real_open(file, *args, **kwargs)

    with mock.patch.dict(os.environ, ENV, clear=True), mock.patch.object(Path, "open", open_inside):
        try:
            found = read_config(path)
        except ConfigurationError as error:
            assert ENV["TOKEN"] not in str(error) or ENV["TOKEN"].encode() in data
            return
    for prefix, (upstream, options) in found.items():
        assert prefix.isascii() and prefix and upstream
        assert isinstance(upstream, list) or upstream.lower().startswith(("http://", "https://"))
        assert all(0 < options.get(key, 1) < math.inf for key in ("timeout", "wait"))


@target(
    {"mcpServers": {"a": COMMAND | {"envFile": "env", "timeout": 5000, "disabledTools": ["b"]}}},
    {"servers": {"a": URL | {"headersHelper": "b", "tools": ["*"], "required": True}}},
    {"mcp": {"servers": [{"name": "a", "command": {"path": "b 'c d'", "args": "e"}}]}},
    {"a": {"command": "b", "timeout": 10**400}},
    {"a": {"command": ["mcp-asgi", "bridge", "--config=.mcp.json"], "enabled": "yes"}},
    {"projects": {"/a": {"mcpServers": {"b": {"transport": URL}}, "disabledMcpServers": ["b"]}}},
)
def json_file(data):
    for name in (".mcp.json", ".vscode/mcp.json", "claude_desktop_config.json"):
        check(name, data)


@target(
    "// a\n{servers: {b: {command: 'c\\u0041', args: [0x1, +.5,],},},}",
    '{"a": {"url": "http://b.example"}}'.encode("utf-16"),
)
def json5_file(data):
    check(".cursor/mcp.json", data)


@target(
    '[mcp_servers.a]\ncommand = "b"\nenv_vars = ["TOKEN", {name = "C"}]\ntool_timeout_sec = 1.5\n',
    '[mcp_servers.a]\ncommand = "b"\ntool_timeout_sec = inf\n',
    '[mcp_servers.a]\nurl = "http://b.example"\nbearer_token_env_var = "TOKEN"\n'
    'env_http_headers = {C = "TOKEN"}\nstartup_timeout_ms = 10\nenabled_tools = [2026-01-01]\n',
)
def toml_file(data):
    check(".codex/config.toml", data)
