"""Entries for a client's `mcpServers` file. Clients start commands in any folder, with any PATH."""

import os
import shutil
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path
from urllib.parse import urlsplit

import click

from mcp_asgi.cli import targets
from mcp_asgi.protocol.jsonrpc import Json


def entry(words: Sequence[str], headers: dict[str, str], bridged: bool) -> tuple[str, Json]:
    """Return a name and an entry for a URL, a server in a module, or a command."""
    if len(words) == 1 and targets.is_url(words[0]):
        url = targets.url(words[0])
        return urlsplit(url).hostname or "", _remote(url, headers, bridged)
    if headers or bridged:
        raise click.UsageError("--header and --bridge go with a URL.")
    if len(words) == 1 and (":" in words[0] or words[0].endswith(".py")):
        return _module(words[0])
    return _command(words)


def _remote(url: str, headers: dict[str, str], bridged: bool) -> Json:
    if bridged:
        options = [f"--header={name}: {value}" for name, value in headers.items()]
        return targets.own_command("bridge", url, *options)
    kind = "sse" if targets.is_legacy_sse(url) else "http"
    return {"type": kind, "url": url} | ({"headers": headers} if headers else {})


def _module(target: str) -> tuple[str, Json]:
    with redirect_stdout(sys.stderr):  # The import may print.
        name = targets.load(target).name
    location, attribute = targets.split(target)
    if location.endswith(".py"):
        return name, targets.own_command("stdio", f"{Path(location).resolve()}:{attribute}")
    return name, targets.own_command("stdio", target) | {"env": {"PYTHONPATH": os.getcwd()}}


def _command(words: Sequence[str]) -> tuple[str, Json]:
    if (program := shutil.which(words[0])) is None:
        raise click.UsageError(f"There is no program {words[0]!r}.")
    # Not `resolve`: a virtual environment's python is a link, and must stay one.
    arguments = [os.path.abspath(word) if os.path.isfile(word) else word for word in words[1:]]
    return Path.cwd().name, {"command": os.path.abspath(program), "args": arguments}
