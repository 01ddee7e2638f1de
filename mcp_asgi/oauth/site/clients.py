"""The clients that the server knows: listed by the app, registered, or described by a document."""

import hmac
import secrets
import time
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec
from authlib.oauth2.rfc6749 import ClientMixin
from msgspec.structs import replace

from mcp_asgi.oauth.site import documents, metadata, redirects
from mcp_asgi.oauth.site.metadata import BadMetadata, Metadata
from mcp_asgi.protocol.errors import ConfigurationError, Refusal
from mcp_asgi.store.base import Record, digest
from mcp_asgi.store.choice import StoreChoice

DAY = 24 * 3600
MAX_UNUSED = 10_000  # Anyone can register, so the oldest that no user has let in make room.
UNUSED_SECONDS = 7 * DAY
USED_SECONDS = 400 * DAY
OUTAGE_SECONDS = 7 * DAY  # For how long the last good document stands in for its publisher.

_KIND, _USED, _UNUSED = "client", "used", "unused"


class ClientData(msgspec.Struct, frozen=True):
    """This is stored."""

    metadata: Metadata
    secret_digest: str | None = None
    fresh_until: float | None = None  # Set if it has come from a document.


class Client(ClientMixin):
    """A client as Authlib sees it. One that the app has listed has no record."""

    def __init__(self, id: str, data: ClientData, record: Record | None = None) -> None:
        self.id, self.data, self.record = id, data, record
        self.name = data.metadata.client_name

    @property
    def is_listed(self) -> bool:
        return self.record is None

    def get_client_id(self) -> str:
        return self.id

    def get_default_redirect_uri(self) -> str | None:
        first, *others = self.data.metadata.redirect_uris
        return None if others else first

    def get_allowed_scope(self, scope: str | None) -> str:
        return scope or ""

    def check_redirect_uri(self, redirect_uri: str) -> bool:
        registered = self.data.metadata.redirect_uris
        return any(redirects.matches(redirect_uri, each) for each in registered)

    def check_client_secret(self, client_secret: str) -> bool:
        return hmac.compare_digest(digest(client_secret), self.data.secret_digest or "")

    def check_endpoint_auth_method(self, method: str, endpoint: str) -> bool:
        # Clients register one way to send their secret, and then use the other.
        return (method == "none") == (self.data.secret_digest is None)

    def check_response_type(self, response_type: str) -> bool:
        return response_type == "code"

    def check_grant_type(self, grant_type: str) -> bool:
        return grant_type in self.data.metadata.grant_types


def read_listed(listed: Iterable[Mapping[str, Any]]) -> dict[str, Client]:
    found = {}
    for values in listed:
        try:
            client_id, secret = values["client_id"], values.get("client_secret")
            data = ClientData(metadata.read(values, bool(secret)), secret and digest(secret))
        except (KeyError, TypeError, BadMetadata) as error:
            raise ConfigurationError(
                f"Each of clients= is a dict with a client_id and redirect_uris. {error}"
            ) from None
        found[client_id] = Client(client_id, data)
    return found


class Clients:
    """All of a server's tenants share these. Every method blocks."""

    def __init__(self, store: StoreChoice, listed: Mapping[str, Client]) -> None:
        self._store, self._listed = store, listed

    def get(self, client_id: str) -> Client | None:
        if client_id in self._listed:
            return self._listed[client_id]
        record = self._store.open().get(_KIND, digest(client_id))
        if record is None:
            return None
        return Client(client_id, msgspec.json.decode(record.data, type=ClientData), record)

    def register(self, described: Metadata) -> tuple[str, str | None]:
        """Return the new client's id and secret."""
        client_id = secrets.token_urlsafe(24)
        secret = None if described.token_endpoint_auth_method == "none" else secrets.token_hex(32)
        self._save(client_id, ClientData(described, secret and digest(secret)))
        return client_id, secret

    def keep(self, client: Client) -> None:
        """A user has let this client in, so it must outlast their grant."""
        record, now = client.record, time.time()
        if record and (record.tag != _USED or record.expires_at < now + USED_SECONDS / 2):
            self._store.open().update(replace(record, tag=_USED, expires_at=now + USED_SECONDS))

    def needs_fetch(self, client_id: str) -> bool:
        if client_id in self._listed or not documents.is_document_url(client_id):
            return False
        return self._fresh_until(client_id) <= time.time()

    def fetch(self, url: str) -> None:
        """Store the client that a document describes, or raise the reason for its user."""
        try:
            body, seconds = documents.fetch(url)
            described = metadata.read_document(body, url)
        except documents.FetchError as error:
            if error.is_withdrawn or self._fresh_until(url) + OUTAGE_SECONDS < time.time():
                raise Refusal(400, f"The app's description {error}.") from error
        except BadMetadata as error:
            raise Refusal(400, f"The app's description cannot be used. {error}") from None
        else:
            self._save(url, ClientData(described, fresh_until=time.time() + seconds))

    def _fresh_until(self, url: str) -> float:
        client = self.get(url)
        return (client and client.data.fresh_until) or 0

    def _save(self, client_id: str, data: ClientData) -> None:
        store, text = self._store.open(), msgspec.json.encode(data).decode()
        key, expiry = digest(client_id), time.time() + UNUSED_SECONDS
        while not store.add(Record(kind=_KIND, key=key, tag=_UNUSED, data=text, expires_at=expiry)):
            if old := store.get(_KIND, key):
                store.update(replace(old, data=text, expires_at=max(old.expires_at, expiry)))
                return
            store.purge()  # The key belongs to a record that has expired.
        if (excess := store.count(_KIND, tag=_UNUSED) - MAX_UNUSED) > 0:
            for record in store.find(_KIND, tag=_UNUSED, limit=excess, oldest_first=True):
                store.delete(_KIND, record.key)
