"""An issuer's public keys, kept fresh with a bounded number of fetches.

PyJWT's own cache makes every request wait on a lock while one fetches, and tries again on each
request during an outage. Its fetching has no bound on size or on total time.
"""

import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import suppress
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError
from urllib.request import HTTPRedirectHandler, Request, build_opener

import msgspec
from jwt import PyJWK, PyJWTError

from mcp_asgi.oauth import urls
from mcp_asgi.protocol.errors import Unavailable
from mcp_asgi.protocol.jsonrpc import Json
from mcp_asgi.runtime.loggers import get_logger
from mcp_asgi.runtime.pools import pool
from mcp_asgi.runtime.waiting import Signal

logger = get_logger()

FETCH_SECONDS = 5.0
MAX_BYTES = 2**20
OUTAGE_SECONDS = 3600.0  # How long past their age keys still serve, while none can be fetched.


class KeySet:
    def __init__(
        self,
        issuer: str,
        url: str | None,
        algorithms: Sequence[str],
        max_age: float,
        cooldown: float,
    ) -> None:
        self._issuer, self._url, self._algorithms = issuer, url, algorithms
        self._max_age, self._cooldown = max_age, cooldown
        self._keys: list[PyJWK] = []
        self._fetched = self._tried = float("-inf")
        self._failed = False
        self._attempt: Future[None] = Future()
        self._lock = threading.Lock()

    async def find(self, id: str | None, algorithm: str) -> PyJWK | None:
        """Return None if the issuer has no such key. Raise Unavailable if it cannot be asked."""
        key = self._known(id, algorithm)
        if key is not None and time.monotonic() < self._fetched + self._max_age:
            return key
        attempt = self._refresh()
        if key is not None and self._failed:
            return key  # In an outage, do not make everyone wait for each retry.
        if not attempt.done():
            signal = Signal()
            attempt.add_done_callback(lambda _: signal.set())
            await signal.wait(FETCH_SECONDS)
        key = self._known(id, algorithm)
        if key is None and (self._failed or not attempt.done()):
            raise Unavailable("The authorization server's keys cannot be fetched just now.")
        return key

    def _known(self, id: str | None, algorithm: str) -> PyJWK | None:
        if time.monotonic() > self._fetched + self._max_age + OUTAGE_SECONDS:
            return None
        keys = [k for k in self._keys if k.algorithm_name == algorithm and id in (None, k.key_id)]
        return keys[0] if keys and (id is not None or len(keys) == 1) else None

    def _refresh(self) -> Future[None]:
        """Return the latest fetch. Anyone can send an unknown key id, so new ones are rationed."""
        with self._lock:
            running = 0 if self._attempt.done() else FETCH_SECONDS
            if time.monotonic() >= self._tried + max(self._cooldown, running):
                self._tried = time.monotonic()
                self._attempt = pool("keys", 4).submit(self._fetch)
            return self._attempt

    def _fetch(self) -> None:
        try:
            keys = list(self._usable(_get(self._url or self._discover())["keys"]))
            if not keys:
                raise ValueError(f"none is a signing key for {', '.join(self._algorithms)}")
        except Exception as error:
            logger.error("Cannot fetch the keys of %s: %r", self._issuer, error)
            self._failed = True
        else:
            self._keys, self._fetched, self._failed = keys, time.monotonic(), False

    def _usable(self, published: list[Any]) -> Iterator[PyJWK]:
        """Bind each key to each algorithm that it may serve. Many issuers do not name one."""
        for jwk in published:
            if isinstance(jwk, dict) and jwk.get("use", "sig") == "sig":
                for algorithm in self._algorithms:
                    if jwk.get("alg", algorithm) == algorithm:
                        with suppress(PyJWTError, ValueError, KeyError, TypeError):
                            yield PyJWK(jwk, algorithm)

    def _discover(self) -> str:
        problems = []
        # OpenID's first: it must name the keys, which OAuth's need not.
        for url in reversed(urls.discovery(self._issuer)):
            try:
                metadata = _get(url)
            except (OSError, HTTPException, ValueError, msgspec.DecodeError) as error:
                problems.append(f"{url}: {error}")
                continue
            if metadata.get("issuer") == self._issuer and "jwks_uri" in metadata:
                urls.check_secure(metadata["jwks_uri"], "The issuer's jwks_uri")
                return str(metadata["jwks_uri"])
            problems.append(f"{url}: no jwks_uri, or another issuer: {metadata.get('issuer')!r}")
        raise ValueError(f"{'; '.join(problems)}. Check the issuer, or pass jwks_url=")


class _NoRedirects(HTTPRedirectHandler):
    """A redirect could lead to plain HTTP, where anyone on the way could swap the keys."""

    def redirect_request(self, *_: Any, **__: Any) -> None:
        return None


def _get(url: str) -> Json:
    request = Request(url, headers={"Accept": "application/json, */*", "User-Agent": "mcp-asgi"})
    deadline, body = time.monotonic() + FETCH_SECONDS, b""
    try:
        with build_opener(_NoRedirects).open(request, timeout=FETCH_SECONDS) as response:
            while chunk := response.read1():
                body += chunk
                if len(body) > MAX_BYTES or time.monotonic() > deadline:
                    raise ValueError(f"it is over {MAX_BYTES} bytes, or too slow")
    except HTTPError as error:
        error.close()
        raise
    return msgspec.json.decode(body, type=Json)
