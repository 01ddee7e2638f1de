"""`mcpServers` files, as people write them. Nothing here connects."""

import json

import pytest

from mcp_asgi import ConfigurationError
from mcp_asgi.gateway import bridge
from mcp_asgi.gateway.config import read_config

URL = "http://127.0.0.1/mcp"


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.setenv("TOKEN", "t0 k")
    monkeypatch.setenv("HOME", "/home/me")
    monkeypatch.delenv("UNSET", raising=False)

    def write(document, encoding="utf-8"):
        path = tmp_path / ".editor/mcp.json"
        path.parent.mkdir(exist_ok=True)
        path.write_text(document if isinstance(document, str) else json.dumps(document), encoding)
        return path

    return write


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_comments_commas_and_encodings(write, encoding):
    document = """{ // Mine
        "mcpServers": {
            /* "old": {"url": "http://127.0.0.1/old"}, */
            "Café tools": {"url": "http://127.0.0.1//mcp",},\r
        },
    }"""
    [(prefix, (url, _))] = read_config(write(document, encoding)).items()
    assert (prefix, url) == ("Caf_tools", "http://127.0.0.1//mcp")


@pytest.mark.parametrize(
    "document",
    [
        {"servers": {"a": {"url": URL}}, "inputs": []},
        {"mcp": {"servers": {"a": {"serverUrl": URL}}}},
        {"mcp": {"a": {"type": "remote", "url": URL, "enabled": True}}},
        {"context_servers": {"a": {"httpUrl": URL}}},
        {"mcpServers": [{"name": "a", "url": URL}]},
        {"a": {"url": URL}},
        {"mcpServers": {"a": {"url": URL, "autoApprove": []}, "b": {"disabled": True}}},
        {"mcpServers": {"a": {"url": URL}, "b": {"url": "${UNSET}", "enabled": False}}},
    ],
)
def test_layouts(write, document):
    assert read_config(write(document)) == {"a": (URL, {"headers": {}, "transport": None})}


@pytest.mark.parametrize(
    ("entry", "transport"),
    [
        ({"type": "sse", "url": URL}, "sse"),
        ({"transport": "streamable_http", "url": URL}, "http"),
        ({"type": "streamableHttp", "url": URL}, "http"),
        ({"transport": {"type": "SSE", "url": URL}}, "sse"),
    ],
)
def test_transports(write, entry, transport):
    assert read_config(write({"servers": {"a": entry}}))["a"][1]["transport"] == transport


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ({"command": "run", "args": ["--port", 80, "a b"]}, ["run", "--port", "80", "a b"]),
        ({"command": "run -y 'a b' ${TOKEN}"}, ["run", "-y", "a b", "t0 k"]),
        ({"command": "/My Apps/run", "args": "-y it"}, ["/My Apps/run", "-y", "it"]),
        ({"type": "local", "command": ["run", "~/x"]}, ["run", "/home/me/x"]),
        ({"command": {"path": "run", "args": ["$TOKEN; x"]}}, ["run", "$TOKEN; x"]),
        ({"command": "run", "args": ["${env:TOKEN}", "${UNSET:-d}"]}, ["run", "t0 k", "d"]),
    ],
)
def test_commands(write, entry, words):
    assert read_config(write({"mcpServers": {"a": entry}}))["a"][0] == words


def test_environment_and_folder(write, tmp_path):
    (tmp_path / ".env").write_text("A='from file'\nB=1\n")
    entry = {"command": "run", "envFile": "${workspaceFolder}/.env", "cwd": "work"}
    path = write({"servers": {"a": entry | {"env": {"B": True, "C": None}}}})
    assert read_config(path)["a"][1] == {
        "env": {"A": "from file", "B": "true"},
        "cwd": path.parent / "work",
    }


def test_a_clients_filters_apply(write):
    entry = {"url": URL, "includeTools": ["a", "b"], "disabledTools": ["b"]}
    _, settings = read_config(write({"mcpServers": {"a": entry}}))["a"]
    assert (settings["tools"], settings["exclude_tools"]) == (["a", "b"], ["b"])


def test_both_lists_of_withheld_tools_apply(write):
    entry = {"url": URL, "excludeTools": ["a"], "disabledTools": ["b"]}
    assert read_config(write({"a": entry}))["a"][1]["exclude_tools"] == ["a", "b"]


def test_the_bridges_own_entry_is_left_out(write):
    own = {"command": "mcp-asgi", "args": ["bridge", "--config", str(write({}))]}
    assert [*read_config(write({"mcpServers": {"all": own, "a": {"url": URL}}}))] == ["a"]


@pytest.mark.parametrize(
    ("document", "message"),
    [
        ('{\n"a": }', "is not JSON: line 2"),
        ("[]", "no enabled server"),
        ("", "no enabled server"),
        ({"mcpServers": {"a": "run"}}, "'a' is left out: it must be an object"),
        ({"mcpServers": {"a": {"args": []}}}, 'with a "command"'),
        ({"mcpServers": {"a": {"type": "ws", "url": URL}}}, "type 'ws'"),
        ({"mcpServers": {"a": {"url": "run it"}}}, "must start with http"),
        ({"mcpServers": {"a": {"url": URL, "headers": {"K": "${UNSET}"}}}}, "UNSET is not set"),
        ({"mcpServers": {"a": {"url": URL, "headers": {"K": "${input:k}"}}}}, "cannot prompt"),
        ({"mcpServers": {"a": {"command": "run", "env": ["A=1"]}}}, '"env" must be an object'),
    ],
)
def test_mistakes_are_named(write, document, message):
    with pytest.raises(ConfigurationError, match=message):
        bridge(config=write(document))


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ({"type": "ws", "url": "ws://127.0.0.1"}, "its type 'ws' is not supported"),
        (None, "must be an object"),
        ({"url": "unix:///run/a.sock"}, "must start with http"),
        ({"url": "http://127.0.0.1:port"}, "URL is malformed"),
        ({"url": URL, "headers": {"K": "hunter2é"}}, "'k' must be one line of ASCII"),
        ({"url": URL, "includeTools": [{}]}, "where text belongs"),
        ({"url": URL, "bearer_token_env_var": "hunter2"}, "names is not set"),
        ({"url": URL, "tool_timeout_sec": "soon"}, '"tool_timeout_sec" must be a number'),
        ({"command": "run 'a"}, "No closing quotation"),
        ({"command": "run", "args": ["${config:a.b}"]}, "only the editor knows"),
        ({"command": "run", "envFile": "absent"}, "absent' cannot be read"),
        ({"command": "run", "env": {"K": "hunter2\0"}}, "'K' in its env has a NUL"),
        ({"command": "run", "env": {"K=hunter2": ""}}, 'has "=" in it'),
        ({"command": "run", "args": ["a", "\0"]}, "its argument 2 has a NUL"),
        ({"command": "run", "cwd": "\0"}, "its cwd has a NUL"),
        ({"command": "run", "sandboxEnabled": True}, "has no sandbox"),
        ({"command": "run", "environment_id": "cloud"}, "remote environment"),
    ],
)
def test_a_bad_entry_is_left_out_and_named(write, caplog, entry, cause):
    path = write({"mcpServers": {"a": {"url": URL}, "bad": entry, "z": {"command": "run"}}})
    assert [*read_config(path)] == ["a", "z"]
    [warning] = caplog.messages
    assert "server 'bad' is left out" in warning and cause in warning and "hunter2" not in warning


def test_of_two_names_with_one_prefix_the_first_stays(write, caplog):
    path = write({"mcpServers": {"a b": {"url": URL}, "a/b": {"command": "run"}}})
    assert read_config(path)["a_b"][0] == URL
    assert "'a/b' is left out" in caplog.text


def test_a_required_entry_stops_the_bridge(write):
    path = write({"a": {"url": URL}, "b": {"url": "${UNSET}", "required": True}})
    with pytest.raises(ConfigurationError, match="'b' is required, but the environment"):
        read_config(path)


@pytest.mark.parametrize("key", ["oauth", "auth", "timeout", "env", "hedaers"])
def test_a_key_that_has_no_effect_is_named(write, caplog, key):
    entry = {"url": URL, key: {"clientId": "hunter2"}, "description": "A", "args": []}
    assert [*read_config(write({"a": entry}))] == ["a"]
    [warning] = caplog.messages
    assert f"{key!r} is not supported" in warning and "hunter2" not in warning


def test_a_file_in_another_encoding(write):
    with pytest.raises(ConfigurationError, match="line 2, is not UTF-8"):
        read_config(write('{\n"Café": {}}', "cp1252"))


def test_mistakes_in_the_arguments(tmp_path):
    for arguments, message in [
        ({}, "needs a URL"),
        ({"url": "run it"}, "must start with http"),
        ({"config": tmp_path / "absent"}, "Cannot read"),
        ({"config": tmp_path, "headers": {"A": "b"}}, "Headers go with a URL"),
    ]:
        with pytest.raises(ConfigurationError, match=message):
            bridge(**arguments)
