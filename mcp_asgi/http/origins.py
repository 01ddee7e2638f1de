"""The Origin check, which with a JSON content type is what makes cookie logins safe."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from urllib.parse import urlsplit

from mcp_asgi.http.exchange import Exchange
from mcp_asgi.protocol.errors import ConfigurationError, Refusal, quoted
from mcp_asgi.protocol.hosts import is_loopback
from mcp_asgi.protocol.replies import Reply

_EXPOSED = "Mcp-Session-Id, Mcp-Protocol-Version, WWW-Authenticate, Retry-After"
_ALLOWED = (
    "Accept, Authorization, Content-Type, Last-Event-ID, "
    "Mcp-Method, Mcp-Name, Mcp-Protocol-Version, Mcp-Session-Id"
)


def checked(origins: Sequence[str]) -> list[str]:
    for origin in [origins] if isinstance(origins, str) else origins:
        url = urlsplit(origin)
        if isinstance(origins, str) or (origin != "*" and (not url.netloc or url.path.strip("/"))):
            raise ConfigurationError(
                f"allowed_origins= has {origin!r}. It takes a list such as ['https://app.example']."
            )
    return [origin.rstrip("/").lower() for origin in origins]


def admit(exchange: Exchange, origin: str, allowed: list[str]) -> dict[str, str]:
    """Return the CORS headers for an origin that may call, or raise Refusal."""
    cors = {"Access-Control-Expose-Headers": _EXPOSED, "Vary": "Origin"}
    listed = [each for each in (*allowed, *exchange.trusted_origins()) if each != "*"]
    if any(fnmatchcase(origin.lower(), each.lower().replace("[", "[[]")) for each in listed):
        cors["Access-Control-Allow-Credentials"] = "true"
        return cors | {"Access-Control-Allow-Origin": origin}
    if _is_own(origin.lower(), exchange):
        return {}
    if "*" in allowed:  # Without credentials, so no page can use a visitor's cookies.
        return cors | {"Access-Control-Allow-Origin": "*"}
    raise Refusal(403, f"The origin {quoted(origin)} is not in the mount's allowed_origins=.")


def _is_own(origin: str, exchange: Exchange) -> bool:
    # Under DNS rebinding, Origin and Host agree too. So the host must be known to be ours.
    host = exchange.validated_host()
    if host is None:
        host = exchange.headers.get("host") or ""
        if not is_loopback(host):
            return False
    # Behind a proxy that ends TLS, the request may look like plain HTTP.
    return origin in (f"https://{host.lower()}", f"{exchange.scheme}://{host.lower()}")


def preflight(exchange: Exchange) -> Reply:
    headers = {"Allow": "GET, POST, DELETE, OPTIONS"}
    if exchange.cors:
        # Echoed, since Mcp-Param-* has no end, and an app's login may use headers of its own.
        asked = exchange.headers.get("access-control-request-headers") or ""
        extra = [name for name in asked.replace(",", " ").split() if name.isprintable()]
        headers |= {
            "Access-Control-Allow-Methods": headers["Allow"],
            "Access-Control-Allow-Headers": ", ".join([_ALLOWED, *extra]),
            "Access-Control-Max-Age": "600",
        }
    return Reply(204, headers | exchange.cors)
