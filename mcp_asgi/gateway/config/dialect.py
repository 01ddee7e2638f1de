"""Tell from a file's path which client it belongs to, and which project it is about."""

from pathlib import Path
from typing import Literal, NamedTuple

from mcp_asgi.gateway.config.file import is_toml

ClientName = Literal["Claude Code", "Claude Desktop", "Codex", "Cursor", "VS Code"]

_BY_NAME: dict[str, ClientName] = {
    ".claude.json": "Claude Code",
    ".mcp.json": "Claude Code",
    "claude_desktop_config.json": "Claude Desktop",
}
_BY_FOLDER: dict[str, ClientName] = {".cursor": "Cursor", ".vscode": "VS Code"}
_VS_CODE_PROFILES = ("Code/User/*", "Code - Insiders/User/*", "User/profiles/*/*")


class Dialect(NamedTuple):
    client: ClientName | None
    workspace: Path  # The value of ${workspaceFolder}.
    base: Path  # Where a relative `cwd` or `envFile` starts.
    cwd: Path | None  # Where a command runs by default. None is the bridge's own folder.


def dialect_of(path: Path) -> Dialect:
    folder = path.parent
    client = _BY_NAME.get(path.name) or _BY_FOLDER.get(folder.name)
    if in_profile := any(map(path.match, _VS_CODE_PROFILES)):
        client = "VS Code"
    if is_toml(path):
        client = "Codex"
    # A project's file is often in the client's own hidden folder.
    in_hidden_folder = folder.name.startswith(".") and path.name != ".mcp.json"
    project = folder.parent if in_hidden_folder else folder
    if client in (None, "Claude Desktop"):
        return Dialect(client, project, folder, None)
    if project == Path.home() or in_profile or path.name == ".claude.json":
        project = Path.cwd()  # A user's own file is about whichever project is open.
    return Dialect(client, project, project, project)
