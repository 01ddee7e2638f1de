"""Codes, grants and tokens in the store, each under the digest of its secret.

A grant is what the user sees as a connection: an app that they have let in, or a personal token.
Each access token's record repeats what its grant allows, so that a call takes one lookup.
"""

import secrets
import time
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from mcp_asgi.oauth.site.accounts import Login
from mcp_asgi.oauth.site.tenants import Tenant
from mcp_asgi.protocol.errors import Unavailable
from mcp_asgi.protocol.jsonrpc import Json
from mcp_asgi.store.base import Record, Store, digest

CODE_SECONDS = 300
ACCESS_SECONDS = 3600
IDLE_SECONDS = 90 * 24 * 3600
REUSE_SECONDS = 60  # A client's windows may refresh at the same moment, and a reply may get lost.
MAX_GRANTS = 100  # Apps for each user at each tenant, and as many personal tokens again.

_MAX_REFRESH_TOKENS = 100
_ATTEMPTS = 50


class Access(Login, frozen=True, kw_only=True):
    """What a user has allowed. This is stored, and Django's admin reads it too."""

    host_tag: str
    user_name: str
    client_id: str | None  # A personal token has none.
    client_name: str
    scopes: list[str]
    read_only: bool


class Code(Struct, frozen=True):
    """This is stored."""

    access: Access
    code_challenge: str
    redirect_uri: str | None  # As the client has sent it.
    destination: str
    grant_key: str | None = None  # Set once it has been used.


class Grant(Struct, frozen=True):
    """This is stored. `refresh_tokens` has each one's digest, and when it was replaced."""

    access: Access
    destination: str = ""
    last_used_at: float | None = None
    refresh_tokens: dict[str, float | None] = field(default_factory=dict)
    # This is set before the grant is deleted, so that it cannot be refreshed if the deletion fails.
    is_revoked: bool = False


class StoredGrant(NamedTuple):
    record: Record
    grant: Grant


class Reused(Exception):
    """A code or a refresh token was used again, so its grant has been revoked."""


_decode_access = msgspec.json.Decoder(Access).decode


class Grants:
    """Those of one tenant. Every method blocks."""

    def __init__(self, store: Store, tenant: Tenant) -> None:
        self._store, self._realm = store, tenant.realm

    # Access tokens

    def find_token(self, token: str) -> tuple[Record, Access] | None:
        """The record's tag is the key of the token's grant."""
        record = self._store.get("token", digest(token))
        if record is None or (access := _decode_access(record.data)).realm != self._realm:
            return None
        return record, access

    def add_brief_token(self, access: Access) -> str:
        """Make a token for the Try it page, which is gone before anyone would revoke it."""
        token = _secret("mcp_at_")
        self._store.add(_record("token", digest(token), access, CODE_SECONDS))
        return token

    def add_personal_token(self, access: Access, seconds: int) -> str:
        token, key = _secret("mcp_pat_"), secrets.token_hex(32)
        self._store.add(
            self._grant_record(key, Grant(access), seconds),
            _record("token", digest(token), access, seconds, tag=key),
        )
        return token

    # Codes

    def add_code(self, text: str, code: Code) -> None:
        self._store.add(_record("code", digest(text), code, CODE_SECONDS))

    def find_code(self, text: str) -> tuple[Record, Code] | None:
        record = self._store.get("code", digest(text))
        if record is None:
            return None
        code = msgspec.json.decode(record.data, type=Code)
        return (record, code) if code.access.realm == self._realm else None

    def redeem(self, text: str, may_refresh: bool) -> Json:
        """Return the first tokens of a new grant. Only call this once PKCE has been checked."""
        record, code = self._unused_code(text)
        family = _secret("mcp_rt_")
        key, tokens = digest(family), _new_tokens(code.access, family if may_refresh else None)
        live: Json = {digest(tokens["refresh_token"]): None} if may_refresh else {}
        grant = Grant(code.access, code.destination, refresh_tokens=live)
        # The grant exists before the code names it, so that a second use can always revoke it.
        self._store.add(
            self._grant_record(key, grant, IDLE_SECONDS if may_refresh else ACCESS_SECONDS),
            _token_record(tokens, code.access, key),
        )
        if not self._store.update(replace(record, data=_encode(replace(code, grant_key=key)))):
            self.revoke(key)
            self._unused_code(text)  # Another worker has won the race, so this revokes and raises.
            raise Reused
        # The code is spent, so the client could not try again. The next login makes room.
        with suppress(Unavailable):
            self._revoke_excess(code.access.user_id)
        return tokens

    def _unused_code(self, text: str) -> tuple[Record, Code]:
        found = self.find_code(text)
        if found is not None and found[1].grant_key is None:
            return found
        if found is not None and found[1].grant_key is not None:
            self.revoke(found[1].grant_key)
        raise Reused

    # Refresh tokens

    def find_by_refresh_token(self, token: str) -> StoredGrant | None:
        """All of a grant's refresh tokens start alike, so even an old one leads to it."""
        return self.find(digest(token.partition(".")[0]))

    def refresh(self, token: str, scopes: list[str]) -> Json:
        """Return new tokens, for some or all of the grant's scopes."""
        for _ in range(_ATTEMPTS):
            if (found := self.find_by_refresh_token(token)) is None:
                raise Reused
            if tokens := self._rotate(*found, token, replace(found.grant.access, scopes=scopes)):
                return tokens
        raise Unavailable("This token is being refreshed too often at once.")

    def _rotate(self, record: Record, grant: Grant, token: str, access: Access) -> Json | None:
        """Return None if another request has changed the grant in the meantime."""
        now = time.time()
        kept = _after_use(grant.refresh_tokens, digest(token), now)
        if kept is None or grant.is_revoked:
            self.revoke(record.key)
            raise Reused
        tokens = _new_tokens(access, token.partition(".")[0])
        grant = replace(grant, refresh_tokens=kept | {digest(tokens["refresh_token"]): None})
        # The token is added first, so that whoever revokes the grant afterwards finds it.
        self._store.add(added := _token_record(tokens, access, record.key))
        if self._store.update(replace(record, data=_encode(grant), expires_at=now + IDLE_SECONDS)):
            return tokens
        self._store.delete("token", added.key)
        return None

    # Grants

    def find(self, key: str) -> StoredGrant | None:
        record = self._store.get("grant", key)
        found = record and _stored(record)
        return found if found and found.grant.access.realm == self._realm else None

    def of_user(self, user_id: str) -> list[StoredGrant]:
        records = self._store.find("grant", owner=self._owner(user_id), limit=3 * MAX_GRANTS)
        return [_stored(record) for record in records]

    def note_use(self, key: str, when: float) -> None:
        if found := self.find(key):
            grant = replace(found.grant, last_used_at=when)
            self._store.update(replace(found.record, data=_encode(grant)))

    def revoke(self, key: str) -> None:
        """The order lets a client repeat this with either token, should the store fail half-way.

        Once the grant is marked, no refresh hands out a token that the deletion could miss.
        """
        self._mark_revoked(key)
        self._store.delete_tagged("token", key)
        self._store.delete("grant", key)

    def _mark_revoked(self, key: str) -> None:
        while (found := self.find(key)) and not found.grant.is_revoked:
            data = _encode(replace(found.grant, is_revoked=True))
            if self._store.update(replace(found.record, data=data)):
                return

    def _revoke_excess(self, user_id: str) -> None:
        """Clients log in anew and abandon their old grants, so the longest idle make room."""
        apps = [each for each in self.of_user(user_id) if each.grant.access.client_id]
        apps.sort(key=lambda each: each.grant.last_used_at or each.record.created_at)
        for each in apps[:-MAX_GRANTS]:
            self.revoke(each.record.key)

    def _grant_record(self, key: str, grant: Grant, seconds: int) -> Record:
        owner = self._owner(grant.access.user_id)
        return _record("grant", key, grant, seconds, owner=owner, tag=grant.access.host_tag)

    def _owner(self, user_id: str) -> str:
        return digest(f"{self._realm} {user_id}")


def access_of(store: Store, grant_key: str) -> Access | None:
    """What a grant allows, unless it has been revoked. The key must not be a client's to choose."""
    record = store.get("grant", grant_key)
    grant = record and _stored(record).grant
    return grant.access if grant and not grant.is_revoked else None


def _after_use(tokens: dict[str, float | None], used: str, now: float) -> Json | None:
    """Return the refresh tokens to remember, or None if the one that was used is too old."""
    kept = {key: at for key, at in tokens.items() if at is None or now - at <= REUSE_SECONDS}
    if used not in kept:
        return None
    if kept[used] is None:
        # Its siblings are replaced with it, or a thief could keep a line of tokens of their own.
        kept = {key: at or now for key, at in kept.items()}
    return dict(list(kept.items())[-_MAX_REFRESH_TOKENS:])


def _new_tokens(access: Access, family: str | None) -> Json:
    tokens: Json = {
        "access_token": _secret("mcp_at_"),
        "token_type": "Bearer",
        "expires_in": ACCESS_SECONDS,
    }
    if access.scopes:
        tokens["scope"] = " ".join(access.scopes)
    if family:
        tokens["refresh_token"] = _secret(family + ".")
    return tokens


def _token_record(tokens: Json, access: Access, grant_key: str) -> Record:
    return _record("token", digest(tokens["access_token"]), access, ACCESS_SECONDS, tag=grant_key)


def _record(kind: str, key: str, value: Struct, seconds: int, **indexed: Any) -> Record:
    now = time.time()
    data = _encode(value)
    return Record(
        kind=kind, key=key, data=data, created_at=now, expires_at=now + seconds, **indexed
    )


def _stored(record: Record) -> StoredGrant:
    return StoredGrant(record, msgspec.json.decode(record.data, type=Grant))


def _encode(value: Struct) -> str:
    return msgspec.json.encode(value).decode()


def _secret(prefix: str) -> str:
    return prefix + secrets.token_urlsafe(32)
