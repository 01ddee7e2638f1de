"""Fetch a client's metadata document, whose URL a stranger has chosen."""

import ipaddress
import re
import socket
import ssl
import threading
import time
from contextlib import closing, suppress
from http.client import HTTPException, HTTPSConnection
from urllib.parse import SplitResult, urlsplit

from mcp_asgi.oauth.site.redirects import has_plain_host

FETCH_SECONDS = 5
MAX_BYTES = 32 * 1024
MIN_CACHE_SECONDS, MAX_CACHE_SECONDS = 300, 24 * 3600

_URL = re.compile(r"https://[a-z0-9.-]{1,253}(:(?P<port>\d{1,5}))?/[!\"$-\[\]-~]{0,1000}", re.ASCII)
_DOT_SEGMENT = re.compile(r"/(\.|%2e){1,2}(/|\?|\Z)", re.IGNORECASE)
_MAX_AGE = re.compile(r"\bmax-age=(\d{1,9})", re.ASCII)
_GLOBAL_UNICAST = ipaddress.ip_network("2000::/3")


class FetchError(Exception):
    """The message completes "The app's description ...", and is shown to the user."""

    def __init__(self, reason: str, is_withdrawn: bool = False) -> None:
        super().__init__(reason)
        self.is_withdrawn = is_withdrawn


def is_document_url(client_id: str) -> bool:
    match = _URL.fullmatch(client_id)
    if match is None or _DOT_SEGMENT.search(client_id):
        return False
    return 0 < int(match["port"] or 443) < 2**16 and has_plain_host(client_id)


def is_public(address: str) -> bool:
    parsed = ipaddress.ip_address(address)
    # The other IPv6 ranges include several that wrap an IPv4 address, which may be a private one.
    if isinstance(parsed, ipaddress.IPv6Address) and (
        parsed not in _GLOBAL_UNICAST or parsed.sixtofour
    ):
        return False
    return parsed.is_global and not parsed.is_multicast


def fetch(url: str) -> tuple[bytes, int]:
    """Return the document, and for how many seconds it is fresh. This blocks."""
    parts, deadline = urlsplit(url), time.monotonic() + FETCH_SECONDS
    try:
        with _connect(parts, deadline) as connection, connection.dup() as handle:
            # A timeout on each read would let a server that drips bytes hold this thread for ever.
            timer = threading.Timer(deadline - time.monotonic(), _hang_up, [handle])
            timer.start()
            try:
                answer = _get(connection, parts)
            finally:
                timer.cancel()
        if time.monotonic() >= deadline:
            raise TimeoutError
    except (OSError, HTTPException, UnicodeError) as error:
        # The cause stays out of the message, since it would tell a stranger about our network.
        raise FetchError("cannot be fetched") from error
    return answer


def _connect(parts: SplitResult, deadline: float) -> socket.socket:
    """Connect to the very address that was checked. A second lookup could give another."""
    found = socket.getaddrinfo(parts.hostname, parts.port or 443, type=socket.SOCK_STREAM)
    if not all(is_public(str(address[0])) for *_, address in found):
        raise OSError("The host has an address that is not public.")
    for tried, (family, kind, protocol, _, address) in enumerate(found):
        with suppress(OSError), socket.socket(family, kind, protocol) as attempt:
            # Each address gets its share of the time, so that a dead one leaves some for the next.
            attempt.settimeout(max(0.01, (deadline - time.monotonic()) / (len(found) - tried)))
            attempt.connect(address)
            attempt.settimeout(FETCH_SECONDS)
            return attempt.dup()
    raise OSError("None of the host's addresses answers.")


def _hang_up(connection: socket.socket) -> None:
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)


def _get(connection: socket.socket, parts: SplitResult) -> tuple[bytes, int]:
    context = ssl.create_default_context()
    with closing(HTTPSConnection(parts.netloc, context=context)) as http:
        http.sock = context.wrap_socket(connection, server_hostname=parts.hostname)
        target = parts._replace(scheme="", netloc="").geturl()
        http.request(
            "GET", target, headers={"Accept": "application/json", "User-Agent": "mcp-asgi"}
        )
        with http.getresponse() as response:
            if response.status != 200:
                raise FetchError(f"has status {response.status}", response.status in (404, 410))
            if len(body := response.read(MAX_BYTES + 1)) > MAX_BYTES:
                raise FetchError(f"is over {MAX_BYTES} bytes")
            max_age = _MAX_AGE.search(response.getheader("Cache-Control", ""))
    seconds = int(max_age[1]) if max_age else 0
    return body, min(max(seconds, MIN_CACHE_SECONDS), MAX_CACHE_SECONDS)
