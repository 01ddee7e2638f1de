"""An upstream as a source of the catalog: who is asking, and which link serves them."""

import asyncio
import inspect
import logging
import os
import re
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Sequence
from contextlib import suppress
from contextvars import ContextVar
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar, get_args

from mcp.client.stdio import StdioServerParameters
from mcp.shared.uri_template import UriTemplate

from mcp_asgi.gateway.connection import GROUPS, Guest
from mcp_asgi.gateway.embedded import Embedded, is_server
from mcp_asgi.gateway.link import Link, Route
from mcp_asgi.gateway.pool import Pool
from mcp_asgi.gateway.relay import LAST, Event, Relay, abilities
from mcp_asgi.gateway.remote import KEYS, Remote
from mcp_asgi.gateway.targets import Command, Era, Headers, Target, Url
from mcp_asgi.protocol.errors import ConfigurationError, Unavailable, quoted
from mcp_asgi.protocol.jsonrpc import Json
from mcp_asgi.protocol.versions import STATELESS
from mcp_asgi.runtime.threads import background_loop
from mcp_asgi.runtime.waiting import soon, spawn
from mcp_asgi.server.call import Call
from mcp_asgi.server.items import Kind, Options, as_tuple
from mcp_asgi.server.server import Server

logger = logging.getLogger("mcp_asgi")

T = TypeVar("T")

MAX_OPEN_CALLS = 1000
_GATHER_SECONDS = 0.05
_EVERY_ABILITY: Json = {"elicitation": {"form": {}, "url": {}}, "sampling": {}, "roots": {}}
_served: ContextVar[tuple[Any, Any]] = ContextVar("mcp_asgi.gateway.served")


def current_request() -> Any:
    """In a handler of an included server object: the host's own request."""
    return _current()[0]


def current_user() -> Any:
    """In a handler of an included server object: the user, as the host found them."""
    return _current()[1]


def _current() -> tuple[Any, Any]:
    if (served := _served.get(None)) is None:
        raise RuntimeError("There is no request here. Only an included server's handlers have one.")
    return served


def include(
    server: Server, other: Any, prefix: str, options: Options, **settings: Any
) -> "Upstream":
    """What `Server.include` does with all but a `Server`. Nothing starts until it is needed."""
    name = prefix.rstrip("_-.")
    try:
        if not re.fullmatch(r"[A-Za-z0-9_.-]*", prefix):
            raise ValueError("a prefix has only letters, digits, _ - and .")
        kind = _kind_of(other)
        known = {*_keywords(kind), *_keywords(Upstream)}
        for unknown in settings.keys() - known:
            raise ValueError(f"{unknown}= is not among its options: {', '.join(sorted(known))}")
        target = kind(
            other, **{key: settings.pop(key) for key in _keywords(kind) & settings.keys()}
        )
        upstream = Upstream(server, target, name, **settings)
    except ValueError as error:
        raise ConfigurationError(f"include({name and f'prefix={name!r}'}): {error}.") from None
    server.catalog.sources.add(upstream, prefix, options)
    for group in GROUPS if server.serving else ():
        getattr(server, f"notify_{group}_changed")()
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


class Upstream:
    def __init__(
        self,
        server: Server,
        target: Target,
        name: str,
        *,
        era: Era = "auto",
        shared: bool = False,
        tools: Sequence[str] | None = None,
        exclude_tools: Sequence[str] = (),
        timeout: float | None = None,
        wait: float = 10,
        max_sessions: int | None = None,
        idle_timeout: float = 1800,
    ) -> None:
        if era not in get_args(Era):
            raise ValueError('era= is "auto", "legacy" or "modern"')
        if not all(n is None or n > 0 for n in (timeout, wait, max_sessions, idle_timeout)):
            raise ValueError("timeout=, wait=, max_sessions= and idle_timeout= must exceed 0")
        if shared and isinstance(target, Embedded):
            raise ValueError("shared= is for a command or a URL. A server object runs once anyway")
        self._only = None if tools is None else as_tuple(tools)
        self._excluded = as_tuple(exclude_tools)
        self.timeout, self.remote = timeout, target.remote
        self._server, self._target, self._shared = server, target, shared
        title = f"The upstream server {name!r}" if name else "The upstream server"
        self._route = Route(target, era, title, wait, self._changed)
        self._limits = (max_sessions or target.max_sessions, idle_timeout)
        self._pools: dict[int, Pool] = {}
        self._news: set[tuple[int, str, str | None]] = set()
        self._open_calls: set[Relay] = set()

    # The catalog's side

    async def items(self, kind: Kind, call: Call) -> list[Remote]:
        entries = await self._with_link(
            call, lambda link: link.listing(kind, not call.params.cursor)
        )
        return [item for entry in entries if (item := self._item(kind, entry, call))]

    async def find(self, kind: Kind, key: str, call: Call, afresh: bool) -> Remote | None:
        async def look(link: Link) -> tuple[Kind, Json] | None:
            found = await _look_up(link, kind, key, afresh)
            if found is None and afresh and call.method == "resources/read":
                return await _unlisted(
                    link, key, alone=len(call.server.catalog.sources.offers) == 1
                )
            return found

        found = await self._with_link(call, look)
        return found and self._item(*found, call)

    async def watch(self, uris: Sequence[str], call: Call) -> None:
        async def watch(link: Link) -> None:
            await link.watch([uri for uri in uris if await _look_up(link, "resources", uri, False)])

        # On a shared link, one user's subscriptions would crowd out another's.
        await _in_background(self._using(call, watch, call.caller.user, personal=bool(uris)))

    async def instructions(self, call: Call) -> Any:
        connection = await self._with_link(call, Link.connection)
        return connection.introduction.get("instructions")

    def _item(self, kind: Kind, entry: Json, call: Call) -> Remote | None:
        name = entry.get("name")
        unwanted = name in self._excluded or (self._only is not None and name not in self._only)
        if kind == "tools" and unwanted:
            return None
        try:
            return Remote(self, kind, entry, call.version)
        except ValueError as error:
            _warn_once(f"{quoted(name)} of {self._target.place!r} is left out: {error}.")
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

    # Reaching it for a caller

    async def admit(self, call: Call) -> None:
        await _in_background(self._target.admit(self._headers(call)))

    def _headers(self, call: Call) -> Headers:
        theirs = getattr(call.caller.request, "headers", {})
        return {name: value for name in self._target.forwarded if (value := theirs.get(name))}

    async def _with_link(self, call: Call, work: Callable[[Link], Awaitable[T]]) -> T:
        return await _in_background(self._using(call, work, call.caller.user))

    async def _using(
        self, call: Call, work: Callable[[Link], Awaitable[T]], user: Any, personal: bool = False
    ) -> T:
        """An older server keeps state for its one client, so each user gets a session."""
        headers = self._headers(call)
        _served.set((call.caller.request, user))
        await self._target.admit(headers)
        older = call.version < STATELESS and self._route.era == "auto"
        owner, guest = await call.caller.owner(), Guest(headers, abilities(call), older)
        if self._shared:
            owner, guest = "", Guest(headers, _EVERY_ABILITY, older=False)
        elif self._route.stateless and not older and not personal:
            owner = ""
        if (pid := os.getpid()) not in self._pools:
            self._pools[pid] = Pool(self._route, *self._limits)
        with self._pools[pid].lease(owner, guest) as link:
            return await work(link)

    async def relay(
        self, call: Call, exchange: Callable[[Link, Relay], Awaitable[Event]]
    ) -> AsyncGenerator[Event, None]:
        """Begin a call, and yield the events of its first leg."""
        if len(self._open_calls) >= MAX_OPEN_CALLS:
            raise Unavailable(f"{self._route.title} has {MAX_OPEN_CALLS} calls open.")
        loop, events = asyncio.get_running_loop(), asyncio.Queue[Event | None]()
        caller = call.caller
        # Without a login, callers over HTTP are strangers. On stdio there is just the one.
        person = await caller.owner() if await caller.identity() or not caller.place else None
        relay = Relay(call, person, lambda event: soon(loop, events.put_nowait, event))

        async def run(link: Link) -> None:
            self._open_calls.add(relay)
            try:
                async with self._target.around_call():
                    await relay.run(exchange(link, relay))
            finally:
                self._open_calls.discard(relay)

        task = _in_background(self._using(call, run, caller.user))
        task.add_done_callback(lambda _: events.put_nowait(None))
        event = None
        try:
            while event := await events.get():
                yield event
            task.result()
        finally:
            if event is None or event[0] not in LAST:
                task.cancel()


def _in_background(work: Coroutine[Any, Any, T]) -> "asyncio.Future[T]":
    """The SDK's objects are tied to a loop, and only this one is sure to last."""
    loop = background_loop()
    if asyncio.get_running_loop() is loop:
        return spawn(work)
    return asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, loop))


async def _look_up(link: Link, kind: Kind, key: str, afresh: bool) -> tuple[Kind, Json] | None:
    for entry in await link.listing(kind, afresh):
        if entry.get(KEYS[kind]) == key:
            return kind, entry
    for entry in await link.listing("resourceTemplates", afresh) if kind == "resources" else ():
        with suppress(ValueError):
            if _template(str(entry.get("uriTemplate"))).match(key) is not None:
                return "resourceTemplates", entry
    return None


async def _unlisted(link: Link, uri: str, alone: bool) -> tuple[Kind, Json] | None:
    """Tools link to resources that no list has. Their scheme tells whose they are."""
    kinds: tuple[Kind, ...] = ("resources", "resourceTemplates")
    known = [
        str(entry.get(KEYS[kind])) for kind in kinds for entry in await link.listing(kind, False)
    ]
    scheme = uri.partition(":")[0] + ":"
    has_resources = (await link.connection()).offers("resources") is not None
    if has_resources and (alone or any(each.startswith(scheme) for each in known)):
        return "resources", {"uri": uri}
    return None


_template = lru_cache(1024)(UriTemplate.parse)


@lru_cache(1024)
def _warn_once(message: str) -> None:
    logger.warning("%s", message)
