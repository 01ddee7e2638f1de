"""An upstream as a source of the catalog: its options, and how its items are found."""

import asyncio
import inspect
import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from mcp.client.stdio import StdioServerParameters
from mcp.shared.uri_template import UriTemplate

from mcp_asgi.gateway.command import Command
from mcp_asgi.gateway.connection import GROUPS
from mcp_asgi.gateway.embedded import Embedded, is_server
from mcp_asgi.gateway.link import Link
from mcp_asgi.gateway.remote import Remote
from mcp_asgi.gateway.settings import UpstreamSettings
from mcp_asgi.gateway.target import Target
from mcp_asgi.gateway.url import Url
from mcp_asgi.gateway.visit import Visit
from mcp_asgi.handlers.call import Call
from mcp_asgi.handlers.items import Kind, Options
from mcp_asgi.protocol.errors import ConfigurationError, quoted
from mcp_asgi.protocol.jsonrpc import Json
from mcp_asgi.runtime.loggers import get_logger
from mcp_asgi.server.extension import Extension
from mcp_asgi.server.server import Server, state_of
from mcp_asgi.server.sources import run_on_loop

logger = get_logger()

Found = tuple[Kind, Json]

_GATHER_SECONDS = 0.05


def include(
    server: Server, other: Any, prefix: str, options: Options, **keywords: Any
) -> "Upstream":
    """What `Server.include` does with all but a `Server`. Nothing starts until it is needed."""
    name = prefix.rstrip("_-.")
    try:
        if not re.fullmatch(r"[A-Za-z0-9_.-]*", prefix):
            raise ValueError("a prefix has only letters, digits, _ - and .")
        kind = _kind_of(other)
        known = {*_keywords(kind), *_keywords(UpstreamSettings)}
        for unknown in keywords.keys() - known:
            raise ValueError(f"{unknown}= is not among its options: {', '.join(sorted(known))}")
        target = kind(
            other, **{key: keywords.pop(key) for key in _keywords(kind) & keywords.keys()}
        )
        upstream = Upstream(target, prefix, options, **keywords)
    except ValueError as error:
        raise ConfigurationError(f"include({name and f'prefix={name!r}'}): {error}.") from None
    upstream.install(server)
    return upstream


def _kind_of(other: Any) -> Callable[..., Target]:
    if is_server(other):
        return Embedded
    if isinstance(other, str) and "://" in "".join(other.split()[:1]):
        return Url
    if isinstance(other, str | Path | list | tuple | StdioServerParameters):
        return Command
    raise ValueError(f"it takes a server, a URL or a command, not a {type(other).__name__}")


def _keywords(function: Callable[..., Any]) -> set[str]:
    parameters = inspect.signature(function).parameters.values()
    return {each.name for each in parameters if each.kind is each.KEYWORD_ONLY}


class Upstream(Extension):
    """An extension whose items are another server's."""

    def __init__(self, target: Target, prefix: str, options: Options, **keywords: Any) -> None:
        name = prefix.rstrip("_-.")
        title = f"The upstream server {name!r}" if name else "The upstream server"
        self._prefix, self._options = prefix, options
        self._settings = UpstreamSettings(target, title, self._changed, **keywords)
        self._news: set[tuple[int, str, str | None]] = set()

    def register(self, server: Server) -> None:
        self._server = server
        state_of(server).catalog.sources.add(self, self._prefix, self._options)
        for group in GROUPS if state_of(server).serving else ():
            getattr(server, f"notify_{group}_changed")()

    async def items(self, kind: Kind, call: Call) -> list[Remote]:
        visit = await Visit.of(self._settings, call)
        entries = await visit.use(lambda link: link.listing(kind, afresh=not call.params.cursor))
        return [item for entry in entries.values() if (item := self._item(visit, kind, entry))]

    async def find(self, kind: Kind, key: str, call: Call, afresh: bool) -> Remote | None:
        async def look(link: Link) -> Found | None:
            found = await _listed(link, kind, key, afresh)
            if found is None and afresh and call.method == "resources/read":
                return await _unlisted(link, key, call)
            return found

        visit = await Visit.of(self._settings, call)
        if not afresh and (entry := visit.remembered(kind, key)):
            return self._item(visit, kind, entry)
        found = await run_on_loop(call, lambda: visit.use(look))
        return found and self._item(visit, *found)

    async def watch(self, uris: Sequence[str], call: Call) -> None:
        async def has(link: Link, uri: str) -> Found | None:
            return await _listed(link, "resources", uri, False) or await _unlisted(link, uri, call)

        async def watch(link: Link) -> None:
            await link.watch([uri for uri in uris if await has(link, uri)])

        # On a link that users share, one's subscriptions would crowd out another's.
        visit = await Visit.of(self._settings, call, own=bool(uris))
        await visit.use(watch)

    async def instructions(self, call: Call) -> Any:
        visit = await Visit.of(self._settings, call)
        return (await visit.use(Link.connection)).introduction.get("instructions")

    def _item(self, visit: Visit, kind: Kind, entry: Json) -> Remote | None:
        name = entry.get("name")
        if kind == "tools" and self._settings.withholds(name):
            return None
        try:
            return Remote(visit, kind, entry)
        except ValueError as error:
            _warn_once(f"{quoted(name)} of {self._settings.target.place!r} is left out: {error}.")
            return None

    def _changed(self, group: str, uri: str | None) -> None:
        """Pass news on, once for all the sessions that bring it at about the same time."""

        def announce() -> None:
            self._news.discard(news)
            if uri is None:
                getattr(self._server, f"notify_{group}_changed")()
            else:
                self._server.notify_resource_updated(uri)

        if (news := (os.getpid(), group, uri)) not in self._news:
            self._news.add(news)
            asyncio.get_running_loop().call_later(_GATHER_SECONDS, announce)


async def _listed(link: Link, kind: Kind, key: str, afresh: bool) -> Found | None:
    if entry := (await link.listing(kind, afresh)).get(key):
        return kind, entry
    if kind == "resources":
        for template, entry in (await link.listing("resourceTemplates", afresh)).items():
            with suppress(ValueError):
                if _template(template).match(key) is not None:
                    return "resourceTemplates", entry
    return None


async def _unlisted(link: Link, uri: str, call: Call) -> Found | None:
    """Tools link to resources that no list has. Their scheme tells whose they are."""
    if (await link.connection()).offers("resources") is None:
        return None
    known = await link.listing("resources", False) | await link.listing("resourceTemplates", False)
    scheme, alone = uri.partition(":")[0] + ":", call.sources == 1
    if alone or any(each.startswith(scheme) for each in known):
        return "resources", {"uri": uri}
    return None


_template = lru_cache(1024)(UriTemplate.parse)


@lru_cache(1024)
def _warn_once(message: str) -> None:
    logger.warning("%s", message)
