"""What an access token says, and the interface for finding that out."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from mcp_asgi.oauth import urls
from mcp_asgi.protocol.errors import Refusal


class InvalidToken(Refusal):
    """Raise this in a verifier. The client gets a 401 with the message, and logs in again."""

    def __init__(self, message: str = "The access token is not valid.") -> None:
        super().__init__(401, message)


@dataclass(frozen=True, kw_only=True)
class Token:
    """A verified access token. It can serve as the user in an app that has none of its own.

    Attributes:
        subject: The issuer's id for the user.
        audience: The resource, or resources, that it was issued for.
        scopes: A collection, or one string with spaces between them.
        expires_at: A Unix time, or None for a token that lasts until it is revoked.
        claims: Whatever else the verifier knows.
    """

    subject: str
    audience: str | Collection[str]
    scopes: str | Collection[str] = ()
    expires_at: float | None = None
    client_id: str | None = None
    claims: Mapping[str, Any] = field(default_factory=dict, repr=False)

    is_authenticated = True

    @property
    def identity(self) -> str:
        return self.subject


class TokenVerifier(ABC):
    """Tells what a token from one authorization server says. `issuer` is that server's URL.

    `OAuth` checks the audience and the expiry of the `Token`, so that no verifier can forget to.
    """

    # A verifier that knows the app's users defines this, and `OAuth` then needs no `user=`.
    find_user: Callable[[Token], Any] | None = None

    def __init__(self, issuer: str) -> None:
        self.issuer = urls.check_identifier(issuer, "The issuer")

    @abstractmethod
    def verify(self, token: str, resource: str) -> Token | Awaitable[Token | None] | None:
        """Return what a token that was sent to `resource` says. It may be `def` or `async def`.

        For a bad token, return None or raise `InvalidToken`. If there is no telling for now,
        raise `Unavailable`.
        """
