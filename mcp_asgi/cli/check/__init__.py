"""`mcp-asgi check`: look at a deployment as clients would, and say how to fix each fault."""

from collections.abc import Callable, Iterator
from contextlib import closing
from urllib.parse import urljoin, urlsplit

import httpx2

from mcp_asgi.cli.check import access, protocol, tools
from mcp_asgi.cli.check.probe import (
    FAILURES,
    SEE_LOGS,
    Finding,
    Probe,
    ProbeResponse,
    no_response,
    stateless,
)
from mcp_asgi.cli.targets import is_legacy_sse
from mcp_asgi.oauth.urls import is_secure

Check = Callable[[Probe], Iterator[Finding]]


def examine(url: str, credentials: dict[str, str], seconds: float) -> Iterator[Finding]:
    try:
        tls = httpx2.create_ssl_context()
    except OSError as error:
        detail = f"The trusted certificates cannot be read: {error}"
        yield Finding("fail", "connection", detail, "Check SSL_CERT_FILE.")
        return
    try:
        with closing(Probe(url, credentials, seconds, tls)) as probe:
            yield from _findings(probe)
    except FAILURES as error:
        yield no_response("connection", error)


def _findings(probe: Probe) -> Iterator[Finding]:
    first = probe.post(stateless("server/discover"))
    if fault := _fatal_fault(probe.url, first):
        yield fault
        return
    yield _encryption(probe.url)
    refused = first.status in (401, 403)
    checks: dict[str, Check] = {
        "redirects": _trailing_slash,
        "login": access.login,
        "origin": access.origin,
    }
    if not refused:
        checks |= {"versions": protocol.versions, "streaming": protocol.streaming}
        checks |= {"legacy SSE": protocol.legacy_sse, "tools": tools.tools}
    for topic, check in checks.items():
        try:
            yield from check(probe)
        except FAILURES as error:
            yield no_response(topic, error)
    if refused:
        yield _refused(probe, first)


def _fatal_fault(url: str, response: ProbeResponse) -> Finding | None:
    """Return the fault, if there is one that makes all further checks pointless."""
    if 300 <= response.status < 400:
        return _redirect(url, response)
    if response.status >= 500 and "jsonrpc" not in response.body:
        fix = "The app is down or failing, or the proxy has the wrong address for it. " + SEE_LOGS
        return Finding("fail", "connection", f"The answer is {response}.", fix)
    if (
        response.status in (200, 404, 405)
        and "jsonrpc" not in response.body
        and not is_legacy_sse(url)
    ):
        fix = "Check the path, and that the proxy passes it on with its prefix, POST included."
        return Finding("fail", "connection", f"This is no MCP endpoint: {response}.", fix)
    return None


def _redirect(url: str, response: ProbeResponse) -> Finding:
    target = urljoin(url, response.headers.get("location", ""))
    if urlsplit(target).path.rstrip("/") == urlsplit(url).path.rstrip("/"):
        fix = "Give clients that URL, or remove the redirect. Many clients do not follow one."
    else:
        fix = "If that is a login page, answer 401 instead: exempt this path, and guard the mount."
    return Finding(
        "fail", "redirects", f"HTTP {response.status} to {target.partition('?')[0]}", fix
    )


def _encryption(url: str) -> Finding:
    if not is_secure(url):
        return Finding("warn", "connection", "Credentials travel in the clear.", "Serve HTTPS.")
    return Finding("ok", "connection", "The endpoint answers.")


def _trailing_slash(probe: Probe) -> Iterator[Finding]:
    """Check that the URL works with and without a trailing slash, as people type both."""
    parts = urlsplit(probe.url)
    path = parts.path.removesuffix("/") if parts.path.endswith("/") else parts.path + "/"
    response = probe.post(stateless("server/discover"), parts._replace(path=path).geturl())
    if 300 <= response.status < 400 or (response.status == 404 and "jsonrpc" not in response.body):
        fix = "Have the proxy pass on both spellings: in nginx, a location with no last slash."
        yield Finding("warn", "redirects", f"{path} gets HTTP {response.status}.", fix)
    else:
        yield Finding("ok", "redirects", "None, with or without a last slash.")


def _refused(probe: Probe, response: ProbeResponse) -> Finding:
    if probe.credentials:
        fix = "Check them, and that the proxy passes the Authorization header on."
        return Finding("fail", "login", f"These credentials get {response}.", fix)
    fix = "Pass --header 'Authorization: Bearer <token>'."
    return Finding("skip", "versions", "Versions, streams and tools are behind the login.", fix)
