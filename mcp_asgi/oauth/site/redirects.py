"""Redirect URIs: which ones a client may have, and when two are the same."""

import re
from urllib.parse import SplitResult, urlsplit

from pydantic import AnyUrl

from mcp_asgi.protocol.hosts import is_loopback

MAX_LENGTH = 1000

# Browsers and Python disagree about a URL that has spaces or backslashes.
_PLAIN = re.compile(r"[a-z][a-z0-9+.-]*:/[!\"$-\[\]-~]*", re.IGNORECASE)
# These run code, read files or reach a network, where an app's own scheme only opens that app.
_DANGEROUS = re.compile(
    r"about|blob|chrome.*|data|file.*|s?ftps?|intent|jar|javascript|mailto|ms-.*|search-ms|smb|sms"
    r"|ssh|tel|telnet|vbscript|view-source|wss?"
    # These open any site in a browser.
    r"|.+https?|googlechromes?|firefox.*|brave|opera.*|microsoft-edge.*"
)


def is_allowed(uri: str) -> bool:
    parts = _split(uri)
    if parts is None or _DANGEROUS.fullmatch(parts.scheme):
        return False
    if parts.scheme == "http":
        return is_loopback(parts.netloc)
    if parts.scheme == "https":
        return has_plain_host(uri)
    return bool(parts.hostname) or "." in parts.scheme


def has_plain_host(url: str) -> bool:
    """We show the host as it is written, but a browser reads "%61" as "a" and "0x7f.1" as an IP."""
    try:
        return (AnyUrl(url).host or "").strip("[]") == urlsplit(url).hostname
    except ValueError:
        return False


def matches(uri: str, registered: str) -> bool:
    """A program on the user's device listens on whichever port is free (RFC 8252)."""
    return uri == registered or (
        is_on_loopback(uri) and _without_port(uri) == _without_port(registered)
    )


def is_on_loopback(uri: str) -> bool:
    parts = _split(uri)
    return parts is not None and parts.scheme == "http" and is_loopback(parts.netloc)


def is_on_device(uri: str) -> bool:
    return urlsplit(uri).scheme != "https"


def destination(uri: str) -> str:
    """The part of an allowed URI that tells a user where they are sent."""
    parts = urlsplit(uri)
    return parts.netloc if parts.scheme in ("http", "https") else f"{parts.scheme}://{parts.netloc}"


def _split(uri: str) -> SplitResult | None:
    if len(uri) > MAX_LENGTH or not _PLAIN.fullmatch(uri):
        return None
    try:
        parts = urlsplit(uri)
        return None if "@" in parts.netloc or parts.port == 0 else parts
    except ValueError:
        return None


def _without_port(uri: str) -> tuple[str | None, ...]:
    parts = urlsplit(uri)
    return parts.scheme, parts.hostname, parts.path or "/", parts.query
