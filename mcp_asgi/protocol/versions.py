"""Protocol revisions. Their names are dates, so they compare as strings."""

from collections.abc import Sequence

from mcp_asgi.protocol.errors import UNSUPPORTED_VERSION, McpError

STATELESS = "2026-07-28"
POLLING = "2025-11-25"  # The first whose clients resume a stream that the server closed.
LINKS = "2025-06-18"  # The first with resource links, and the first without batches.
BATCHING = "2025-03-26"  # The only one with batches.
AUDIO = BATCHING  # The first with audio.
OLDEST = "2024-11-05"

VERSIONS = (STATELESS, POLLING, LINKS, BATCHING, OLDEST)

# Keys of `_meta` that the stateless revision reserves.
VERSION_KEY = "io.modelcontextprotocol/protocolVersion"
CAPABILITIES_KEY = "io.modelcontextprotocol/clientCapabilities"
LOG_LEVEL_KEY = "io.modelcontextprotocol/logLevel"
SERVER_INFO_KEY = "io.modelcontextprotocol/serverInfo"
SUBSCRIPTION_KEY = "io.modelcontextprotocol/subscriptionId"

LOG_LEVELS = ("debug", "info", "notice", "warning", "error", "critical", "alert", "emergency")


def unsupported(version: object, offered: Sequence[str]) -> McpError:
    message = f"Unsupported protocol version. This server speaks {', '.join(offered)}."
    data = {"supported": list(offered), "requested": str(version)[:100]}
    return McpError(UNSUPPORTED_VERSION, message, data, status=400)
