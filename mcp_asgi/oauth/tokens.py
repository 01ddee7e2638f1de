"""The interface for finding out what an access token says."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from typing import Any

from mcp_asgi.handlers.token import Token
from mcp_asgi.oauth import urls
from mcp_asgi.protocol.errors import Refusal


class InvalidToken(Refusal):
    """Raise this in a verifier. The client gets a 401 with the message, and logs in again."""

    def __init__(self, message: str = "The access token is not valid.") -> None:
        super().__init__(401, message)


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
