"""A mount's pages under `SiteLogin`. A browser has no token, so they have a login of their own."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from mcp_asgi.handlers.caller import Caller
from mcp_asgi.handlers.guards import Guard
from mcp_asgi.handlers.translation import explain
from mcp_asgi.http.exchange import Exchange
from mcp_asgi.oauth.site import connections
from mcp_asgi.oauth.site.consent import Consent
from mcp_asgi.oauth.site.password import PasswordLogin
from mcp_asgi.oauth.site.provider import Provider
from mcp_asgi.oauth.site.visitor import access_of
from mcp_asgi.pages.page import MAX_FORM_BYTES, Page
from mcp_asgi.pages.site import HOME, Pages, PageView, error_page
from mcp_asgi.protocol.replies import Reply
from mcp_asgi.runtime.job import Job
from mcp_asgi.runtime.waiting import blocking
from mcp_asgi.server.audit import read_activity
from mcp_asgi.server.routes import HttpRequest, Route

FORM_LIMIT = "120/minute"  # For each user, since most forms add a record to the store.
ACTIVITY_ROWS = 200

_ACTIVITY = "/pages/activity"


class SitePages(Pages):
    """They are behind either `guards` or `password`. `become` logs a user in as a token does."""

    has_oauth = True

    def __init__(
        self,
        provider: Provider,
        guards: Sequence[Guard],
        password: PasswordLogin | None,
        become: Callable[[Caller, Any], Awaitable[None]],
    ) -> None:
        super().__init__(provider.mount)
        self.guards = guards
        self._provider, self._password, self._become = provider, password, become
        self._consent = Consent(provider)
        self._forms = provider.rate_limit(FORM_LIMIT, "form")

    def routes(self) -> list[Route]:
        added = [
            self.route("consent", "/oauth/authorize", self._authorize),
            self.route(
                "connections", connections.PATH, connections.Connections(self._provider).view
            ),
        ]
        if self.settings.audits:
            added.append(self.route("activity", _ACTIVITY, self._activity))
        return super().routes() + added

    def route(self, name: str, path: str, view: PageView) -> Route:
        async def serve(page: Page) -> Reply:
            if page.is_post:
                await self._forms.hit(page.user_id)
                if self._password is not None and "log_out" in page.form:
                    return await self._password.log_out(page)
            return await view(page)

        return super().route(name, path, serve)

    def url_of(self, request: HttpRequest) -> str:
        return self._provider.tenant_of(request).url

    def menu(self, page: Page) -> dict[str, str]:
        activity = {_ACTIVITY: "Activity"} if self.settings.audits else {}
        return {HOME: "Home", connections.PATH: "Connections"} | activity | super().menu(page)

    # Who is looking

    async def log_in_with_password(self, exchange: Exchange) -> Reply | None:
        """This comes before the app's own guards and dependencies, which may need the user."""
        if self._password is None:
            return None
        page = self.new_page(exchange, b"")
        try:
            if (user := await self._password.user_of(page)) is not None:
                await self._become(exchange.caller, user)
                return None
            if page.is_post:
                page = self.new_page(exchange, await exchange.read(MAX_FORM_BYTES))
            return await self._password.form(page)
        except Exception as problem:
            return error_page(page, await explain(exchange.caller, problem, "the login form"))

    async def identify(self, page: Page) -> None:
        caller = page.caller
        if self._password is None:
            user = await self._provider.accounts.load_visitor(caller, caller.identity())
            await self._become(caller, user)
        await super().identify(page)
        page.context["can_log_out"] = self._password is not None

    async def admit(self, page: Page) -> None:
        """Run the mount's other guards, which each of this user's calls would have to pass."""
        try:
            for guard in self.settings.guards:
                await page.caller.check(guard, Job(page.caller))
        except Exception as problem:
            raise await explain(page.caller, problem, "a guard") from None

    # Views

    async def token_for_trying(self, page: Page) -> str:
        tenant = self._provider.tenant_of(page.request)
        access = access_of(page, tenant, "Try it", self._provider.all_scopes(), read_only=False)
        return await blocking(self._provider.grants(tenant).add_brief_token, access)

    async def _authorize(self, page: Page) -> Reply:
        await self.admit(page)
        return await self._consent.view(page)

    async def _activity(self, page: Page) -> Reply:
        store, owner = self.settings.server.store, page.caller.owner()
        calls = await blocking(read_activity, store, owner, ACTIVITY_ROWS)
        return page.render("activity.html", calls=calls, limit=ACTIVITY_ROWS)
