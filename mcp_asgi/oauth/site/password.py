"""A login form and a browser session, for an app that has neither of its own."""

import secrets
import time
from typing import Any
from urllib.parse import quote

import msgspec

from mcp_asgi.handlers.caller import is_active, user_id_of
from mcp_asgi.oauth.site.accounts import AppFunction, Login, fingerprint
from mcp_asgi.oauth.site.provider import Provider
from mcp_asgi.pages.page import Page
from mcp_asgi.protocol.replies import Reply
from mcp_asgi.runtime.waiting import blocking
from mcp_asgi.store.base import Record, digest

SESSION_SECONDS = 12 * 3600
ADDRESS_LIMIT = "120/minute"
# One guesser is stopped long before the account is, and so cannot lock its user out.
GUESSER_LIMIT = "10 per 10 minutes"
ACCOUNT_LIMIT = "100/hour"

_COOKIE, _KIND = "mcp_login", "browser"


class PasswordLogin:
    def __init__(self, provider: Provider, check: AppFunction) -> None:
        self._provider, self._check = provider, check
        self._by_address = provider.rate_limit(ADDRESS_LIMIT, "address")
        self._by_guesser = provider.rate_limit(GUESSER_LIMIT, "guesser")
        self._by_account = provider.rate_limit(ACCOUNT_LIMIT, "account")

    async def user_of(self, page: Page) -> Any:
        """Return the user whom the browser's cookie stands for, or None."""
        key = digest(page.cookie(_COOKIE) or "")
        record = await blocking(self._provider.store.get, _KIND, key)
        if record is None:
            return None
        login = msgspec.json.decode(record.data, type=Login)
        if login.realm != self._provider.tenant_of(page.request).realm:
            return None
        return await self._provider.accounts.user_of(page.caller, login)

    async def form(self, page: Page) -> Reply:
        """Show the form in place of the page that was asked for, and then go on to that page."""
        if not page.is_post or "password" not in page.form:
            return page.render("login.html")
        page.check_csrf()
        name, realm = page.form.get("username", ""), self._provider.tenant_of(page.request).realm
        address, account = page.request.address, f"{realm} {name.strip().casefold()}"
        await self._by_address.hit(address)
        await self._count_guess(address, account, 1)
        user = await self._check(page.caller, name.strip(), page.form["password"])
        if not is_active(user):
            return page.render("login.html", 400, failed=True, username=name)
        # It was counted beforehand, so that guesses which are sent at once all count.
        await self._count_guess(address, account, -1)
        await self._start_session(page, realm, user_id_of(user))
        return page.redirect(_own_url(page))

    async def log_out(self, page: Page) -> Reply:
        await blocking(self._provider.store.delete, _KIND, digest(page.cookie(_COOKIE) or ""))
        page.set_cookie(_COOKIE, "", max_age=0)
        return page.redirect(_own_url(page))

    async def _count_guess(self, address: str, account: str, change: int) -> None:
        await self._by_guesser.hit(f"{address} {account}", change)
        await self._by_account.hit(account, change)

    async def _start_session(self, page: Page, realm: str, user_id: str) -> None:
        user = await self._provider.accounts.load_visitor(page.caller, user_id)
        login = Login(realm=realm, user_id=user_id, fingerprint=fingerprint(user, user_id))
        cookie, data = secrets.token_urlsafe(32), msgspec.json.encode(login).decode()
        expiry = time.time() + SESSION_SECONDS
        record = Record(kind=_KIND, key=digest(cookie), data=data, expires_at=expiry)
        await blocking(self._provider.store.add, record)
        page.set_cookie(_COOKIE, cookie, SESSION_SECONDS)


def _own_url(page: Page) -> str:
    """It is relative, so it holds behind any proxy and cannot lead to another site."""
    name, query = quote(page.request.path.rpartition("/")[2]), page.request.query
    return f"{name}?{quote(query, safe='%&=+:/,;@?!$()*')}" if query else name
