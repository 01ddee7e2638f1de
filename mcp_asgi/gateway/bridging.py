"""The server that `mcp-asgi bridge` serves."""

from collections.abc import AsyncGenerator, Mapping
from contextlib import suppress
from pathlib import Path

from mcp_asgi.gateway.config import read_config
from mcp_asgi.gateway.upstream import Upstream, include
from mcp_asgi.handlers.context import Context
from mcp_asgi.protocol.errors import ConfigurationError, McpError
from mcp_asgi.protocol.jsonrpc import Json
from mcp_asgi.server.server import Server

_WAIT_SECONDS = 25  # `npx` may have to download a server, and many clients list only once.


def bridge(
    url: str | None = None,
    *,
    headers: Mapping[str, str] | None = None,
    config: str | Path | None = None,
) -> Server:
    """Return a server that offers what a URL does, or the servers of an `mcpServers` file.

    The URL's names stay as they are, and `headers` go to it alone. Those of the file's servers
    get their entry's name as a prefix.
    """
    if url is None and config is None:
        raise ConfigurationError("A bridge needs a URL, or a config file.")
    if url is None and headers:
        raise ConfigurationError("Headers go with a URL. In a config file, each entry has its own.")
    server = Server("mcp-asgi-bridge")
    if url is not None:
        if not url.lower().startswith(("http://", "https://")):
            raise ConfigurationError("The bridge's URL must start with http:// or https://.")
        _pass_instructions(server, include(server, url, "", {}, headers=headers))
    for prefix, (upstream, settings) in read_config(Path(config)).items() if config else ():
        settings.setdefault("wait", _WAIT_SECONDS)
        server.include(upstream, prefix, **settings)
    return server


def _pass_instructions(server: Server, upstream: Upstream) -> None:
    @server.middleware
    async def introduce(ctx: Context) -> AsyncGenerator[None, Json]:
        result = yield
        if ctx.method in ("initialize", "server/discover"):
            with suppress(McpError):  # The client hears of it when it asks for a list.
                if (text := await upstream.instructions(ctx._call)) is not None:
                    result["instructions"] = text
