"""Parse a file of servers, and find its entries."""

import json
import os
import tomllib
from pathlib import Path
from typing import Any

lazy import json5  # Only a config file needs it.

from mcp_asgi.handlers.items import as_tuple
from mcp_asgi.protocol.errors import ConfigurationError
from mcp_asgi.protocol.jsonrpc import Json
from mcp_asgi.runtime.loggers import get_logger

logger = get_logger()

URL_KEYS = ("url", "serverUrl", "httpUrl")
_SECTIONS = ("mcpServers", "servers", "mcp_servers", "context_servers", "mcp.servers", "mcp")


def read_entries(path: Path) -> Json:
    """Return the entries by name, as they are written."""
    document = _parse(path)
    if not isinstance(document, dict):
        return {}
    project = _current_project(document.get("projects"), path)
    entries = _entries(document) | _entries(project)
    disabled = as_tuple(project.get("disabledMcpServers"))
    return {name: entry for name, entry in entries.items() if name not in disabled}


def is_toml(path: Path) -> bool:
    return path.suffix.lower() == ".toml"


def _parse(path: Path) -> Any:
    syntax, parse = ("TOML", tomllib.loads) if is_toml(path) else ("JSON", _parse_json)
    try:
        data = path.read_bytes()
        text = data.decode(json.detect_encoding(data))
        return parse(text) if text.strip() else {}
    except OSError as error:
        raise ConfigurationError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ConfigurationError(f"{path}, line {line}, is not UTF-8. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        where = str(error).replace("<string>:", "line ")
        raise ConfigurationError(f"{path} is not {syntax}: {where}.") from None


def _parse_json(text: str) -> Any:
    try:
        return json.loads(text)  # Far quicker, and some clients keep megabytes in this file.
    except ValueError:
        return json5.loads(text)


def _entries(document: Json) -> Json:
    servers = {name: entry for name, entry in document.items() if _is_server(entry)}
    for key in _SECTIONS:
        if isinstance(section := document.get(key), dict) and key not in servers:
            return _entries(section) if key == "mcp" else section
        if isinstance(section, list):
            return {_name_in_list(each, n): each for n, each in enumerate(section, 1)}
    return servers


def _name_in_list(entry: Any, number: int) -> str:
    name = entry.get("name") if isinstance(entry, dict) else None
    return str(name or f"server{number}")


def _is_server(entry: Any) -> bool:
    keys = ("command", *URL_KEYS)
    return isinstance(entry, dict) and any(isinstance(entry.get(key), str | list) for key in keys)


def _current_project(projects: Any, path: Path) -> Json:
    """Return Claude Code's settings for the current folder, or else for its git repository."""
    if not isinstance(projects, dict):
        return {}
    known = {Path(name): each for name, each in projects.items() if isinstance(each, dict)}
    here = Path.cwd()
    repository = next((each for each in (here, *here.parents) if _is_repository(each)), here)
    current = known.pop(here if here in known else repository, {})
    if others := [str(folder) for folder, each in known.items() if each.get("mcpServers")]:
        logger.warning(
            "%s: the servers of the projects %r are left out. Start the bridge in a project's "
            "folder to use them.",
            path,
            others,
        )
    return current


def _is_repository(folder: Path) -> bool:
    return os.path.exists(folder / ".git")
