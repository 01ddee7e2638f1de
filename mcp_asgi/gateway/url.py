"""An upstream at a URL, on Streamable HTTP or legacy SSE."""

import re
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import aclosing, asynccontextmanager
from functools import cached_property, partial
from http.cookiejar import CookieJar, DefaultCookiePolicy
from ssl import SSLContext
from typing import Any, Literal

import httpx2
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client

from mcp_asgi.gateway.errors import HttpRefusal
from mcp_asgi.gateway.target import (
    ClientProfile,
    Era,
    Headers,
    Opener,
    Streams,
    Target,
    header_name,
    header_names,
)

MAX_EVENT_BYTES = 64 * 2**20  # The SDK's default of 1 MiB would lose results of tools that ran.
_HEADER_VALUE = re.compile(r"[\t -~]*")


class UrlTarget(Target):
    remote = True

    def __init__(
        self,
        url: str,
        *,
        headers: Headers | None = None,
        forward_headers: Sequence[str] = (),
        auth: httpx2.Auth | None = None,
        verify: SSLContext | None = None,
        transport: Literal["http", "sse"] | None = None,
    ) -> None:
        try:
            self._url = httpx2.URL(url)
        except httpx2.InvalidURL:
            raise ValueError("its URL is malformed") from None
        if self._url.scheme not in ("http", "https") or not self._url.host:
            raise ValueError("a URL starts with http:// or https://, and names a host")
        if transport not in ("http", "sse", None):
            raise ValueError('transport= is "http" or "sse"')
        self._headers = checked_headers(headers or {})
        self.forwarded = header_names(forward_headers)
        if both := self._headers.keys() & self.forwarded:
            raise ValueError(f"{min(both)!r} is both in headers= and in forward_headers=")
        self._auth, self._verify, self._transport = auth, verify, transport
        self.log_name = self._url.netloc.decode()

    def attempts(self, era: Era) -> Sequence[tuple[Opener, Era]]:
        http: tuple[Opener, Era] = (self._open_http, era)
        sse: tuple[Opener, Era] = (self._open_sse, "legacy")
        if self._transport == "sse":
            return [sse]
        if self._transport == "http" or era == "modern":
            return [http]
        return [sse, http] if self._url.path.rstrip("/").endswith("/sse") else [http, sse]

    @cached_property
    def _tls(self) -> SSLContext:
        return self._verify or httpx2.create_ssl_context()  # Slow to make, so sessions share it.

    def _client(self, profile: ClientProfile) -> httpx2.AsyncClient:
        headers = {**self._headers, **profile.headers}
        return httpx2.AsyncClient(
            headers={k.encode(): v.strip().encode("latin-1") for k, v in headers.items()},
            cookies=CookieJar(
                DefaultCookiePolicy(allowed_domains=() if profile.multi_user else None)
            ),
            auth=self._auth,
            verify=self._tls,
            timeout=httpx2.Timeout(30, read=None),
            limits=httpx2.Limits(max_connections=None, keepalive_expiry=1.5),
        )

    def _open_http(self, profile: ClientProfile, on_dead: Callable[[], None]) -> Streams:
        client = self._client(profile)
        client.event_hooks["response"].append(partial(self._inspect, on_dead))
        return open_streams(str(self._url), client, legacy_sse=False)

    def _open_sse(self, profile: ClientProfile, on_dead: Callable[[], None]) -> Streams:
        return open_streams(str(self._url), self._client(profile), legacy_sse=True)

    async def _inspect(self, on_dead: Callable[[], None], response: httpx2.Response) -> None:
        status = response.status_code
        if response.request.method != "POST" or (status in (401, 403) and self._auth is not None):
            return  # An `auth` must see its challenge.
        if status == 400 and "mcp-session-id" in response.request.headers:
            on_dead()  # Many servers answer 400, not 404, for a session they have forgotten.
        has_json = "json" in response.headers.get("content-type", "")
        if status == 401 or (status in (403, 429, 502, 503, 504) and not has_json):
            raise HttpRefusal(status)
        if response.has_redirect_location and not _is_followed(response):
            raise HttpRefusal(status)  # The SDK's own message would name the address.


@asynccontextmanager
async def open_streams(
    url: str, client: httpx2.AsyncClient, *, legacy_sse: bool
) -> AsyncIterator[Any]:
    """Yield the SDK's pair of streams for a URL, and then close `client`. The CLI uses it too."""

    async def close_after_failed_post(response: httpx2.Response) -> None:
        if response.request.method == "POST" and response.is_error:
            await streams[0].aclose()  # The SDK stops writing, and would leave calls waiting.

    if legacy_sse:
        client.event_hooks["response"].append(close_after_failed_post)
        transport = sse_client(
            url, httpx_client_factory=lambda *_, **__: client, max_sse_event_size=MAX_EVENT_BYTES
        )
    else:
        transport = streamable_http_client(
            url,
            http_client=client,
            max_sse_event_size=MAX_EVENT_BYTES,
            keep_open_on_network_error=True,
        )
    async with aclosing(client), transport as streams:
        yield streams


def checked_headers(given: Headers) -> dict[str, str]:
    headers = {header_name(name): value for name, value in given.items()}
    for name, value in headers.items():
        if not isinstance(value, str) or not _HEADER_VALUE.fullmatch(value):
            raise ValueError(f"the header {name!r} must be one line of ASCII text")
    return headers


def _is_followed(redirect: httpx2.Response) -> bool:
    there = redirect.url.join(redirect.headers["location"])
    return redirect.status_code in (307, 308) and there.netloc == redirect.url.netloc
