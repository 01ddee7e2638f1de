"""`Token`: what a request's access token says."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, kw_only=True)
class Token:
    """A verified access token. It can serve as the user in an app that has none of its own.

    Attributes:
        subject: The issuer's id for the user.
        audience: The resource, or resources, that it was issued for.
        scopes: A collection, or one string with spaces between them.
        expires_at: A Unix time, or None for a token that lasts until it is revoked.
        client_name: What the client calls itself, or the name of a personal token.
        read_only: Whether it may use only the tools that are marked `read_only`.
        claims: Whatever else the verifier knows.
    """

    subject: str
    audience: str | Collection[str]
    scopes: str | Collection[str] = ()
    expires_at: float | None = None
    client_id: str | None = None
    client_name: str | None = None
    read_only: bool = False
    claims: Mapping[str, Any] = field(default_factory=dict, repr=False)

    is_authenticated = True

    @property
    def identity(self) -> str:
        return self.subject
