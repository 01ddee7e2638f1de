"""Read a client's file of servers, as that client does.

`file` parses it and finds the entries, `dialect` says whose file it is, and `entry` turns each
entry into arguments for `include`, with the help of `variables` and `headers_helper`.
"""

import os
import re
from pathlib import Path

from mcp_asgi.gateway.config.dialect import dialect_of
from mcp_asgi.gateway.config.entry import Entry
from mcp_asgi.gateway.config.file import read_entries
from mcp_asgi.gateway.upstream import make_upstream
from mcp_asgi.protocol.errors import ConfigurationError
from mcp_asgi.protocol.jsonrpc import Json
from mcp_asgi.runtime.loggers import get_logger

logger = get_logger()

_OAUTH_KEYS = ("oauth", "oauth_resource", "auth", "scopes")


def read_config(path: Path) -> dict[str, tuple[str | list[str], Json]]:
    """Return what to include, and its options, by prefix. An entry with a mistake is left out."""
    path = Path(os.path.abspath(path.expanduser()))
    dialect = dialect_of(path)
    found: dict[str, tuple[str | list[str], Json]] = {}
    mistakes: list[str] = []
    for name, written in read_entries(path).items():
        entry, where = Entry(name, written, dialect), f"{path}, server {name!r}"
        if not entry.enabled:
            continue
        prefix = re.sub(r"[^A-Za-z0-9_-]+", "_", name).strip("_-")
        try:
            if not prefix or prefix in found:
                raise ValueError("its name must have ASCII letters or digits that no other has")
            upstream, options = entry.read()
            make_upstream(upstream, prefix, {}, **options)  # This checks them, and starts nothing.
        except ValueError as error:
            if entry.required:
                raise ConfigurationError(f"{where} is required, but {error}.") from None
            mistakes.append(f"{where} is left out: {error}.")
            continue
        if _is_this_bridge(upstream, options.get("cwd"), path):
            logger.info("%s is this bridge itself, and is left out.", where)
        else:
            found[prefix] = (upstream, options)
            _warn_of_unread(where, entry.unread())
    if not found:
        section = "[mcp_servers]" if dialect.client == "Codex" else '"mcpServers"'
        empty = f"{path} has no enabled server under {section}."
        raise ConfigurationError("\n".join(mistakes) or empty)
    for mistake in mistakes:
        logger.warning("%s", mistake)
    return found


def _warn_of_unread(where: str, keys: list[str]) -> None:
    for key in keys:
        advice = " For a login, give a token in a header." if key in _OAUTH_KEYS else ""
        logger.warning("%s: %r is not supported, and is ignored.%s", where, key, advice)


def _is_this_bridge(upstream: str | list[str], cwd: Path | None, path: Path) -> bool:
    """A client's own config file may list this bridge, which would then start itself forever."""
    if not isinstance(upstream, list) or "bridge" not in upstream:
        return False
    named = (os.path.expanduser(word.removeprefix("--config=")) for word in upstream)
    return any(os.path.realpath(Path(cwd or "", each)) == os.path.realpath(path) for each in named)
