"""`TokenLogin`: what a mount needs of `OAuth` and `SiteLogin`."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Self

from mcp_asgi.handlers.caller import Caller
from mcp_asgi.handlers.token import Token
from mcp_asgi.http.exchange import Exchange
from mcp_asgi.pages.site import Pages, PageSettings
from mcp_asgi.protocol.errors import McpError
from mcp_asgi.protocol.replies import Reply
from mcp_asgi.server.extension import Extension


class TokenLogin(Extension, ABC):
    """A guard that the core runs itself, before the host's. Its routes go on its own mount."""

    has_act_as = False  # Whether it gives each request headers that the app's own auth accepts.
    needs_host_users = False  # Whether it relies on `Caller.load_user`.
    origins: Sequence[str] = ()  # The site's own, from which its pages call the endpoint.
    pages: Pages | None = None  # A browser has no token, so these have guards of their own.

    def for_mount(self, mount: PageSettings) -> Self:
        """Return the login of one mount. The same object may have been given to several."""
        return self

    @abstractmethod
    async def log_in(self, exchange: Exchange) -> None: ...

    async def user_of(self, token: Token, caller: Caller) -> Any:
        """Load the user of a token that was verified earlier. Return None, or raise a Refusal."""
        return await caller.load_user(token.subject)

    async def become(self, caller: Caller, user: Any) -> None:
        """Make the app's own auth see this user."""
        caller.log_in(user)

    async def log_in_browser(self, exchange: Exchange) -> Reply | None:
        """This comes before a page's guards. A reply, such as a login form, ends the request."""
        return None

    @abstractmethod
    def challenge(self, exchange: Exchange, error: McpError) -> str:
        """Return the `WWW-Authenticate` header."""
