"""Read and write JSON-RPC messages.

Tool arguments stay as raw bytes here, so that they are parsed once, by their validator.
"""

import codecs
import re
from typing import Any

import msgspec
from msgspec import UNSET, Raw, Struct, field

from mcp_asgi.protocol.errors import (
    INVALID_PARAMS,
    INVALID_REQUEST,
    PARSE_ERROR,
    McpError,
)

RequestId = str | int
Json = dict[str, Any]

MAX_BATCH = 100
MAX_ID_LENGTH = 1024
# Clients' ways of saying "none". PHP and Lua cannot tell an empty list from an empty object.
NOTHING = (b"", b"null", b"[]", b'""')

# The methods whose parameters `Params` describes. Others may use those names with other types.
CORE_METHODS = frozenset(
    {
        "completion/complete",
        "initialize",
        "logging/setLevel",
        "notifications/cancelled",
        "ping",
        "prompts/get",
        "prompts/list",
        "resources/list",
        "resources/read",
        "resources/subscribe",
        "resources/templates/list",
        "resources/unsubscribe",
        "server/discover",
        "subscriptions/listen",
        "tools/call",
        "tools/list",
    }
)

# Legal in JSON strings, but clients that split lines the Unicode way break on them.
# They are U+0085, U+2028 and U+2029. A pattern that starts with fixed bytes is the quickest search.
_LINE_BREAKS = (re.compile(rb"\xc2\x85"), re.compile(rb"\xe2\x80[\xa8\xa9]"))


class Reference(Struct):
    type: str
    name: str | None = None
    uri: str | None = None


class Argument(Struct):
    name: str
    value: str = ""


class CompletionContext(Struct):
    arguments: dict[str, str] | None = None


class Filter(Struct, rename="camel"):
    """What a `subscriptions/listen` request asks to hear."""

    tools_list_changed: bool | None = None
    prompts_list_changed: bool | None = None
    resources_list_changed: bool | None = None
    resource_subscriptions: list[str] | None = None


class Params(Struct, rename="camel"):
    """The parameters of the core methods, each of which uses a few. `raw_params` has the rest."""

    meta: Json | tuple[()] | None = field(default=None, name="_meta")
    name: str | None = None
    uri: str | None = None
    arguments: Raw = Raw(b"{}")
    cursor: str | None = None
    input_responses: dict[str, Json] | None = None
    request_state: str | None = None
    ref: Reference | None = None
    argument: Argument | None = None
    context: CompletionContext | None = None
    notifications: Filter | None = None
    protocol_version: str | None = None
    capabilities: Json | tuple[()] | None = None
    level: str | None = None
    request_id: RequestId | None = None


class _MetaOnly(Struct):
    meta: Json | tuple[()] | None = field(default=None, name="_meta")


class RpcMessage(Struct):
    """A request, a notification or a response. Pass it to `check` before using it."""

    jsonrpc: Any = None
    id: Any = UNSET
    method: Any = UNSET
    params: Params = field(default_factory=Params)
    result: Raw = Raw()
    error: Any = None
    source: Any = b"{}"  # The message's own JSON, which `parse` fills in.

    @property
    def is_request(self) -> bool:
        return self.method is not UNSET and self.id is not UNSET

    @property
    def reply_id(self) -> RequestId | None:
        """The id for an error about this message. A response has none: its id is our request's."""
        is_response = self.method is UNSET and (self.result or self.error is not None)
        return self.id if is_id(self.id) and not is_response else None


class _Envelope(RpcMessage):
    """A message whose parameters are unread, so that an error about them can carry its id."""

    params: Raw = Raw()  # type: ignore[assignment]


class _Notification(Struct, tag_field="jsonrpc", tag="2.0"):
    method: str
    params: Json


class _Response(Struct, tag_field="jsonrpc", tag="2.0"):
    id: RequestId
    result: Json


_UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
_decode_messages = msgspec.json.Decoder(RpcMessage | list[RpcMessage]).decode
_decode_envelopes = msgspec.json.Decoder(_Envelope | list[_Envelope]).decode
_decode_params = msgspec.json.Decoder(Params).decode
_decode_meta = msgspec.json.Decoder(_MetaOnly).decode
_split_batch = msgspec.json.Decoder(list[Raw]).decode
_encode = msgspec.json.Encoder().encode


def is_id(value: object) -> bool:
    return type(value) is int or (type(value) is str and len(value) <= MAX_ID_LENGTH)


def parse(body: bytes) -> RpcMessage | list[RpcMessage]:
    """Read one message, or a batch."""
    body = body.removeprefix(codecs.BOM_UTF8)
    parsed = _decode(body)
    if isinstance(parsed, list):
        for message, source in zip(parsed, _split_batch(body), strict=True):
            message.source = source
    else:
        parsed.source = body
    return parsed


def _decode(body: bytes) -> RpcMessage | list[RpcMessage]:
    try:
        return _decode_messages(body)
    except _UNREADABLE:
        pass
    try:
        return _decode_envelopes(body)  # type: ignore[return-value]
    except msgspec.ValidationError as error:
        raise _invalid(f"a message is a JSON object. {error}") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise McpError(PARSE_ERROR, f"Parse error: {error}", status=400) from None
    except RecursionError:
        raise McpError(PARSE_ERROR, "Parse error: nested too deeply", status=400) from None


def check(message: RpcMessage) -> None:
    if message.jsonrpc != "2.0":
        raise _invalid('"jsonrpc" must be "2.0"')
    if message.method is UNSET:
        if not message.result and message.error is None:
            raise _invalid('a message needs a "method", a "result" or an "error"')
        message.params = Params()
        return
    if type(message.method) is not str:
        raise _invalid('"method" must be a string')
    if message.id is not UNSET and not is_id(message.id):
        raise _invalid(f'"id" must be an integer, or a string of up to {MAX_ID_LENGTH} characters')
    if isinstance(message.params, Raw):
        message.params = read_params(message.params, message.method)


def raw_params(source: Raw | bytes) -> bytes:
    """Return all of a checked message's parameters, as the JSON of an object."""
    params = bytes(msgspec.json.decode(source, type=_Envelope).params)
    return params if params.startswith(b"{") else b"{}"


def read_params(data: Raw | bytes, method: str) -> Params:
    try:
        return _decode_params(data) if method in CORE_METHODS else Params(_decode_meta(data).meta)
    except _UNREADABLE as error:
        if b"".join(bytes(data).split()) in NOTHING:
            return Params()
        raise McpError(INVALID_PARAMS, f"Invalid params: {error}", status=400) from None


def _invalid(reason: str) -> McpError:
    return McpError(INVALID_REQUEST, f"Invalid request: {reason}", status=400)


def encode(value: object) -> bytes:
    """Write JSON that is one line however a client splits lines."""
    data = _encode(value)
    if not data.isascii():
        for pattern in _LINE_BREAKS:
            data = pattern.sub(_escape, data)
    return data


def _escape(char: re.Match[bytes]) -> bytes:
    return b"\\u%04x" % ord(char[0].decode())


def raw(value: object) -> Raw:
    """Write a part of a message now, so that what JSON cannot carry fails here and not later."""
    return Raw(_encode(value))


def request(id: RequestId, method: str, params: Json) -> bytes:
    return encode({"jsonrpc": "2.0", "id": id, "method": method, "params": params})


def notification(method: str, params: Json) -> bytes:
    return encode(_Notification(method, params))


def response(id: RequestId, result: Json) -> bytes:
    return encode(_Response(id, result))


def failure(id: RequestId | None, error: McpError) -> bytes:
    body: Json = {"code": error.code, "message": printable(error.message)}
    if error.data is not None:
        body["data"] = error.data
    return encode({"jsonrpc": "2.0", "id": id, "error": body})


def printable(text: str) -> str:
    """Escape lone surrogates, which UTF-8 cannot carry."""
    return text.encode(errors="backslashreplace").decode()
