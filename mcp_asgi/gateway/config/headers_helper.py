"""A shell command that prints a URL's headers, such as a short-lived token, as JSON."""

import asyncio
import json
import subprocess
from collections.abc import AsyncGenerator
from pathlib import Path

import httpx2

from mcp_asgi.gateway.errors import HttpRefusal, UpstreamError
from mcp_asgi.gateway.url import checked_headers

_TIMEOUT_SECONDS = 10


class HeadersHelper(httpx2.Auth):
    """Runs the command at first use, and again whenever the server refuses its headers."""

    def __init__(self, command: str, env: dict[str, str], cwd: Path | None) -> None:
        self._command, self._env, self._cwd = command, env, cwd
        self._headers: dict[str, str] | None = None

    async def async_auth_flow(
        self, request: httpx2.Request
    ) -> AsyncGenerator[httpx2.Request, httpx2.Response]:
        if self._headers is not None:
            request.headers.update(self._headers)
            if (yield request).status_code not in (401, 403):
                return
        self._headers = await asyncio.to_thread(self._run)
        request.headers.update(self._headers)
        response = yield request
        if response.status_code == 401 and request.method == "POST":
            raise HttpRefusal(401)

    def _run(self) -> dict[str, str]:
        """Its messages leave out the command and its output, which hold credentials."""
        try:
            output = subprocess.check_output(
                self._command,
                shell=True,
                cwd=self._cwd,
                env=self._env,
                stdin=subprocess.DEVNULL,
                timeout=_TIMEOUT_SECONDS,
            )
        except subprocess.CalledProcessError as error:
            raise UpstreamError(f"its headers helper exited with {error.returncode}") from None
        except subprocess.TimeoutExpired:
            raise UpstreamError(f"its headers helper took over {_TIMEOUT_SECONDS} s") from None
        try:
            return checked_headers(json.loads(output))
        except ValueError, AttributeError:
            raise UpstreamError("its headers helper printed no JSON object of headers") from None
