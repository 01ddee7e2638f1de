"""What a client says of itself, narrowed to what this server supports."""

from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from mcp_asgi.oauth.site import redirects
from mcp_asgi.protocol.errors import quoted

GRANT_TYPES = ["authorization_code", "refresh_token"]
AUTH_METHODS = ["none", "client_secret_basic", "client_secret_post"]


class BadMetadata(ValueError):
    def __init__(self, message: str, code: str = "invalid_client_metadata") -> None:
        super().__init__(message)
        self.code = code


class Metadata(Struct, frozen=True):
    """This is stored."""

    client_name: str
    redirect_uris: list[str]
    grant_types: list[str]
    token_endpoint_auth_method: str


class _Sent(Struct):
    redirect_uris: Annotated[list[str], Meta(min_length=1, max_length=20)]
    client_name: str | None = None
    grant_types: list[str] | None = None
    token_endpoint_auth_method: str | None = None
    token_endpoint_auth_methods_supported: list[str] | None = None


def decode_object(body: bytes) -> dict[str, object]:
    try:
        return msgspec.json.decode(body, type=dict[str, object])
    except msgspec.DecodeError, UnicodeDecodeError, RecursionError:
        raise BadMetadata("It is not a JSON object.") from None


def read(values: object, may_have_secret: bool) -> Metadata:
    """Real clients list grants and auth methods that we lack, so those are only left out."""
    try:
        sent = msgspec.convert(values, _Sent)
    except msgspec.ValidationError as error:
        raise BadMetadata(f"{error}.") from None
    for uri in sent.redirect_uris:
        if not redirects.is_allowed(uri):
            message = f"The redirect URI {quoted(uri)} must be HTTPS, loopback or an app's own."
            raise BadMetadata(message, "invalid_redirect_uri")
    grant_types = [each for each in GRANT_TYPES if each in (sent.grant_types or GRANT_TYPES)]
    if "authorization_code" not in grant_types:
        raise BadMetadata('It must allow the grant type "authorization_code".')
    name = clean_name(sent.client_name or "") or "An unnamed app"
    return Metadata(name, sent.redirect_uris, grant_types, _auth_method(sent, may_have_secret))


def read_document(body: bytes, url: str) -> Metadata:
    values = decode_object(body)
    if values.get("client_id") != url:
        raise BadMetadata("It names another client_id than its own URL.")
    if not values.get("client_name") or "client_secret" in values:
        raise BadMetadata("It must have a client_name, and no client_secret.")
    return read(values, may_have_secret=False)


def _auth_method(sent: _Sent, may_have_secret: bool) -> str:
    wanted = [sent.token_endpoint_auth_method, *(sent.token_endpoint_auth_methods_supported or ())]
    if may_have_secret:  # RFC 7591 makes Basic the default.
        return next((each for each in wanted if each in AUTH_METHODS), None) or AUTH_METHODS[1]
    if any(wanted) and "none" not in wanted:
        raise BadMetadata('It must allow the auth method "none", because it has no secret.')
    return "none"


def clean_name(name: str) -> str:
    """Leave out what could hide or reorder the text around a name."""
    visible = "".join(each if each.isprintable() else " " for each in name[:200])
    return " ".join(visible.split())[:100]
