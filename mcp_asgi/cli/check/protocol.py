"""Which revisions and transports answer, and whether events arrive as they are sent."""

from collections.abc import Iterator
from urllib.parse import urljoin, urlsplit

from mcp_asgi.cli.check.probe import (
    Finding,
    Probe,
    ProbeResponse,
    initialize,
    message,
    same_origin,
    stateless,
)
from mcp_asgi.cli.targets import is_legacy_sse
from mcp_asgi.protocol.errors import HEADER_MISMATCH
from mcp_asgi.protocol.versions import OLDEST, STATELESS, VERSIONS

_PASS_HEADERS = "Have the proxy pass all Mcp-* headers, in both directions."
_UNBUFFER = (
    "Turn off buffering and compression for this path. In nginx: proxy_buffering off and "
    "gzip off, or let the app's X-Accel-Buffering and Content-Encoding headers count."
)
_ADD_THREADS = "Each stream holds a WSGI thread. Add threads, or use gevent or an ASGI server."
_TRIES = 4  # Enough to reach another worker behind most balancers.


def versions(probe: Probe) -> Iterator[Finding]:
    if is_legacy_sse(probe.url):
        return
    modern = probe.post(stateless("server/discover"))
    if modern.error.get("code") == HEADER_MISMATCH:
        yield Finding("fail", "versions", f"{STATELESS} gets {modern}.", _PASS_HEADERS)
    older = {version: probe.post(initialize(version)) for version in VERSIONS[1:]}
    served = [
        v for v, response in older.items() if (response.result or {}).get("protocolVersion") == v
    ]
    spoken = served if modern.result is None else [STATELESS, *served]
    if spoken:
        yield Finding("ok", "versions", f"Streamable HTTP speaks {', '.join(spoken)}.")
    else:
        fix = "Look in the app's log. If it refuses the Host, have the proxy pass that on."
        yield Finding("fail", "versions", f"None is served. The answer is {modern}.", fix)
    if served:
        yield _session(probe, served[0], older[served[0]].headers.get("mcp-session-id"))
    for response in older.values():
        if session := response.headers.get("mcp-session-id"):
            probe.fetch("DELETE", probe.url, probe.credentials | {"Mcp-Session-Id": session})


def _session(probe: Probe, version: str, session: str | None) -> Finding:
    if session is None:
        detail = "initialize gives no Mcp-Session-Id, so 2025 clients cannot be asked questions."
        return Finding("warn", "sessions", detail, _PASS_HEADERS)
    headers = {"Mcp-Session-Id": session, "MCP-Protocol-Version": version}
    for _ in range(_TRIES):
        if (response := probe.post(message("ping", {}, headers))).result is None:
            fix = "Every worker must see the same Host and user, or sessions must be sticky."
            return Finding("fail", "sessions", f"A request in a new session gets {response}.", fix)
    # A server that never gets the id may well serve the request, but cannot refuse a wrong one.
    if probe.post(message("ping", {}, headers | {"Mcp-Session-Id": "unknown"})).result is not None:
        return Finding("fail", "sessions", "Mcp-Session-Id does not arrive.", _PASS_HEADERS)
    return Finding("ok", "sessions", f"A session holds over {_TRIES} requests.")


def streaming(probe: Probe) -> Iterator[Finding]:
    """A subscription is acknowledged at once and stays open, so buffering shows as a timeout."""
    wanted = {f"{kind}ListChanged": True for kind in ("tools", "prompts", "resources")}
    headers, body = stateless("subscriptions/listen", notifications=wanted)
    try:
        with probe.open("POST", probe.url, headers | probe.credentials, body) as response:
            response.read()
    except TimeoutError:
        yield _buffered("streaming", probe)
        return
    acknowledged = response.body.get("params")
    if response.status == 503:
        yield Finding("warn", "streaming", f"A stream gets {response}.", _ADD_THREADS)
    elif isinstance(acknowledged, dict) and acknowledged.get("notifications"):
        yield Finding("ok", "streaming", "Events arrive as they are sent.")
    else:
        yield Finding("skip", "streaming", "The server has no subscription to try this with.")


def _buffered(topic: str, probe: Probe) -> Finding:
    detail = f"A stream's first event was held back for over {probe.seconds:g} s."
    return Finding("fail", topic, detail, _UNBUFFER)


def legacy_sse(probe: Probe) -> Iterator[Finding]:
    parts, named = urlsplit(probe.url), is_legacy_sse(probe.url)
    url = probe.url if named else parts._replace(path=parts.path.rstrip("/") + "/sse").geturl()
    try:
        with probe.open("GET", url, {"Accept": "text/event-stream"} | probe.credentials) as stream:
            if stream.status == 503:
                yield Finding("warn", "legacy SSE", f"A stream gets {stream.read()}.", _ADD_THREADS)
            elif stream.status == 200 and stream.is_stream:
                yield _try_legacy_sse(probe, url, stream)
            elif named:
                yield Finding("fail", "legacy SSE", f"GET gets {stream}.", "Check the path.")
            else:
                yield Finding("skip", "legacy SSE", f"Not offered: HTTP {stream.status}.")
    except TimeoutError:
        yield _buffered("legacy SSE", probe)


def _try_legacy_sse(probe: Probe, url: str, stream: ProbeResponse) -> Finding:
    target = urljoin(url, stream.event())
    shown = target.partition("?")[0]
    prefix = "Tell the app its public prefix (root_path or SCRIPT_NAME), and pass Host on."
    if not same_origin(target, url):
        return Finding("fail", "legacy SSE", f"Clients are sent elsewhere, to {shown}", prefix)
    for _ in range(_TRIES):
        response = probe.post(initialize(OLDEST), target)
        if response.status >= 300:
            shared = "Machines must share a backplane: Server(backplane='redis://...')."
            fix = shared if "jsonrpc" in response.body else prefix
            return Finding(
                "fail", "legacy SSE", f"Clients post to {shown}, and get {response}.", fix
            )
        if stream.read().result is None:
            detail = f"The stream did not bring the reply, but {stream}."
            return Finding("fail", "legacy SSE", detail, "Look in the app's log.")
    return Finding("ok", "legacy SSE", "Replies arrive on the stream.")
