"""The frontmatter of a SKILL.md."""

import json

from mcp_asgi.extensions.skills import frontmatter
from mcp_asgi.protocol import jsonrpc
from tests.fuzz.targets import as_json, need, target

HEAD = b"---\nname: a\ndescription: b\n"


@target(
    "c: [no, 010, 0x1F, 0o7, 1e3, .5, ~, 2026-01-01, true]\n",
    'c:\n  ? d\n  : "\\ud83d\\ude00\\x41"\n  e: >-\n    f\n\n    g\n',
    "c: &d 'e'\nf: *d\ng: !!str .inf # h\n",
    "compatibility: |\r\n  c\r\n...\r\n%YAML 1.2\r\n",
)
def yaml_text(data):
    need(len(data) < 4000)  # Python has its own ValueError for a number that is longer.
    try:
        fields = frontmatter.parse(HEAD + data + b"\n---\n", "a")
    except ValueError as error:
        assert type(error) is ValueError and str(error).startswith(("it ", "its ", "line "))
    else:
        assert json.loads(jsonrpc.encode(fields)) == fields


@target({"c": ["no", 1, -1.5, None, True, {"d": "😀\n"}], "1": 1e22}, {"c": "n\x85"})
def json_text(data):
    """JSON is YAML 1.2, so it has to come back as it was."""
    value = as_json(data)
    for ensure_ascii in (True, False):
        text = json.dumps(value, ensure_ascii=ensure_ascii).encode()
        try:
            fields = frontmatter.parse(HEAD + b"c: " + text + b"\n---\n", "a")
        except ValueError:
            continue
        assert fields["c"] == value
