"""An upstream at a URL, on Streamable HTTP or legacy SSE."""

import re
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from functools import cached_property, partial
from http.cookiejar import CookieJar, DefaultCookiePolicy
from ssl import SSLContext
from typing import Any, Literal

import httpx2
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client

from mcp_asgi.gateway.errors import TurnedAway
from mcp_asgi.gateway.target import (
    ClientProfile,
    Era,
    Headers,
    Opener,
    Target,
    header_name,
    header_names,
)

MAX_EVENT_BYTES = 64 * 2**20
_HEADER_VALUE = re.compile(r"[\t -~]*")


class Url(Target):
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
        self._headers = {header_name(name): value for name, value in (headers or {}).items()}
        for name, value in self._headers.items():
            if not isinstance(value, str) or not _HEADER_VALUE.fullmatch(value):
                raise ValueError(f"the header {name!r} must be one line of ASCII text")
        self.forwarded = header_names(forward_headers)
        for name in self._headers.keys() & self.forwarded:
            raise ValueError(f"{name!r} is both in headers= and in forward_headers=")
        self._auth, self._verify, self._transport = auth, verify, transport
        self.place = self._url.netloc.decode()

    def ways(self, era: Era) -> Sequence[tuple[Opener, Era]]:
        ways: dict[str, tuple[Opener, Era]] = {"http": (self._open, era)}
        ways["sse"] = (self._open_sse, "legacy")
        if self._transport or era == "modern":
            return [ways[self._transport or "http"]]
        return [*ways.values()][:: -1 if self._url.path.rstrip("/").endswith("/sse") else 1]

    @cached_property
    def _tls(self) -> SSLContext:
        return self._verify or httpx2.create_ssl_context()  # Slow to make, so sessions share it.

    def _client(
        self, profile: ClientProfile, inspect: Callable[[httpx2.Response], Awaitable[None]]
    ) -> httpx2.AsyncClient:
        headers = {**self._headers, **profile.headers}
        return httpx2.AsyncClient(
            headers={k.encode(): v.strip().encode("latin-1") for k, v in headers.items()},
            cookies=CookieJar(
                DefaultCookiePolicy(allowed_domains=() if profile.many_users else None)
            ),
            auth=self._auth,
            verify=self._tls,
            timeout=httpx2.Timeout(30, read=None),
            limits=httpx2.Limits(max_connections=None, keepalive_expiry=1.5),
            event_hooks={"response": [inspect]},
        )

    @asynccontextmanager
    async def _open(self, profile: ClientProfile, dead: Callable[[], None]) -> AsyncIterator[Any]:
        async with (
            self._client(profile, partial(self._inspect, dead)) as client,
            streamable_http_client(
                str(self._url),
                http_client=client,
                max_sse_event_size=MAX_EVENT_BYTES,
                keep_open_on_network_error=True,
            ) as streams,
        ):
            yield streams

    async def _inspect(self, dead: Callable[[], None], response: httpx2.Response) -> None:
        status = response.status_code
        if response.request.method != "POST" or (status in (401, 403) and self._auth is not None):
            return  # An `auth` must see its challenge.
        if status == 400 and "mcp-session-id" in response.request.headers:
            dead()  # Many servers say this, and not 404, of a session that they have forgotten.
        explains = "json" in response.headers.get("content-type", "")
        if status == 401 or (status in (403, 429, 502, 503, 504) and not explains):
            raise TurnedAway(status)
        if response.has_redirect_location and not _is_followed(response):
            raise TurnedAway(status)  # The SDK's own message would name the address.

    @asynccontextmanager
    async def _open_sse(
        self, profile: ClientProfile, dead: Callable[[], None]
    ) -> AsyncIterator[Any]:
        async def inspect(response: httpx2.Response) -> None:
            if response.request.method == "POST" and response.is_error:
                await streams[0].aclose()  # The SDK stops writing, and would leave calls waiting.

        async with sse_client(
            str(self._url),
            httpx_client_factory=lambda *_, **__: self._client(profile, inspect),
            max_sse_event_size=MAX_EVENT_BYTES,
        ) as streams:
            yield streams


def _is_followed(redirect: httpx2.Response) -> bool:
    there = redirect.url.join(redirect.headers["location"])
    return redirect.status_code in (307, 308) and there.netloc == redirect.url.netloc
