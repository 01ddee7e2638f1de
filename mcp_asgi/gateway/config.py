"""Read an `mcpServers` file, in the dialects of the common clients."""

import json
import os
import re
import shutil
from pathlib import Path
from typing import Any

from mcp_asgi.gateway.command import split
from mcp_asgi.handlers.items import as_tuple
from mcp_asgi.protocol.errors import ConfigurationError
from mcp_asgi.protocol.jsonrpc import Json
from mcp_asgi.runtime.loggers import get_logger

logger = get_logger()

_SECTIONS = ("mcpServers", "servers", "mcp_servers", "context_servers", "mcp.servers", "mcp")
_URLS = ("url", "serverUrl", "httpUrl")
# By name, in lower case and without punctuation. None means that both are tried.
_TRANSPORTS = {"": None, "remote": None, "sse": "sse", "http": None, "streamablehttp": "http"}
_VARIABLE = re.compile(r"\$\{(?:env:)?([^{}]*?)(?::-([^{}]*))?\}")


def read_config(path: Path) -> dict[str, tuple[str | list[str], Json]]:
    """Return what to include, and its options, by prefix."""
    path = path.expanduser().absolute()
    found: dict[str, tuple[str | list[str], Json]] = {}
    for name, entry in _entries(_parse(path)).items():
        prefix = re.sub(r"[^A-Za-z0-9_-]+", "_", name).strip("_-")
        try:
            if not isinstance(entry, dict):
                raise ValueError('it must be an object with a "command" or a "url"')
            if _is_true(entry.get("disabled")) or not _is_true(entry.get("enabled", True)):
                continue
            if not prefix or prefix in found:
                raise ValueError("its name must have letters or digits that no other has")
            upstream, settings = _Entry(entry, path).read()
            settings |= _filters(entry)
        except ValueError as error:
            raise ConfigurationError(f"{path}, server {name!r}: {error}.") from None
        if _is_this_bridge(upstream, path):
            logger.info("%r is this bridge itself, and is left out.", name)
        else:
            found[prefix] = (upstream, settings)
    if not found:
        raise ConfigurationError(f'{path} has no enabled server under "mcpServers".')
    return found


def _filters(entry: Json) -> Json:
    withheld = [*as_tuple(entry.get("excludeTools")), *as_tuple(entry.get("disabledTools"))]
    filters = {"tools": entry.get("includeTools"), "exclude_tools": withheld or None}
    return {option: names for option, names in filters.items() if names is not None}


def _parse(path: Path) -> Any:
    import json5  # Only a config file needs it.

    try:
        data = path.read_bytes()
        text = data.decode(json.detect_encoding(data))
        try:
            return json.loads(text)  # Far quicker, and some clients keep megabytes in this file.
        except ValueError:
            return json5.loads(text)
    except OSError as error:
        raise ConfigurationError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        where = str(error).replace("<string>:", "line ")
        raise ConfigurationError(f"{path} is not JSON: {where}.") from None


def _entries(document: Any) -> Json:
    if not isinstance(document, dict):
        return {}
    servers = {name: entry for name, entry in document.items() if _is_server(entry)}
    for key in _SECTIONS:
        if isinstance(section := document.get(key), dict) and key not in servers:
            return _entries(section) if key == "mcp" else section
        if isinstance(section, list) and all(isinstance(each, dict) for each in section):
            return {str(each.get("name", "")): each for each in section}
    return servers


def _is_server(entry: Any) -> bool:
    keys = ("command", *_URLS)
    return isinstance(entry, dict) and any(isinstance(entry.get(key), str | list) for key in keys)


def _is_true(value: Any) -> bool:
    return value is True or str(value).lower() in ("true", "1", "yes")


def _is_this_bridge(upstream: str | list[str], path: Path) -> bool:
    """A client's own config file may list this bridge, which would then start itself forever."""
    if not isinstance(upstream, list) or "bridge" not in upstream:
        return False
    named = (Path(word.removeprefix("--config=")).expanduser() for word in upstream)
    return any(os.path.realpath(each) == os.path.realpath(path) for each in named)


class _Entry:
    def __init__(self, entry: Json, path: Path) -> None:
        self._folder = path.parent
        # A project's file is often in the client's own hidden folder.
        project = path.parent.parent if path.parent.name.startswith(".") else path.parent
        self._variables = {"workspaceFolder": str(project), "userHome": str(Path.home())}
        self._variables |= {"/": os.sep, "pathSeparator": os.sep, **os.environ}
        for key in ("transport", "command"):  # Some clients nest the details.
            if isinstance(inner := entry.get(key), dict):
                entry = {k: v for k, v in entry.items() if k != key} | inner
                entry.setdefault("command", inner.get("path"))
        self._entry = entry

    def read(self) -> tuple[str | list[str], Json]:
        entry = self._entry
        kind = str(entry.get("type") or entry.get("transport") or entry.get("transportType") or "")
        plain = re.sub(r"[^a-z]", "", kind.lower())
        url = next((entry[key] for key in _URLS if entry.get(key)), None)
        if plain not in (*_TRANSPORTS, "stdio", "local"):
            raise ValueError(f"its type {kind!r} is not one of stdio, http and sse")
        if entry.get("command") and plain in ("", "stdio", "local"):
            return self._command(), {"env": self._env(), "cwd": self._path("cwd")}
        if url is None or plain not in _TRANSPORTS:
            raise ValueError('it needs a "command" for stdio, or a "url" for http or sse')
        if not (url := self._text(url).strip()).lower().startswith(("http://", "https://")):
            raise ValueError("its URL must start with http:// or https://")
        return url, {"headers": self._mapping("headers"), "transport": _TRANSPORTS[plain]}

    def _command(self) -> list[str]:
        command, args = self._entry["command"], self._entry.get("args") or []
        if isinstance(command, str):
            whole = os.path.expanduser(self._text(command))
            command = [command] if shutil.which(whole) or args else split(command)
        words = [*as_tuple(command), *(split(args) if isinstance(args, str) else as_tuple(args))]
        return [os.path.expanduser(self._text(word)) for word in words]

    def _env(self) -> dict[str, str]:
        given = self._mapping("environment") | self._mapping("env")
        if (file := self._path("envFile")) is None:
            return given
        if not file.is_file():
            raise ValueError(f"its envFile {str(file)!r} does not exist")
        from dotenv import dotenv_values

        return {k: v for k, v in dotenv_values(file, encoding="utf-8-sig").items() if v} | given

    def _path(self, key: str) -> Path | None:
        value = self._entry.get(key)
        return self._folder / os.path.expanduser(self._text(value)) if value else None

    def _mapping(self, key: str) -> dict[str, str]:
        mapping = self._entry.get(key) or {}
        if not isinstance(mapping, dict):
            raise ValueError(f'its "{key}" must be an object')
        return {name: self._text(value) for name, value in mapping.items() if value is not None}

    def _text(self, value: Any) -> str:
        if isinstance(value, bool | int | float):
            return json.dumps(value)
        if not isinstance(value, str):
            raise ValueError(f"it has a {type(value).__name__} where text belongs")
        return _VARIABLE.sub(self._expand, value)

    def _expand(self, match: re.Match[str]) -> str:
        name, default = match.groups()
        value = self._variables.get(name)
        if default is not None:
            return value or default
        if name.startswith("input:"):
            raise ValueError(f"a bridge cannot prompt for {match[0]}. Use an environment variable")
        if value is None:
            raise ValueError(f"the environment variable {name} is not set")
        return value
