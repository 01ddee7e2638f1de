"""The page on which users see and revoke their apps, and make personal tokens."""

from mcp_asgi.oauth.site.grants import MAX_GRANTS, Grants, StoredGrant
from mcp_asgi.oauth.site.metadata import clean_name
from mcp_asgi.oauth.site.provider import Provider
from mcp_asgi.oauth.site.visitor import access_of
from mcp_asgi.pages.page import Page
from mcp_asgi.protocol.errors import Refusal
from mcp_asgi.protocol.replies import Reply
from mcp_asgi.runtime.waiting import blocking

PATH = "/pages/connections"
LIFETIMES = ("7", "30", "90", "365")  # Days.


class Connections:
    def __init__(self, provider: Provider) -> None:
        self._provider = provider

    async def view(self, page: Page) -> Reply:
        grants = self._provider.grants(self._provider.tenant_of(page.request))
        own = await blocking(self._read, grants, page.user_id)
        if "revoke" in page.form and page.is_post:
            if any(each.record.key == page.form["revoke"] for each in own):
                await blocking(grants.revoke, page.form["revoke"])
            return page.redirect(page.base + PATH)
        new_token = None
        if page.is_post:
            new_token = await self._add_token(page, grants, len(_personal(own)))
            own = await blocking(self._read, grants, page.user_id)
        return page.render(
            "connections.html",
            apps=[each for each in own if each.grant.access.client_id],
            tokens=_personal(own),
            new_token=new_token,
            lifetimes=LIFETIMES,
            scopes=self._provider.all_scopes(),
        )

    def _read(self, grants: Grants, user_id: str) -> list[StoredGrant]:
        self._provider.mount.server.store.writer.flush()  # The times of last use wait there.
        return grants.of_user(user_id)

    async def _add_token(self, page: Page, grants: Grants, existing: int) -> str:
        name, days = clean_name(page.form.get("name", "")), page.form.get("days")
        if not name or days not in LIFETIMES:
            raise Refusal(400, "A token needs a name, and one of the lifetimes in the list.")
        if existing >= MAX_GRANTS:
            raise Refusal(400, f"You have {existing} tokens. Revoke one to make another.")
        scopes = [each for each in self._provider.all_scopes() if ("scope", each) in page.fields]
        tenant = self._provider.tenant_of(page.request)
        access = access_of(page, tenant, name, scopes, read_only="read_only" in page.form)
        return await blocking(grants.add_personal_token, access, int(days) * 24 * 3600)


def _personal(grants: list[StoredGrant]) -> list[StoredGrant]:
    return [each for each in grants if each.grant.access.client_id is None]
