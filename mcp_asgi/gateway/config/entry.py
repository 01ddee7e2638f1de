"""Turn one entry of a file into the arguments of `include`. A mistake raises ValueError."""

import json
import os
import re
import shutil
from collections.abc import Container
from pathlib import Path
from typing import Any

lazy from dotenv import dotenv_values

from mcp_asgi.gateway.command import split
from mcp_asgi.gateway.config.dialect import Dialect
from mcp_asgi.gateway.config.file import URL_KEYS
from mcp_asgi.gateway.config.headers_helper import HeadersHelper
from mcp_asgi.gateway.config.variables import expand, predefined
from mcp_asgi.handlers.items import as_tuple
from mcp_asgi.protocol.jsonrpc import Json

# By name, in lower case and without punctuation. None means that both are tried.
_TRANSPORTS = {"": None, "remote": None, "sse": "sse", "http": None, "streamablehttp": "http"}
# Keys that label an entry or spare the user a click, and so change nothing for a bridge.
_HARMLESS = {"name", "description", "icon", "version", "source", "gallery", "dev", "alwaysLoad"}
_HARMLESS |= {"autoApprove", "alwaysAllow", "trust", "supports_parallel_tool_calls"}


class Entry:
    """Each key is removed as it is read, so that those which we do not support are left over."""

    def __init__(self, name: str, written: Any, dialect: Dialect) -> None:
        self._name, self._dialect = name, dialect
        self._keys: Json = dict(written) if isinstance(written, dict) else {}
        for key in ("transport", "command"):  # Some clients nest the details.
            if isinstance(self._keys.get(key), dict):
                self._keys |= self._keys.pop(key)
                self._keys.setdefault("command", self._keys.pop("path", None))
        disabled, enabled = self._take("disabled"), self._keys.pop("enabled", True)
        self.enabled = _is_true(enabled) and not _is_true(disabled)
        self.required = _is_true(self._take("required"))

    def read(self) -> tuple[str | list[str], Json]:
        """Return the command or the URL, and its options."""
        kind = str(self._take("type", "transport", "transportType") or "")
        plain = re.sub(r"[^a-z]", "", kind.lower())
        if plain not in (*_TRANSPORTS, "stdio", "local"):
            raise ValueError(f"its type {kind!r} is not supported. Use stdio, http or sse")
        options = self._filters() | self._timeouts()
        if self._keys.get("command") and plain in ("", "stdio", "local"):
            self._check_runs_here()
            env, cwd = self._env(), self._path("cwd") or self._dialect.cwd
            return self._command(env), options | {"env": env, "cwd": cwd}
        if plain not in _TRANSPORTS or not (url := self._take(*URL_KEYS)):
            raise ValueError('it must be an object with a "command" for stdio, or else a "url"')
        if not (url := self._text(url).strip()).lower().startswith(("http://", "https://")):
            raise ValueError("its URL must start with http:// or https://")
        if helper := self._take("headersHelper", "http_headers_helper"):
            options["auth"] = self._helper(helper, url)
        return url, options | {"headers": self._headers(), "transport": _TRANSPORTS[plain]}

    def unread(self) -> list[str]:
        """After `read`, the keys that ask for something which the bridge does not do."""
        return [key for key, value in self._keys.items() if value and key not in _HARMLESS]

    def _filters(self) -> Json:
        if isinstance(self._keys.get("tools"), list):  # In Codex it is a table of approvals.
            self._keys.setdefault("includeTools", self._keys.pop("tools"))
        offered = self._take("includeTools", "enabled_tools")
        keys = ("excludeTools", "disabledTools", "disabled_tools")
        withheld = [name for key in keys for name in _names(self._take(key))]
        filters: Json = {"exclude_tools": withheld} if withheld else {}
        if offered is not None and "*" not in _names(offered):
            filters["tools"] = _names(offered)
        return filters

    def _timeouts(self) -> Json:
        units = [
            ("wait", "startup_timeout_ms", 1000),
            ("wait", "startup_timeout_sec", 1),
            ("timeout", "tool_timeout_sec", 1),
        ]
        if self._dialect.client == "Claude Code":  # Clients differ on this key's unit.
            units.append(("timeout", "timeout", 1000))
        found = {}
        for option, key, per_second in units:
            if (value := self._take(key)) is not None:
                if not isinstance(value, int | float) or not value > 0:
                    raise ValueError(f'its "{key}" must be a number above 0')
                found[option] = min(value, 2**53) / per_second  # A float cannot hold every int.
        return found

    # A command

    def _check_runs_here(self) -> None:
        """Running such a command as an ordinary child would give it more than the user has."""
        if _is_true(self._take("sandboxEnabled")):
            raise ValueError('"sandboxEnabled" is not supported, as the bridge has no sandbox')
        if self._take("environment_id", "experimental_environment") not in (None, "local"):
            raise ValueError("a remote environment is not supported")

    def _command(self, env: Container[str]) -> list[str]:
        command, args = self._take("command"), self._take("args") or []
        if isinstance(command, str):
            whole = os.path.expanduser(self._os_text(command, env))
            command = [command] if shutil.which(whole) or args else split(command)
        words = [*as_tuple(command), *(split(args) if isinstance(args, str) else as_tuple(args))]
        return [os.path.expanduser(self._os_text(word, env)) for word in words]

    def _env(self) -> dict[str, str]:
        passed_on = as_tuple(self._take("env_vars"))
        names = _names([each.get("name") if isinstance(each, dict) else each for each in passed_on])
        env = {name: os.environ[name] for name in names if name in os.environ} | self._env_file()
        given = self._mapping("environment") | self._mapping("env")
        env |= {_for_os(name): self._os_text(value) for name, value in given.items()}
        if self._dialect.client == "VS Code" and "PATH" in given:  # It adds to the usual one.
            env["PATH"] = os.pathsep.join([*os.get_exec_path(), env["PATH"]])
        return env

    def _env_file(self) -> dict[str, str]:
        if (file := self._path("envFile")) is None:
            return {}

        try:
            with file.open(encoding="utf-8-sig") as lines:
                values = dotenv_values(stream=lines)
        except OSError as error:
            raise ValueError(
                f"its envFile {str(file)!r} cannot be read: {error.strerror}"
            ) from None
        except UnicodeDecodeError:
            raise ValueError(f"its envFile {str(file)!r} is not UTF-8") from None
        return {_for_os(name): _for_os(value) for name, value in values.items() if value}

    def _path(self, key: str) -> Path | None:
        value = self._take(key)
        return self._dialect.base / os.path.expanduser(self._os_text(value)) if value else None

    # A URL

    def _headers(self) -> dict[str, str]:
        written = self._mapping("headers") | self._mapping("http_headers")
        headers = {name: self._text(value) for name, value in written.items()}
        for name, variable in self._mapping("env_http_headers").items():
            if value := os.environ.get(str(variable), "").strip():
                headers[name] = value
        if variable := self._take("bearer_token_env_var"):
            if not (token := os.environ.get(str(variable))):
                # A token is often pasted here by mistake, so the message leaves the value out.
                raise ValueError('the variable that "bearer_token_env_var" names is not set')
            headers["Authorization"] = f"Bearer {token}"
        return headers

    def _helper(self, command: Any, url: str) -> HeadersHelper:
        """The shell expands its variables. If we pasted their values in, those could be run."""
        about = {"CLAUDE_CODE_MCP_SERVER_NAME": self._name, "CLAUDE_CODE_MCP_SERVER_URL": url}
        env = {name: _for_os(value) for name, value in about.items()}
        env = predefined(self._dialect) | dict(os.environ) | env
        return HeadersHelper(_for_os(_as_text(command)), env, self._dialect.cwd)

    # Values

    def _take(self, *spellings: str) -> Any:
        values = [self._keys.pop(key, None) for key in spellings]
        return next((value for value in values if value not in (None, "")), None)

    def _mapping(self, key: str) -> Json:
        mapping = self._take(key) or {}
        if not isinstance(mapping, dict):
            raise ValueError(f'its "{key}" must be an object')
        return {name: value for name, value in mapping.items() if value is not None}

    def _text(self, value: Any) -> str:
        return expand(_as_text(value), self._dialect)

    def _os_text(self, value: Any, left_to_command: Container[str] = ()) -> str:
        return expand(_for_os(_as_text(value)), self._dialect, left_to_command)


def _as_text(value: Any) -> str:
    if isinstance(value, bool | int | float):
        return json.dumps(value)
    if not isinstance(value, str):
        raise ValueError(f"it has a {type(value).__name__} where text belongs")
    return value


def _for_os(text: str) -> str:
    """Clients hand a file's text to a command as UTF-8, whatever the locale. So do we."""
    return os.fsdecode(text.encode(errors="surrogatepass"))


def _names(value: Any) -> list[str]:
    return [_as_text(each) for each in as_tuple(value)]


def _is_true(value: Any) -> bool:
    return value is True or str(value).lower() in ("true", "1", "yes")
