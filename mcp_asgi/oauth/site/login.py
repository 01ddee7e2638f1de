"""`SiteLogin`: its options, and the check of each call's token."""

import copy
import re
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

from mcp_asgi.handlers.caller import Caller
from mcp_asgi.handlers.guards import Guard
from mcp_asgi.handlers.items import as_tuple
from mcp_asgi.handlers.token import Token
from mcp_asgi.http.exchange import Exchange
from mcp_asgi.oauth.bearer import ActAs, BearerLogin, PublicUrl
from mcp_asgi.oauth.scopes import Scopes, checked
from mcp_asgi.oauth.site.accounts import Accounts, AppFunction
from mcp_asgi.oauth.site.clients import Clients, read_listed
from mcp_asgi.oauth.site.grants import Grants, access_of
from mcp_asgi.oauth.site.issuer import Issuer
from mcp_asgi.oauth.site.pages import SitePages
from mcp_asgi.oauth.site.password import PasswordLogin
from mcp_asgi.oauth.site.provider import Provider
from mcp_asgi.oauth.tokens import InvalidToken
from mcp_asgi.pages.site import PageSettings
from mcp_asgi.protocol.errors import ConfigurationError, InsufficientScope, McpError
from mcp_asgi.protocol.replies import Reply
from mcp_asgi.runtime.loggers import get_logger
from mcp_asgi.runtime.waiting import blocking
from mcp_asgi.server.routes import HttpRequest, Route

logger = get_logger()


class SiteLogin(BearerLogin):
    """A guard for `auth=` that lets OAuth clients log in as the site's own users.

    Args:
        guard: Protects the pages, as it would any view. One guard, or a list.
        password: In place of `guard`, for an app with no login page: a function from a user name
            and a password to the user, or to None.
        load_user: A function from a user's id to the user, or to None. The default is Django's
            user model, or Flask-Login's loader.
        act_as: A function from the user to headers that the app's own auth accepts.
        url: The endpoint's public URL. Leave it out on loopback, or if the framework checks hosts.
        scopes: The scopes that clients ask for, each with the words that the consent page shows.
        step_up_scopes: The same for scopes that a client asks for only once a call needs them.
        implied_scopes: For each broad scope, the narrower ones that it includes.
        clients: Clients that are known in advance, as dicts with `client_id`, `client_name`,
            `redirect_uris` and perhaps `client_secret`.
    """

    # `for_mount` sets these on its copy.
    pages: SitePages
    _provider: Provider
    _last_use: _LastUse

    def __init__(
        self,
        guard: Guard | Sequence[Guard] | None = None,
        *,
        password: Callable[..., Any] | None = None,
        load_user: Callable[..., Any] | None = None,
        act_as: ActAs | None = None,
        url: str | None = None,
        scopes: Mapping[str, str] | None = None,
        step_up_scopes: Mapping[str, str] | None = None,
        implied_scopes: Mapping[str, Sequence[str]] | None = None,
        clients: Sequence[Mapping[str, Any]] = (),
    ) -> None:
        self._guards = as_tuple(guard)
        if bool(self._guards) == (password is not None):
            raise ConfigurationError(
                "SiteLogin takes either a guard, such as login_required, or password=."
            )
        self._usual = _described(scopes, "scopes")
        self._step_up = _described(step_up_scopes, "step_up_scopes")
        super().__init__(Scopes(optional=list(self._usual), implied=implied_scopes), act_as)
        self._url = None if url is None else PublicUrl(url, "url=")
        self._listed = read_listed(clients)
        self._password = password and AppFunction(password, "password", "a user name", "a password")
        self._accounts = Accounts(load_user)
        self.needs_host_users = load_user is None
        if self._url is not None:
            origin = "/".join(self._url.template.split("/")[:3])
            self.origins = [re.sub(r"\{\w+\}", "*", origin)]

    def for_mount(self, mount: PageSettings) -> Self:
        login = copy.copy(self)
        clients = Clients(mount.server.store, self._listed)
        provider = Provider(mount, self._url, self._accounts, clients, self._usual, self._step_up)
        password = PasswordLogin(provider, self._password) if self._password else None
        login._provider, login._last_use = provider, _LastUse(provider)
        login.pages = SitePages(provider, self._guards, password, login.become)
        return login

    def routes(self) -> list[Route]:
        return super().routes() + Issuer(self._provider).routes()

    def url_of(self, request: HttpRequest) -> str:
        return self._provider.tenant_of(request).url

    def issuer_of(self, request: HttpRequest) -> str:
        return self.url_of(request)

    def challenge(self, exchange: Exchange, error: McpError) -> str:
        if isinstance(error, InsufficientScope):
            for scope in set(error.scopes) - self._provider.all_scopes().keys():
                logger.error(
                    "Add %r to SiteLogin's step_up_scopes=, or nobody can allow it.", scope
                )
        return super().challenge(exchange, error)

    async def log_in_browser(self, exchange: Exchange) -> Reply | None:
        return await self.pages.log_in_with_password(exchange)

    async def authenticate(self, text: str, url: str, exchange: Exchange) -> tuple[Token, Any]:
        store = self._provider.store
        grants = Grants(store, self._provider.tenant_of(exchange))
        found = (
            grants.find_token(text) if store.is_local else await blocking(grants.find_token, text)
        )
        if found is None:
            raise InvalidToken("The access token is unknown here, has expired or was revoked.")
        record, access = found
        if (user := await self._accounts.user_of(exchange.caller, access)) is None:
            raise InvalidToken("The access token's user must log in again.")
        self._last_use.note(grants, record.tag)
        token = Token(
            subject=access.user_id,
            audience=url,
            scopes=access.scopes,
            expires_at=record.expires_at,
            client_id=access.client_id,
            client_name=access.client_name,
            read_only=access.read_only,
            claims={"connection": record.tag},
        )
        return token, user

    async def user_of(self, token: Token, caller: Caller) -> Any:
        """A task may start after its token has expired, but not after its connection has ended."""
        if not (key := token.claims.get("connection")):  # The Try it page's tokens have none.
            return await self._accounts.load(caller, token.subject)
        if (access := await blocking(access_of, self._provider.store, key)) is None:
            raise InvalidToken("The connection has been revoked.")
        return await self._accounts.user_of(caller, access)


def _described(scopes: Mapping[str, str] | None, option: str) -> dict[str, str]:
    if not isinstance(scopes, Mapping | None):
        raise ConfigurationError(f'{option}= takes a dict, as in {{"orders": "See your orders"}}.')
    checked(list(scopes or ()), option)
    return dict(scopes or {})


class _LastUse:
    """Each worker records a grant's use at most once a minute, and in the background."""

    def __init__(self, provider: Provider) -> None:
        self._writer = provider.mount.server.store.writer
        self._minute, self._noted = 0.0, set[str]()

    def note(self, grants: Grants, key: str) -> None:
        now = time.time()
        if now // 60 != self._minute:
            self._minute, self._noted = now // 60, set()
        if key not in self._noted:
            self._noted.add(key)
            self._writer.run(lambda store: grants.note_use(key, now))
