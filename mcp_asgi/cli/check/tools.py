"""The size of the tool list, and the tools in it that model APIs refuse."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from mcp_asgi.cli.check.probe import Finding, Probe, initialize, message, stateless
from mcp_asgi.cli.targets import is_legacy_sse
from mcp_asgi.handlers import model_apis
from mcp_asgi.protocol.errors import METHOD_NOT_FOUND, quoted
from mcp_asgi.protocol.jsonrpc import Json
from mcp_asgi.protocol.versions import VERSIONS
from mcp_asgi.testing.channels import Headers

_MAX_PAGES, _MAX_PAGE_BYTES = 100, 16 * 2**20
_MAX_TOKENS = 25_000  # An eighth of a context window of 200,000.
_BYTES_PER_TOKEN = 4
_SHOWN = 5
_FEWER = "Offer fewer tools at this URL, or shorten their descriptions and schemas."
_MALFORMED = model_apis.Fault(
    "Clients cannot read the entry", "Give each tool a name and a valid JSON Schema."
)

# From a method and its parameters to a request's headers and body.
Request = Callable[..., tuple[Headers, Json]]


def tools(probe: Probe) -> Iterator[Finding]:
    if is_legacy_sse(probe.url):
        yield Finding("skip", "tools", "They are examined over Streamable HTTP only.")
        return
    with _connected(probe) as request:
        listed = _listed(probe, request)
    if isinstance(listed, Finding):
        yield listed
        return
    yield _size(listed)
    yield from _refusals(listed)


@contextmanager
def _connected(probe: Probe) -> Iterator[Request]:
    """Use the stateless protocol, or else a session."""
    if probe.post(stateless("server/discover")).result is not None:
        yield stateless
        return
    response = probe.post(initialize(VERSIONS[1]))
    version = (response.result or {}).get("protocolVersion")
    headers = {"MCP-Protocol-Version": version if version in VERSIONS else VERSIONS[1]}
    if session := response.headers.get("mcp-session-id"):
        headers["Mcp-Session-Id"] = session
    sent, body = message("notifications/initialized", {}, headers)
    del body["id"]
    probe.post((sent, body))
    yield lambda method, **params: message(method, params, headers)
    if session:
        probe.fetch("DELETE", probe.url, probe.credentials | headers)


def _listed(probe: Probe, request: Request) -> list[Any] | Finding:
    found: list[Any] = []
    cursor: Json = {}
    for _ in range(_MAX_PAGES):
        headers, body = request("tools/list", **cursor)
        headers |= probe.credentials
        with probe.open("POST", probe.url, headers, body, _MAX_PAGE_BYTES) as response:
            page = response.read().result or {}
        if response.error.get("code") == METHOD_NOT_FOUND:
            return Finding("skip", "tools", "The server has none.")
        if not isinstance(page.get("tools"), list):
            return Finding(
                "warn", "tools", f"tools/list gets {response}.", "Look in the app's log."
            )
        found += page["tools"]
        if not page.get("nextCursor"):
            return found
        cursor = {"cursor": page["nextCursor"]}
    return Finding("warn", "tools", f"The list has over {_MAX_PAGES} pages.", "Raise page_size=.")


def _size(listed: list[Any]) -> Finding:
    """Count the parts that a client sends to the model with every request."""
    parts = ("name", "description", "inputSchema")
    sent = [[tool.get(part) for part in parts] for tool in listed if isinstance(tool, dict)]
    size = len(json.dumps(sent, separators=(",", ":")))
    tokens = size // _BYTES_PER_TOKEN
    detail = f"{len(listed):,} listed. A model reads {size:,} bytes, or about {tokens:,} tokens."
    if len(listed) > model_apis.MAX_TOOLS:
        detail += f" OpenAI takes {model_apis.MAX_TOOLS} tools at most."
    elif tokens <= _MAX_TOKENS:
        return Finding("ok", "tools", detail)
    return Finding("warn", "tools", detail, _FEWER)


def _refusals(listed: list[Any]) -> Iterator[Finding]:
    """Yield one finding for each rule that is broken, with the first tools that break it."""
    broken: dict[model_apis.Fault, list[str]] = defaultdict(list)
    for index, tool in enumerate(listed):
        try:
            for fault, part in model_apis.faults(tool):
                name = quoted(tool["name"])
                broken[fault].append(name if part == name else f"{name} ({part})")
        except TypeError, KeyError, AttributeError, RecursionError:
            broken[_MALFORMED].append(f"number {index + 1}")
    for fault, names in broken.items():
        more = f", and {len(names) - _SHOWN} more" if len(names) > _SHOWN else ""
        detail = f"{fault.refusal}: {', '.join(names[:_SHOWN])}{more}."
        yield Finding("warn", "model APIs", detail, fault.fix)
    if not broken:
        yield Finding("ok", "model APIs", "No tool breaks a rule of Anthropic, OpenAI or Gemini.")
