"""An upstream as a source of the catalog: its options, and how its items are found."""

import asyncio
import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, Unpack

from mcp.client.stdio import StdioServerParameters
from mcp.shared.uri_template import UriTemplate

from mcp_asgi.gateway.command import CommandTarget
from mcp_asgi.gateway.connection import GROUPS
from mcp_asgi.gateway.embedded import EmbeddedTarget, is_server
from mcp_asgi.gateway.items import UpstreamItem
from mcp_asgi.gateway.request import UpstreamRequest
from mcp_asgi.gateway.session import UpstreamSession
from mcp_asgi.gateway.settings import UpstreamSettings
from mcp_asgi.gateway.target import Target
from mcp_asgi.gateway.url import UrlTarget
from mcp_asgi.handlers.call import Call
from mcp_asgi.handlers.introspection import signature_of
from mcp_asgi.handlers.items import Kind, Options
from mcp_asgi.protocol.errors import ConfigurationError, quoted
from mcp_asgi.protocol.jsonrpc import Json
from mcp_asgi.runtime.loggers import get_logger
from mcp_asgi.server.extension import Extension
from mcp_asgi.server.server import Server, state_of
from mcp_asgi.server.sources import run_on_loop
from mcp_asgi.server.upstreams import Includable, UpstreamOptions

logger = get_logger()

Found = tuple[Kind, Json]

_COALESCE_SECONDS = 0.05


def include(
    server: Server,
    other: Includable,
    prefix: str,
    options: Options,
    **keywords: Unpack[UpstreamOptions],
) -> Upstream:
    """Implement `Server.include` for all but our own `Server`. Nothing starts before first use."""
    name = prefix.rstrip("_-.")
    try:
        upstream = make_upstream(other, prefix, options, **keywords)
    except ValueError as error:
        raise ConfigurationError(f"include({name and f'prefix={name!r}'}): {error}.") from None
    upstream.install(server)
    return upstream


def make_upstream(other: Includable, prefix: str, options: Options, **keywords: Any) -> Upstream:
    """Raise ValueError for a mistake in the arguments."""
    if not re.fullmatch(r"[A-Za-z0-9_.-]*", prefix):
        raise ValueError("a prefix has only letters, digits, _ - and .")
    kind = _target_class(other)
    known = {*_keywords(kind), *_keywords(UpstreamSettings)}
    if unknown := keywords.keys() - known:
        listed = ", ".join(sorted(known))
        raise ValueError(f"{min(unknown)}= is not among its options: {listed}")
    for_target = {key: value for key, value in keywords.items() if key in _keywords(kind)}
    for_settings = {key: value for key, value in keywords.items() if key not in for_target}
    return Upstream(kind(other, **for_target), prefix, options, **for_settings)


def _target_class(other: object) -> Callable[..., Target]:
    if is_server(other):
        return EmbeddedTarget
    if isinstance(other, str) and "://" in "".join(other.split()[:1]):
        return UrlTarget
    if isinstance(other, str | Path | list | tuple | StdioServerParameters):
        return CommandTarget
    raise ValueError(f"it takes a server, a URL or a command, not a {type(other).__name__}")


def _keywords(function: Callable[..., Any]) -> set[str]:
    parameters = signature_of(function).parameters.values()
    return {each.name for each in parameters if each.kind is each.KEYWORD_ONLY}


class Upstream(Extension):
    """An extension whose items are another server's."""

    def __init__(self, target: Target, prefix: str, options: Options, **keywords: Any) -> None:
        name = prefix.rstrip("_-.")
        title = f"The upstream server {name!r}" if name else "The upstream server"
        self._prefix, self._options = prefix, options
        self._settings = UpstreamSettings(target, title, self._on_change, **keywords)
        self._pending_changes: set[tuple[int, str, str | None]] = set()

    def register(self, server: Server) -> None:
        self._server = server
        state_of(server).catalog.sources.add(self, self._prefix, self._options)
        for group in GROUPS if state_of(server).serving else ():
            getattr(server, f"notify_{group}_changed")()

    async def items(self, kind: Kind, call: Call) -> list[UpstreamItem]:
        request = await UpstreamRequest.for_call(self._settings, call)
        entries = await request.use(
            lambda session: session.listing(kind, refresh=not call.params.cursor)
        )
        return [item for entry in entries.values() if (item := self._item(request, kind, entry))]

    async def find(
        self, kind: Kind, key: str, call: Call, *, refresh: bool, only_source: bool
    ) -> UpstreamItem | None:
        async def search(session: UpstreamSession) -> Found | None:
            found = await _find_listed(session, kind, key, refresh)
            if found is None and refresh and call.method == "resources/read":
                return await _find_unlisted(session, key, only_source)
            return found

        request = await UpstreamRequest.for_call(self._settings, call)
        if not refresh and (entry := request.get_cached(kind, key)):
            return self._item(request, kind, entry)
        found = await run_on_loop(call, lambda: request.use(search))
        return found and self._item(request, *found)

    async def watch(self, uris: Sequence[str], call: Call, *, only_source: bool) -> None:
        async def has(session: UpstreamSession, uri: str) -> Found | None:
            listed = await _find_listed(session, "resources", uri, refresh=False)
            return listed or await _find_unlisted(session, uri, only_source)

        async def watch(session: UpstreamSession) -> None:
            await session.watch([uri for uri in uris if await has(session, uri)])

        # In a shared session, one user's subscriptions could push out another's.
        request = await UpstreamRequest.for_call(self._settings, call, own_session=bool(uris))
        await request.use(watch)

    async def instructions(self, call: Call) -> str | None:
        request = await UpstreamRequest.for_call(self._settings, call)
        connection = await request.use(UpstreamSession.connection)
        text = connection.server_description.get("instructions")
        return text if isinstance(text, str) else None

    def _item(self, request: UpstreamRequest, kind: Kind, entry: Json) -> UpstreamItem | None:
        name = entry.get("name")
        if kind == "tools" and self._settings.excludes(name):
            return None
        try:
            return UpstreamItem(request, kind, entry)
        except ValueError as error:
            upstream = self._settings.target.log_name
            _warn_once(f"{quoted(name)} of {upstream!r} is left out: {error}.")
            return None

    def _on_change(self, group: str, uri: str | None) -> None:
        """Notify our clients, once for all the sessions that report a change at the same time."""

        def announce() -> None:
            self._pending_changes.discard(change)
            if uri is None:
                getattr(self._server, f"notify_{group}_changed")()
            else:
                self._server.notify_resource_updated(uri)

        if (change := (os.getpid(), group, uri)) not in self._pending_changes:
            self._pending_changes.add(change)
            asyncio.get_running_loop().call_later(_COALESCE_SECONDS, announce)


async def _find_listed(
    session: UpstreamSession, kind: Kind, key: str, refresh: bool
) -> Found | None:
    if entry := (await session.listing(kind, refresh)).get(key):
        return kind, entry
    if kind == "resources":
        for template, entry in (await session.listing("resourceTemplates", refresh)).items():
            with suppress(ValueError):
                if _template(template).match(key) is not None:
                    return "resourceTemplates", entry
    return None


async def _find_unlisted(session: UpstreamSession, uri: str, only_source: bool) -> Found | None:
    """A tool may link to a resource that no list has. The URI's scheme tells whose it is."""
    if (await session.connection()).offers("resources") is None:
        return None
    resources = await session.listing("resources", refresh=False)
    templates = await session.listing("resourceTemplates", refresh=False)
    scheme = uri.partition(":")[0] + ":"
    if only_source or any(each.startswith(scheme) for each in resources | templates):
        return "resources", {"uri": uri}
    return None


_template = lru_cache(1024)(UriTemplate.parse)


@lru_cache(1024)
def _warn_once(message: str) -> None:
    logger.warning("%s", message)
