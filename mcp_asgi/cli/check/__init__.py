"""`mcp-asgi check`: look at a deployment as clients would, and say how to mend each fault."""

from collections.abc import Callable, Iterator
from contextlib import closing
from urllib.parse import urljoin, urlsplit

import httpx2

from mcp_asgi.cli.check import access, protocol
from mcp_asgi.cli.check.probe import BUSY, FAILURES, Answer, Finding, Probe, stateless, unanswered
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
        yield unanswered("connection", error)


def _findings(probe: Probe) -> Iterator[Finding]:
    first = probe.post(stateless("server/discover"))
    if fault := _fault(probe.url, first):
        yield fault
        return
    yield _reached(probe.url)
    refused = first.status in (401, 403)
    checks: dict[str, Check] = {"redirects": _twin, "login": access.login, "origin": access.origin}
    if not refused:
        checks |= {"versions": protocol.revisions, "streaming": protocol.streaming}
        checks["legacy SSE"] = protocol.legacy_sse
    for topic, check in checks.items():
        try:
            yield from check(probe)
        except FAILURES as error:
            yield unanswered(topic, error)
    if refused:
        yield _refused(probe, first)


def _fault(url: str, answer: Answer) -> Finding | None:
    """What makes all further checks pointless."""
    if 300 <= answer.status < 400:
        return _redirect(url, answer)
    if answer.status >= 500 and "jsonrpc" not in answer.body:
        fix = "The app is down or failing, or the proxy has the wrong address for it. " + BUSY
        return Finding("fail", "connection", f"The answer is {answer}.", fix)
    if answer.status in (200, 404, 405) and "jsonrpc" not in answer.body and not is_legacy_sse(url):
        fix = "Check the path, and that the proxy passes it on with its prefix, POST included."
        return Finding("fail", "connection", f"This is no MCP endpoint: {answer}.", fix)
    return None


def _redirect(url: str, answer: Answer) -> Finding:
    target = urljoin(url, answer.headers.get("location", ""))
    if urlsplit(target).path.rstrip("/") == urlsplit(url).path.rstrip("/"):
        fix = "Give clients that URL, or remove the redirect. Many clients do not follow one."
    else:
        fix = "If that is a login page, answer 401 instead: exempt this path, and guard the mount."
    return Finding("fail", "redirects", f"HTTP {answer.status} to {target.partition('?')[0]}", fix)


def _reached(url: str) -> Finding:
    if not is_secure(url):
        return Finding("warn", "connection", "Credentials travel in the clear.", "Serve HTTPS.")
    return Finding("ok", "connection", "The endpoint answers.")


def _twin(probe: Probe) -> Iterator[Finding]:
    """People add and drop the last slash."""
    parts = urlsplit(probe.url)
    path = parts.path.removesuffix("/") if parts.path.endswith("/") else parts.path + "/"
    answer = probe.post(stateless("server/discover"), parts._replace(path=path).geturl())
    if 300 <= answer.status < 400 or (answer.status == 404 and "jsonrpc" not in answer.body):
        fix = "Have the proxy pass on both spellings: in nginx, a location with no last slash."
        yield Finding("warn", "redirects", f"{path} gets HTTP {answer.status}.", fix)
    else:
        yield Finding("ok", "redirects", "None, with or without a last slash.")


def _refused(probe: Probe, answer: Answer) -> Finding:
    if probe.credentials:
        fix = "Check them, and that the proxy passes the Authorization header on."
        return Finding("fail", "login", f"These credentials get {answer}.", fix)
    fix = "Pass --header 'Authorization: Bearer <token>'."
    return Finding("skip", "versions", "Versions and streams are behind the login.", fix)
