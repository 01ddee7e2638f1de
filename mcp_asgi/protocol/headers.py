"""Content negotiation, and the headers in which 2026 clients repeat parts of the body."""

import base64
import binascii
from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from functools import lru_cache
from typing import Any, Protocol

from mcp_asgi.protocol.errors import HEADER_MISMATCH, McpError, quoted
from mcp_asgi.protocol.jsonrpc import Params, RpcMessage
from mcp_asgi.protocol.versions import STATELESS

_NAMED_BY = {"tools/call": "name", "prompts/get": "name", "resources/read": "uri"}


class Headers(Protocol):
    def get(self, name: str, /) -> str | None:
        """Look up a header by its lower-case name."""


@lru_cache(64)
def accepted(header: str | None) -> tuple[bool, bool]:
    """Return whether the client takes JSON, and whether it takes an event stream."""
    wanted = {}
    for entry in (header or "*/*").lower().replace(" ", "").split(","):
        kind, *options = entry.split(";")
        wanted[kind] = not any(each.rstrip("0").rstrip(".") in ("q=", "q=0") for each in options)

    def takes(*names: str) -> bool:
        return next((wanted[name] for name in (*names, "*/*") if name in wanted), False)

    return takes("application/json", "application/*"), takes("text/event-stream", "text/*")


@lru_cache(64)
def is_json(content_type: str | None) -> bool:
    return (content_type or "").partition(";")[0].strip().lower() == "application/json"


def exceeds(content_length: str | None, limit: int) -> bool:
    if content_length is None or not content_length.isdecimal():
        return False
    return len(content_length) > 18 or int(content_length) > limit


def check_version(headers: Headers, version: str) -> None:
    if (sent := headers.get("mcp-protocol-version")) != version:
        _compare("MCP-Protocol-Version", sent, version, encodable=False)


def check_standard(headers: Headers, method: str, params: Params) -> None:
    if (sent := headers.get("mcp-method")) != method:
        _compare("Mcp-Method", sent, method, encodable=False)
    if (field := _NAMED_BY.get(method)) and (name := getattr(params, field)) is not None:
        check_name(headers, name)


def check_name(headers: Headers, name: str) -> None:
    """An extension whose methods are routed by a name of their own calls this too."""
    _compare("Mcp-Name", headers.get("mcp-name"), name)


def check_legacy(headers: Headers, message: RpcMessage) -> None:
    """Check those of the standard headers that a message of an older version has."""
    method, params = message.method, message.params
    offers_stateless = method == "initialize" and params.protocol_version == STATELESS
    if headers.get("mcp-protocol-version") == STATELESS and not offers_stateless:
        raise _mismatch(f"MCP-Protocol-Version is {STATELESS}, but the body is of an older version")
    if (sent := headers.get("mcp-method")) is not None:
        _compare("Mcp-Method", sent, method or None, encodable=False)
    if (sent := headers.get("mcp-name")) is not None and method in _NAMED_BY:
        _compare("Mcp-Name", sent, getattr(params, _NAMED_BY[method]))


def check_mirrored(headers: Headers, paths: Mapping[str, tuple[str, ...]], arguments: Any) -> None:
    """A proxy may have routed on these headers, so the tool must get what they say."""
    for name, path in paths.items():
        value = arguments
        for key in path:
            if value is not None and not isinstance(value, dict):
                raise _mismatch(f"the arguments that hold {name} must be an object")
            value = value and value.get(key)
        sent = headers.get(name)
        if value not in (None, {}) or sent is not None:
            _compare(name, sent, value)


def _compare(name: str, sent: str | None, value: Any, encodable: bool = True) -> None:
    if sent is None:
        raise _mismatch(f"the header {name} is missing")
    if sent == value and sent.isascii() and sent.isprintable() and not sent.startswith("=?"):
        return
    text = sent.strip(" \t")
    if not text.isascii() or not text.replace("\t", " ").isprintable():
        raise _mismatch(f"{name} has characters that must be Base64-encoded")
    if encodable and text.startswith("=?base64?") and text.endswith("?="):
        try:
            text = base64.b64decode(text[9:-2], validate=True).decode()
        except binascii.Error, UnicodeDecodeError:
            raise _mismatch(f"{name} is not valid Base64 of UTF-8") from None
    if text != value and not _same_scalar(text, value):
        raise _mismatch(f"{name} is {quoted(text)}, but the body has {quoted(value)}")


def _same_scalar(text: str, value: Any) -> bool:
    if isinstance(value, bool):
        return text == str(value).lower()
    with suppress(InvalidOperation):
        return isinstance(value, int | float) and Decimal(text) == value
    return False


def _mismatch(reason: str) -> McpError:
    return McpError(HEADER_MISMATCH, f"Header mismatch: {reason}.", status=400)
