"""Which tenant a request is for. Each is an authorization server of its own."""

from functools import lru_cache
from typing import NamedTuple
from urllib.parse import quote, urlsplit

from mcp_asgi.oauth import urls
from mcp_asgi.oauth.bearer import PublicUrl
from mcp_asgi.protocol.errors import Refusal
from mcp_asgi.protocol.hosts import hostname, is_loopback
from mcp_asgi.server.routes import HttpRequest
from mcp_asgi.store.base import digest, host_tag


class Tenant(NamedTuple):
    url: str  # The endpoint's public URL, which is the issuer's too.
    realm: str  # What is issued here carries this, and is refused wherever it differs.
    host_tag: str

    def is_resource(self, resource: str) -> bool:
        return urls.canonical(resource) in (self.url, self.url + "/sse")


def tenant_of(request: HttpRequest, public_url: PublicUrl | None, mount_path: str) -> Tenant:
    checked_host = request.validated_host()
    host = checked_host or request.headers.get("host") or "localhost"
    if public_url is not None:
        public_url.check_host(request)
        return _tenant(public_url.of(request), host, mount_path)
    if not checked_host and not is_loopback(host):
        # Anyone can send any Host, and we would then direct clients to that server.
        raise Refusal(
            421,
            "SiteLogin does not know the endpoint's public URL. Pass it url=, as in "
            '"https://shop.example/mcp", or have your framework check the Host header.',
        )
    return _tenant(_url_of(request.scheme, host, mount_path), host, mount_path)


@lru_cache(1024)
def _url_of(scheme: str, host: str, mount_path: str) -> str:
    # Behind a proxy that ends TLS, the request may look like plain HTTP.
    origin = f"://{quote(host, safe=':[]')}"
    scheme = scheme if urls.is_secure(scheme + origin) else "https"
    return urls.canonical(scheme + origin + quote(mount_path))


@lru_cache(1024)
def _tenant(url: str, host: str, mount_path: str) -> Tenant:
    # The app may choose a tenant by host or by path, even though `url=` names none. A proxy that
    # does not pass the Host on sends loopback's, and that counts as the URL's own.
    is_own = is_loopback(host) or hostname(host) == urlsplit(url).hostname
    realm = digest(f"{url} {'' if is_own else hostname(host)} {mount_path}")
    return Tenant(url, realm, host_tag(host))
