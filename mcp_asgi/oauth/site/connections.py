"""The page on which users see and revoke their apps, and make personal tokens."""

from msgspec.structs import replace

from mcp_asgi.oauth.site.accounts import fingerprint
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
        own = await self._read(page, grants)
        if "revoke" in page.form and page.is_post:
            for each in _connection(own, page.form["revoke"]):
                await blocking(grants.revoke, each.record.key)
            return page.redirect(page.base + PATH)
        new_token = None
        if page.is_post:
            new_token = await self._add_token(page, grants, len(_personal(own)))
            own = await self._read(page, grants)
        return page.render(
            "connections.html",
            apps=_apps(own),
            tokens=_personal(own),
            new_token=new_token,
            lifetimes=LIFETIMES,
            scopes=self._provider.all_scopes(),
        )

    async def _read(self, page: Page, grants: Grants) -> list[StoredGrant]:
        """Return the user's grants, but for those that a new password has ended."""
        await blocking(self._provider.mount.server.store.writer.flush)  # It has the times of use.
        current = fingerprint(page.caller.given_user, page.user_id)
        found = await blocking(grants.of_user, page.user_id)
        return [each for each in found if each.grant.access.fingerprint == current]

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
    return _of_client(grants, None)


def _apps(grants: list[StoredGrant]) -> list[StoredGrant]:
    """An app has a grant for each device and each step-up. It is shown once, with all it may do."""
    clients = dict.fromkeys(each.grant.access.client_id for each in grants)
    return [_merged(_of_client(grants, client_id)) for client_id in clients if client_id]


def _merged(of_one_app: list[StoredGrant]) -> StoredGrant:
    record, newest = of_one_app[0]
    grants = [each.grant for each in of_one_app]
    access = replace(
        newest.access,
        scopes=sorted({scope for each in grants for scope in each.access.scopes}),
        read_only=all(each.access.read_only for each in grants),
    )
    last_used_at = max(each.last_used_at or 0 for each in grants)
    return StoredGrant(record, replace(newest, access=access, last_used_at=last_used_at))


def _connection(grants: list[StoredGrant], key: str) -> list[StoredGrant]:
    """All the grants that the row with this key stands for."""
    named = [each for each in grants if each.record.key == key]
    client_id = named[0].grant.access.client_id if named else None
    return _of_client(grants, client_id) if client_id else named


def _of_client(grants: list[StoredGrant], client_id: str | None) -> list[StoredGrant]:
    return [each for each in grants if each.grant.access.client_id == client_id]
