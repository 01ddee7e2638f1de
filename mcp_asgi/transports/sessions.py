"""Sessions, for clients from before 2026.

An id describes itself: `1.<version>.<capabilities>.<random>.<digest>`, where the digest covers
the rest and the owner. So any worker serves it, with no store and no secret. It is no
credential: the host authenticates every request, and the id must then fit that user.
"""

import hashlib
import re
import secrets
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from mcp_asgi.protocol import versions
from mcp_asgi.protocol.errors import INVALID_REQUEST, UNSUPPORTED_VERSION, McpError
from mcp_asgi.protocol.jsonrpc import Json, Params

RECORD_SECONDS = 7 * 86400

# Bit n of an id's capabilities. Add only at the end.
_CAPABILITIES = (
    ("elicitation", "form"),
    ("elicitation", "url"),
    ("sampling", None),
    ("sampling", "tools"),
    ("roots", None),
    ("sampling", "context"),
)
_ID = re.compile(r"(1\.(\d{4}-\d\d-\d\d)\.([0-9a-f]{1,8})\.[\w-]{22})\.([0-9a-f]{32})", re.ASCII)


class Session(NamedTuple):
    key: str  # Names what the backplane keeps for it. Empty if the client has no session.
    version: str
    capabilities: Json


class UnknownSession(McpError):
    def __init__(self) -> None:
        super().__init__(INVALID_REQUEST, "Session not found. Initialize again.", status=404)


def negotiate(params: Params, offered: Sequence[str]) -> tuple[str, int]:
    """Return the version and the capability bits that an `initialize` request leads to."""
    older = [version for version in offered if version < versions.STATELESS]
    if not older:
        raise unsupported(params.protocol_version, offered)
    version = params.protocol_version if params.protocol_version in older else max(older)
    declared = params.capabilities or {}
    details = {name: found for name, found in declared.items() if isinstance(found, dict | list)}
    if "url" not in details.get("elicitation", ["url"]):
        details["elicitation"] = ["form"]
    has = (name in details and part in (None, *details[name]) for name, part in _CAPABILITIES)
    return version, sum(1 << bit for bit, present in enumerate(has) if present)


def unsupported(version: object, offered: Sequence[str]) -> McpError:
    message = f"Unsupported protocol version. This server speaks {', '.join(offered)}."
    data = {"supported": list(offered), "requested": str(version)[:100]}
    return McpError(UNSUPPORTED_VERSION, message, data, status=400)


def capabilities(bits: int) -> Json:
    found: Json = {}
    for bit, (name, part) in enumerate(_CAPABILITIES):
        if bits >> bit & 1:
            found.setdefault(name, {}).update({part: {}} if part else {})
    return found


def new_id(version: str, bits: int, owner: str) -> str:
    body = f"1.{version}.{bits:x}.{secrets.token_urlsafe(16)}"
    return f"{body}.{_digest(body, owner)}"


@lru_cache(4096)
def read_id(id: str, owner: str) -> Session:
    """Raise UnknownSession for an id that is malformed, or someone else's."""
    match = _ID.fullmatch(id)
    if match is None or match[4] != _digest(match[1], owner):
        raise UnknownSession
    return Session(f"session/{id}", match[2], capabilities(int(match[3], 16)))


def _digest(body: str, owner: str) -> str:
    return hashlib.sha256(f"{body}.{owner}".encode(errors="replace")).hexdigest()[:32]
