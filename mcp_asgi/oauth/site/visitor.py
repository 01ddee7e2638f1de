"""Turn the user who is looking at a page into what a grant records."""

from collections.abc import Iterable

from mcp_asgi.oauth.site.accounts import fingerprint
from mcp_asgi.oauth.site.grants import Access
from mcp_asgi.oauth.site.tenants import Tenant
from mcp_asgi.pages.page import Page


def access_of(
    page: Page,
    tenant: Tenant,
    client_name: str,
    scopes: Iterable[str],
    read_only: bool,
    client_id: str | None = None,
) -> Access:
    return Access(
        realm=tenant.realm,
        host_tag=tenant.host_tag,
        user_id=page.user_id,
        user_name=page.context["user_name"],
        fingerprint=fingerprint(page.caller.given_user, page.user_id),
        client_id=client_id,
        client_name=client_name,
        scopes=list(scopes),
        read_only=read_only,
    )
