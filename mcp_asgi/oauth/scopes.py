"""The scopes of a mount: those that it needs, those that a token has, and those to ask for."""

import re
from collections.abc import Iterable, Mapping, Sequence

from mcp_asgi.handlers.items import SCOPE, as_tuple
from mcp_asgi.handlers.token import Token
from mcp_asgi.protocol.errors import ConfigurationError

_MAX_HELD = 1000  # Characters. nginx answers 502 if all of a response's headers pass 4 KiB.
_ENTRA_PREFIX = re.compile(r"api://.+/")
_OPENID = ("openid", "profile", "email")  # These belong to no API, and so take no prefix.


class Scopes:
    """`prefix` is for Entra ID, whose clients ask for "api://app/read" and get "read"."""

    def __init__(
        self,
        required: Sequence[str] = (),
        optional: Sequence[str] = (),
        implied: Mapping[str, Sequence[str]] | None = None,
        prefix: str | None = None,
    ) -> None:
        self.required = checked(required, "scopes")
        self._asked = self.required + checked(optional, "optional_scopes")
        if prefix is None:
            found = {match[0] for match in map(_ENTRA_PREFIX.match, self._asked) if match}
            prefix = found.pop() if len(found) == 1 else ""
        self._prefix = prefix and checked([prefix], "scope_prefix")[0].rstrip("/") + "/"
        self._implied = {
            self._short(broad): list(map(self._short, checked(narrow, "implied_scopes")))
            for broad, narrow in (implied or {}).items()
        }

    def granted_by(self, token: Token) -> frozenset[str]:
        """A token's scopes and those that they imply. With a prefix, each has both its names."""
        given = token.scopes
        if self._prefix and not given:  # Entra's tokens for applications have roles instead.
            given = [role for role in as_tuple(token.claims.get("roles")) if isinstance(role, str)]
        scopes = set(map(self._short, given.split() if isinstance(given, str) else given))
        while more := {new for each in scopes for new in self._implied.get(each, ())} - scopes:
            scopes |= more
        return frozenset((*scopes, *map(self._full, scopes)))

    def to_ask_for(self, held: Iterable[str] = (), needed: Iterable[str] = ()) -> list[str]:
        """Clients before 2026-07-28 may ask for these alone, so they include what is held."""
        return list(dict.fromkeys(map(self._full, (*self._asked, *self._to_keep(held), *needed))))

    def _to_keep(self, held: Iterable[str]) -> list[str]:
        """Leave out those that are implied, since the issuer may not know them."""
        scopes = set(map(self._short, held)) - {"offline_access"}
        implied = {narrow for broad in scopes for narrow in self._implied.get(broad, ())}
        kept = sorted(map(self._full, filter(SCOPE.fullmatch, scopes - implied)))
        return kept if len(" ".join(kept)) <= _MAX_HELD else []

    def _short(self, scope: str) -> str:
        return scope.removeprefix(self._prefix)

    def _full(self, scope: str) -> str:
        return scope if scope in _OPENID or "://" in scope else self._prefix + scope


def checked(scopes: Sequence[str], option: str) -> tuple[str, ...]:
    for scope in as_tuple(scopes):
        if not isinstance(scope, str) or not SCOPE.fullmatch(scope):
            raise ConfigurationError(
                f"{option}= has {scope!r}. It takes a list of words without spaces or quotes."
            )
        if scope == "offline_access":
            raise ConfigurationError(f"Take offline_access out of {option}=. Clients add it.")
    return as_tuple(scopes)
