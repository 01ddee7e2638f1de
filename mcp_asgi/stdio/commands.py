"""What `manage.py mcp` and `flask mcp` share: from their options to a principal."""

import asyncio
import re
from collections.abc import Awaitable, Mapping, Sequence
from pkgutil import resolve_name
from typing import Any

from mcp_asgi.handlers.caller import Caller
from mcp_asgi.handlers.principal import Principal
from mcp_asgi.http.endpoint import Endpoint
from mcp_asgi.http.opener import RequestOpener
from mcp_asgi.protocol.errors import ConfigurationError, McpError
from mcp_asgi.runtime.loggers import get_logger
from mcp_asgi.server import telemetry
from mcp_asgi.server.server import Server, as_server
from mcp_asgi.stdio.connection import MessageProcessor, MessageRunner
from mcp_asgi.stdio.pipes import Stdio

logger = get_logger()

_PARAMETER = re.compile(r"<(?:[^<>]*:)?(\w+)>")
_HOST = re.compile(r"([\w.-]+|\[[0-9a-fA-F:.]+\])(:\d+)?", re.ASCII)


def choose_server(target: str | None, mounts: Mapping[Endpoint, str]) -> Server:
    """Return the server at `module:name`, or the only one that the app has mounted."""
    servers = {each.mcp for each in mounts} if target is None else {as_server(load_named(target))}
    if len(servers) != 1:
        raise ConfigurationError(
            f"The app mounts {len(servers)} MCP servers. Name the one to use, as module:name."
        )
    return servers.pop()


def load_named(target: str) -> Any:
    try:
        return resolve_name(target)
    except (ImportError, AttributeError, ValueError) as error:
        raise ConfigurationError(f"Cannot load {target!r}: {error}") from error


def principal_from_options(
    server: Server,
    mounts: Mapping[Endpoint, str],
    *,
    user: str | None,
    scopes: Sequence[str],
    host: str | None,
    params: Sequence[str],
) -> Principal:
    """Return whom the command acts for. `mounts` has each one's path, with `<parameters>`."""
    if host is not None and not _HOST.fullmatch(host):
        raise ConfigurationError(f"--host takes a name such as acme.shop.example, not {host!r}.")
    own = {endpoint: path for endpoint, path in mounts.items() if endpoint.mcp is server}
    if user is None and any(endpoint.guards or endpoint.login for endpoint in own):
        logger.warning("Serving with no user. A mount's auth= guards only its URL.")
    values = dict(map(_parse_param, params))
    mount = _fill_path(list(own.values()), values) if own else None
    return Principal(
        user_id=user, scopes=frozenset(scopes), host=host, mount=mount, path_params=values
    )


def _parse_param(option: str) -> tuple[str, str]:
    name, _, value = option.partition("=")
    if not name.isidentifier() or not value:
        raise ConfigurationError(f"--param takes NAME=VALUE, not {option!r}.")
    return name, value


def _fill_path(paths: list[str], values: dict[str, str]) -> str:
    """Fill in the first of the paths that has exactly these parameters."""
    for path in paths:
        if set(_PARAMETER.findall(path)) == values.keys():
            return _PARAMETER.sub(lambda match: values[match[1]], path)
    raise ConfigurationError(
        f"The server is mounted at {', '.join(paths)}. "
        "Pass --param NAME=VALUE for each parameter of its path, and for no other."
    )


def try_principal(opener: RequestOpener, principal: Principal) -> Principal:
    """Open one request, so that a mistake stops the command before it serves anything.

    Return the principal as the app has found it, which has the user's real id.
    """

    async def identify(caller: Caller) -> Principal:
        return Principal.of(caller)

    try:
        return asyncio.run(opener.run(principal, identify, transaction=False))
    except McpError as error:
        raise ConfigurationError(error.message) from error


def in_requests(opener: RequestOpener, principal: Principal) -> MessageRunner:
    """Return a runner that opens a request for each message."""

    def run(process: MessageProcessor) -> Awaitable[None]:
        async def work(caller: Caller) -> None:
            caller.mount_key = ""  # This tells the gateway that the process has only one caller.
            with telemetry.on_network(Stdio.network):  # The request has a context of its own.
                await process(caller)

        return opener.run(principal, work, transaction=False)

    return run
