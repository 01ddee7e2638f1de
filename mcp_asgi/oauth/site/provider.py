"""`Provider`: what the endpoints and the pages of one mount's login share."""

from collections.abc import Mapping
from dataclasses import dataclass

from mcp_asgi.http.ratelimit import RateLimit
from mcp_asgi.oauth.bearer import PublicUrl
from mcp_asgi.oauth.site.accounts import Accounts
from mcp_asgi.oauth.site.clients import Clients
from mcp_asgi.oauth.site.grants import Grants
from mcp_asgi.oauth.site.tenants import Tenant, tenant_of
from mcp_asgi.pages.site import PageSettings
from mcp_asgi.server.routes import HttpRequest
from mcp_asgi.store.base import Store


@dataclass(frozen=True)
class Provider:
    mount: PageSettings
    public_url: PublicUrl | None
    accounts: Accounts
    clients: Clients
    # Each of these has the scopes' descriptions. Clients ask for the usual ones when they log in.
    usual_scopes: Mapping[str, str]
    step_up_scopes: Mapping[str, str]

    @property
    def store(self) -> Store:
        return self.mount.server.store.open()

    def tenant_of(self, request: HttpRequest) -> Tenant:
        return tenant_of(request, self.public_url, self.mount.base(request))

    def grants(self, tenant: Tenant) -> Grants:
        return Grants(self.store, tenant)

    def all_scopes(self) -> dict[str, str]:
        """A scope that only an item names has that name as its description."""
        server = self.mount.server
        server.prepare()
        declared = {**self.usual_scopes, **self.step_up_scopes}
        named = sorted(server.catalog.scopes() - declared.keys())
        return declared | {scope: scope for scope in named}

    def rate_limit(self, limit: str, name: str) -> RateLimit:
        return RateLimit(limit, self.mount.server, f" login {name}")
