"""How each well-known client is told of a server."""

import base64
import json
import re
import shlex
from typing import NamedTuple
from urllib.parse import quote, urlencode


class Setup(NamedTuple):
    client: str
    steps: str
    snippet: str
    link: str | None = None  # It opens the client, which offers to add the server.
    is_hosted: bool = False  # Whether the client runs at its maker's, and can only use OAuth.


def setups(server_name: str, url: str) -> list[Setup]:
    name = "-".join(re.findall(r"[a-z0-9]+", server_name.lower())) or "server"
    entry = {"type": "http", "url": url}
    for_cursor = base64.b64encode(json.dumps({"url": url}).encode())
    return [
        Setup(
            "Claude",
            "In the settings, open Connectors, add a custom connector, and paste this URL.",
            url,
            is_hosted=True,
        ),
        Setup(
            "ChatGPT",
            "In the settings, turn on developer mode, create an app, and paste this URL.",
            url,
            is_hosted=True,
        ),
        Setup(
            "Claude Code",
            "Run this in a terminal. Then type /mcp in Claude Code.",
            shlex.join(["claude", "mcp", "add", "--transport", "http", name, url]),
        ),
        Setup(
            "VS Code",
            "Use the button, or put this in .vscode/mcp.json.",
            json.dumps({"servers": {name: entry}}, indent=2),
            "vscode:mcp/install?" + quote(json.dumps({"name": name} | entry), safe=""),
        ),
        Setup(
            "Cursor",
            "Use the button, or put this in .cursor/mcp.json.",
            json.dumps({"mcpServers": {name: {"url": url}}}, indent=2),
            "cursor://anysphere.cursor-deeplink/mcp/install?"
            + urlencode({"name": name, "config": for_cursor}),
        ),
    ]
