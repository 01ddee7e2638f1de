"""`OAuth`: accept the access tokens of an authorization server."""

import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from mcp_asgi.handlers.caller import Caller, is_active
from mcp_asgi.handlers.items import as_tuple
from mcp_asgi.handlers.token import Token
from mcp_asgi.http.exchange import Exchange
from mcp_asgi.oauth import urls
from mcp_asgi.oauth.bearer import ActAs, BearerLogin, PublicUrl, none_if_missing
from mcp_asgi.oauth.scopes import Scopes
from mcp_asgi.oauth.tokens import InvalidToken, TokenVerifier
from mcp_asgi.protocol.errors import ConfigurationError, Refusal
from mcp_asgi.protocol.jsonrpc import Json
from mcp_asgi.runtime.job import Job
from mcp_asgi.server.routes import HttpRequest


class OAuth(BearerLogin):
    """A guard for `auth=`, alone or in a list. It runs before all of the host's own.

    Args:
        resource: The endpoint's public URL, which tokens must have as their audience. `{name}`
            in its path stands for a path parameter, and first in its host for any subdomain.
        verifier: Reads the tokens of one authorization server.
        user: A `def` or `async def` function from a `Token` to the app's user, or to None.
        act_as: A `def` or `async def` function from that user to headers that the app's own auth
            accepts. Guards, dependencies and exposed views get them in place of the token.
        scopes: Every request needs all of these. Clients ask for them when they log in.
        optional_scopes: Clients ask for these too, but only the items that name them need them.
        implied_scopes: For each broad scope, the narrower ones that it includes.
        scope_prefix: What clients must put before a scope, and tokens leave out, as with Entra ID.
        audience: Another audience to accept, for an issuer that has its own name for the app.
    """

    def __init__(
        self,
        resource: str,
        verifier: TokenVerifier,
        *,
        user: Callable[[Token], object] | None = None,
        act_as: ActAs | None = None,
        scopes: Sequence[str] = (),
        optional_scopes: Sequence[str] = (),
        implied_scopes: Mapping[str, Sequence[str]] | None = None,
        scope_prefix: str | None = None,
        audience: str | None = None,
    ) -> None:
        self._url = PublicUrl(resource, "The resource")
        self.resource = self._url.template
        if not isinstance(verifier, TokenVerifier):
            raise ConfigurationError(f"OAuth takes a TokenVerifier second, not {verifier!r}.")
        find_user = user or verifier.find_user
        if not callable(find_user):
            raise ConfigurationError(
                "OAuth needs user=, a function from a Token to your user or None. To let in "
                "everyone who has an account at the issuer, pass user=lambda token: token."
            )
        super().__init__(Scopes(scopes, optional_scopes, implied_scopes, scope_prefix), act_as)
        self._verifier, self._find_user, self._audience = verifier, find_user, audience

    def url_of(self, request: HttpRequest) -> str:
        return self._url.of(request)

    def issuer_of(self, request: HttpRequest) -> str:
        return self._verifier.issuer

    def document(self, /, **path_params: Any) -> Json:
        """The protected resource metadata (RFC 9728), for serving at a URL of your own."""
        return self._document(urls.filled(self.resource, path_params), self._verifier.issuer)

    async def log_in(self, exchange: Exchange) -> None:
        self._url.check_host(exchange)
        await super().log_in(exchange)

    async def authenticate(self, text: str, url: str, exchange: Exchange) -> tuple[Token, Any]:
        job, verify = Job(exchange.caller), self._verifier.verify
        token = await job.run(verify, text, self.requested_url(exchange))
        if not token:
            raise InvalidToken
        if not isinstance(token, Token):
            raise ConfigurationError(f"{verify.__qualname__} must return a Token or None.")
        self._check(token, url, exchange)
        return token, await self.user_of(token, exchange.caller)

    def _check(self, token: Token, resource: str, exchange: Exchange) -> None:
        if token.expires_at is not None and not time.time() < token.expires_at:
            raise InvalidToken("The access token has expired.")
        ours = {resource, self.requested_url(exchange)}
        if self._audience:
            ours.add(urls.canonical(urls.filled(self._audience, self._url.parameters(exchange))))
        theirs = (each for each in as_tuple(token.audience) if isinstance(each, str))
        if ours.isdisjoint(map(urls.canonical, theirs)):
            raise InvalidToken(f"The access token was not issued for {resource}.")

    async def user_of(self, token: Token, caller: Caller) -> Any:
        user = await none_if_missing(Job(caller).run(self._find_user, token))
        if user is True:  # Everyone would be the same user, and own each other's sessions.
            raise ConfigurationError("OAuth's user= must return the user, not True.")
        if not is_active(user):
            # Not a 401, which would send the client round the same login for ever.
            raise Refusal(403, "The access token's user has no active account here.")
        return user
