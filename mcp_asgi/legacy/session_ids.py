"""Sessions, for clients from before 2026.

An id describes itself: `2.<version>.<capabilities>.<random>.<extensions>.<digest>`, where the
digest covers the rest and the owner. Version 1 is the same without the extensions.

So any worker serves an id, with no store and no secret. It is no credential: the host
authenticates every request, and the id must then fit that user.
"""

import hashlib
import re
import secrets
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import msgspec
from itsdangerous import BadData
from itsdangerous.encoding import base64_decode, base64_encode

from mcp_asgi.protocol import versions
from mcp_asgi.protocol.errors import INVALID_REQUEST, McpError
from mcp_asgi.protocol.jsonrpc import Json, Params

RECORD_SECONDS = 7 * 86400
MAX_EXTENSIONS_BYTES = 1024  # Of JSON. An id is a header, and proxies refuse long ones.

# Bit n of an id's capabilities. Add only at the end.
_CAPABILITIES = (
    ("elicitation", "form"),
    ("elicitation", "url"),
    ("sampling", None),
    ("sampling", "tools"),
    ("roots", None),
    ("sampling", "context"),
)
_ID = re.compile(
    r"(?P<body>[12]\.(?P<version>\d{4}-\d\d-\d\d)\.(?P<bits>[0-9a-f]{1,8})\.[\w-]{22}"
    r"(?:\.(?P<extensions>[\w-]{0,1366}))?)\.(?P<digest>[0-9a-f]{32})",
    re.ASCII,
)


class Session(NamedTuple):
    key: str  # Names what the backplane keeps for it. Empty if the client has no session.
    version: str
    capabilities: Json


class Handshake(NamedTuple):
    """What an `initialize` request came to, in the compact form that an id holds."""

    version: str
    bits: int = 0
    extensions: str = ""  # JSON in base64, or nothing.

    def capabilities(self) -> Json:
        found: Json = {}
        for bit, (name, part) in enumerate(_CAPABILITIES):
            if self.bits >> bit & 1:
                found.setdefault(name, {}).update({part: {}} if part else {})
        if self.extensions:
            found["extensions"] = msgspec.json.decode(base64_decode(self.extensions), type=Json)
        return found


class UnknownSession(McpError):
    def __init__(self) -> None:
        super().__init__(INVALID_REQUEST, "Session not found. Initialize again.", status=404)


def negotiate(params: Params, offered: Sequence[str]) -> Handshake:
    older = [version for version in offered if version < versions.STATELESS]
    if not older:
        raise versions.unsupported(params.protocol_version, offered)
    version = params.protocol_version if params.protocol_version in older else max(older)
    declared = params.capabilities or {}
    details = {name: found for name, found in declared.items() if isinstance(found, dict | list)}
    if "url" not in details.get("elicitation", ["url"]):
        details["elicitation"] = ["form"]
    has = (name in details and part in (None, *details[name]) for name, part in _CAPABILITIES)
    bits = sum(1 << bit for bit, present in enumerate(has) if present)
    return Handshake(version, bits, _pack_extensions(declared.get("extensions")))


def _pack_extensions(declared: object) -> str:
    """Keep as many as fit, the smallest first. One that is left out counts as not supported."""
    if not isinstance(declared, dict):
        return ""
    sizes = {id: len(msgspec.json.encode({id: settings})) for id, settings in declared.items()}
    kept, room = {}, MAX_EXTENSIONS_BYTES
    for id in sorted(sizes, key=sizes.__getitem__):
        if (room := room - sizes[id]) >= 0:
            kept[id] = declared[id]
    return base64_encode(msgspec.json.encode(kept)).decode() if kept else ""


def new_id(handshake: Handshake, owner: str) -> str:
    version, bits, extensions = handshake
    body = f"2.{version}.{bits:x}.{secrets.token_urlsafe(16)}.{extensions}"
    return f"{body}.{_digest(body, owner)}"


@lru_cache(4096)
def read_id(id: str, owner: str) -> Session:
    """Raise UnknownSession for an id that is malformed, or someone else's."""
    match = _ID.fullmatch(id)
    if match is None or match["digest"] != _digest(match["body"], owner):
        raise UnknownSession
    handshake = Handshake(match["version"], int(match["bits"], 16), match["extensions"] or "")
    try:
        return Session(f"session/{id}", handshake.version, handshake.capabilities())
    except BadData, msgspec.DecodeError, UnicodeDecodeError, RecursionError:
        raise UnknownSession from None  # The digest has no key, so a client can make up an id.


def _digest(body: str, owner: str) -> str:
    return hashlib.sha256(f"{body}.{owner}".encode(errors="replace")).hexdigest()[:32]
