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
        ({"mcpServers": {"a": "run"}}, "'a': it must be an object"),
        ({"mcpServers": {"a": {"args": []}}}, 'needs a "command"'),
        ({"mcpServers": {"a": {"type": "ws", "url": URL}}}, "type 'ws'"),
        ({"mcpServers": {"a": {"url": "run it"}}}, "must start with http"),
        ({"mcpServers": {"a": {"url": URL, "headers": {"K": "${UNSET}"}}}}, "UNSET is not set"),
        ({"mcpServers": {"a": {"url": URL, "headers": {"K": "${input:k}"}}}}, "cannot prompt"),
        ({"mcpServers": {"a": {"command": "run", "env": ["A=1"]}}}, '"env" must be an object'),
        ({"mcpServers": {"a b": {"url": URL}, "a/b": {"url": URL}}}, "that no other has"),
    ],
)
def test_mistakes_are_named(write, document, message):
    with pytest.raises(ConfigurationError, match=message):
        bridge(config=write(document))


def test_mistakes_in_the_arguments(tmp_path):
    for arguments, message in [
        ({}, "needs a URL"),
        ({"url": "run it"}, "must start with http"),
        ({"config": tmp_path / "absent"}, "Cannot read"),
        ({"config": tmp_path, "headers": {"A": "b"}}, "Headers go with a URL"),
    ]:
        with pytest.raises(ConfigurationError, match=message):
            bridge(**arguments)
