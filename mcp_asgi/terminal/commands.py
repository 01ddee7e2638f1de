"""What `manage.py mcp` and `flask mcp` call for `list` and `call`."""

from collections.abc import Sequence
from importlib.util import find_spec

from mcp_asgi.protocol.errors import ConfigurationError
from mcp_asgi.server.server import Server
from mcp_asgi.stdio.connection import MessageRunner
lazy from mcp_asgi.terminal import client, in_memory


def list_in_app(
    server: Server, runner: MessageRunner, *, as_json: bool, timeout: float | None
) -> int:
    """Print what the server offers to the runner's user, and return the exit status."""
    require_extra()

    return client.list_items(in_memory.connect(server, runner), as_json=as_json, timeout=timeout)


def call_in_app(
    server: Server,
    runner: MessageRunner,
    words: Sequence[str],
    *,
    as_json: bool,
    timeout: float | None,
    output: str | None,
) -> int:
    """Call the tool that the first word names, print its result, and return the exit status."""
    if not words:
        raise ConfigurationError("Name the tool to call. `mcp list` shows them.")
    require_extra()

    connection = in_memory.connect(server, runner)
    return client.call_tool(
        connection, words[0], words[1:], as_json=as_json, timeout=timeout, output=output
    )


def split_target(words: Sequence[str]) -> tuple[str | None, Sequence[str]]:
    """Take a server's `module:name` off the front of `call`'s words. No tool's name has a colon."""
    return (words[0], words[1:]) if words and ":" in words[0] else (None, words)


def require_extra() -> None:
    for package in ("click", "rich", "mcp"):
        if find_spec(package) is None:
            raise ConfigurationError(
                f"This command needs {package}. Install it with: pip install 'mcp-asgi[cli]'"
            )
