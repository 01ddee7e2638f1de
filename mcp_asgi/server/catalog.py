"""The items of one server. Readers see an immutable view, so changes need no lock on calls."""

import asyncio
import base64
import threading
from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import cached_property
from typing import Any, NamedTuple, Protocol, TypeVar, get_args

from msgspec import Raw

from mcp_asgi.protocol import jsonrpc
from mcp_asgi.protocol.errors import INVALID_PARAMS, McpError
from mcp_asgi.protocol.jsonrpc import Json
from mcp_asgi.server.call import Call
from mcp_asgi.server.items import Item, Kind, Options, as_tuple

T = TypeVar("T")
Inclusion = tuple[str, Options, list[Any]]  # The arguments of `Item.included`.


class Source(Protocol):
    """Items that are only known when a request comes, as another process's are.

    Its methods run on a loop, and raise McpError if it cannot serve this caller now.
    """

    async def items(self, kind: Kind, call: Call) -> Sequence[Item]: ...

    async def find(self, kind: Kind, key: str, call: Call, afresh: bool) -> Item | None:
        """Find by name, or by URI template. For "resources", by any URI that it can read."""

    async def watch(self, uris: Sequence[str], call: Call) -> None:
        """A client has begun to listen for list changes, and for updates of these resources."""


async def away(call: Call, work: Callable[[], Awaitable[T]]) -> T:
    """Run a source's code on a loop, where the user could not load lazily."""
    await call.caller.identity(call)
    getattr(call.caller.user, "is_authenticated", None)
    return await call.run_async(work())


class Offer(NamedTuple):
    """A source, as one server offers it. The innermost inclusion comes first."""

    source: Source
    inclusions: tuple[Inclusion, ...]

    def dressed(self, item: Item) -> Item:
        for inclusion in self.inclusions:
            item = item.included(*inclusion)
        return item

    async def admit(self, call: Call) -> None:
        """Guards run first, so that a caller whom they refuse starts nothing."""
        for _, options, _ in reversed(self.inclusions):
            for guard in as_tuple(options.get("guards")):
                await call.caller.check(guard, call)

    async def find(self, kind: Kind, key: str, call: Call, afresh: bool) -> Item | None:
        named = kind in ("tools", "prompts")
        prefix = "".join(each[0] for each in reversed(self.inclusions)) if named else ""
        if not key.startswith(prefix):
            return None
        await self.admit(call)
        item = await away(call, lambda: self.source.find(kind, key[len(prefix) :], call, afresh))
        return item and self.dressed(item)


class Shelf:
    """The items of one kind, as they were at one moment."""

    def __init__(self, kind: Kind, items: Iterable[Item]) -> None:
        self.kind = kind
        self.items = list(items)
        self.guards = {id(guard): guard for item in self.items for guard in item.guards}
        self._pages: dict[tuple[Any, ...], Json] = {}
        self._at: dict[frozenset[str], Shelf] = {}

    def at(self, names: frozenset[str]) -> "Shelf":
        """Return the shelf of a mount with these path parameters."""
        if names not in self._at:
            self._at[names] = Shelf(self.kind, (item.at(names) for item in self.items))
        return self._at[names]

    def page(self, cursor: str | None, size: int, refused: frozenset[int] = frozenset()) -> Json:
        """Return a page without the items that these guards, given by id, protect."""
        key = (cursor, size, refused)
        if (page := self._pages.get(key)) is None:
            if len(self._pages) > 256:
                self._pages.clear()
            page = self._pages[key] = self._page(cursor, size, refused)
        return page

    def _page(self, cursor: str | None, size: int, refused: frozenset[int]) -> Json:
        shown = [item for item in self.items if refused.isdisjoint(map(id, item.guards))]
        # A cursor names its first item, so it survives the removal of others.
        places = (index for index, item in enumerate(shown) if _cursor(item) == cursor)
        start = next(places, None) if cursor else 0
        if start is None:
            raise McpError(INVALID_PARAMS, "Invalid cursor. List again from the start.")
        encoded = [item.encoded for item in shown[start : start + size]]
        page: Json = {self.kind: Raw(jsonrpc.encode(encoded))}
        if start + size < len(shown):
            page["nextCursor"] = _cursor(shown[start + size])
        return page

    @cached_property
    def _by_prefix(self) -> tuple[list[int], dict[str, list[Any]]]:
        groups: dict[str, list[Any]] = {}
        templates: list[Any] = self.items
        # The more fixed text a template has, the more specific it is.
        for item in sorted(templates, key=lambda item: -sum(map(len, item.template.literals))):
            groups.setdefault(item.template.literals[0], []).append(item)
        return sorted(set(map(len, groups)), reverse=True), groups

    def match(self, uri: str) -> Item | None:
        """Find the template that a URI belongs to."""
        lengths, groups = self._by_prefix
        for length in lengths:
            for item in groups.get(uri[:length], ()):
                if item.template.match(uri) is not None:
                    return item  # type: ignore[no-any-return]
        return None


def _cursor(item: Item) -> str:
    return base64.urlsafe_b64encode(item.key.encode()).decode()


class Catalog:
    def __init__(self) -> None:
        self.items: dict[Kind, dict[str, Item]] = {kind: {} for kind in get_args(Kind)}
        self._offers: list[Offer] = []
        self._adopted: list[tuple[Catalog, Inclusion]] = []
        self._shelves: dict[Kind, Shelf] = {}
        self._lock = threading.Lock()

    def add(self, item: Item) -> None:
        with self._lock:
            if self.items[item.kind].setdefault(item.key, item) is not item:
                raise ValueError(f"{item.key!r} is taken. Use another name, or remove it first")
            self._shelves.pop(item.kind, None)

    def remove(self, kind: Kind, key: str) -> Item:
        with self._lock:
            self._shelves.pop(kind, None)
            return self.items[kind].pop(key)

    def shelf(self, kind: Kind) -> Shelf:
        if (shelf := self._shelves.get(kind)) is None:
            with self._lock:
                shelf = self._shelves[kind] = Shelf(kind, self.items[kind].values())
        return shelf

    # Sources

    def add_source(self, source: Source, prefix: str, options: Options) -> None:
        self._offers.append(Offer(source, ((prefix, options, []),)))

    def adopt(self, other: "Catalog", prefix: str, options: Options, hooks: list[Any]) -> None:
        """Offer the sources that another catalog has, now and later."""
        self._adopted.append((other, (prefix, options, hooks)))

    @property
    def sources(self) -> list[Offer]:
        if not self._adopted:
            return self._offers
        return self._offers + [
            Offer(offer.source, (*offer.inclusions, inclusion))
            for other, inclusion in self._adopted
            for offer in other.sources
        ]

    async def listed(self, kind: Kind, call: Call) -> Shelf:
        """Return our own items and, after them, those of the sources that answer."""
        shelf = self.shelf(kind)
        if names := call.caller.path_params:
            shelf = shelf.at(frozenset(names))
        if not self.sources:
            return shelf
        outcomes = await self._ask_all(call, lambda source: source.items(kind, call))
        problems = [outcome for _, outcome in outcomes if isinstance(outcome, McpError)]
        if len(problems) == len(self.sources) and not any(self.items.values()):
            raise problems[0]  # An empty list would hide the reason.
        items = {item.key: item for item in shelf.items}
        for offer, outcome in outcomes:
            for item in () if isinstance(outcome, McpError) else map(offer.dressed, outcome):
                items.setdefault(item.key, item)
        return Shelf(kind, items.values())

    async def find(self, kind: Kind, key: str, call: Call) -> Item | None:
        item = self.items[kind].get(key)
        if item is None and kind == "resources":
            item = self.shelf("resourceTemplates").match(key)
        return item or await self._find_in_sources(kind, key, call)

    async def _find_in_sources(self, kind: Kind, key: str, call: Call) -> Item | None:
        problems: dict[int, Exception] = {}
        for afresh in (False, True):
            for place, offer in enumerate(self.sources):
                try:
                    if place not in problems and (it := await offer.find(kind, key, call, afresh)):
                        return it
                except Exception as problem:  # It counts only if no other source has the item.
                    problems[place] = problem
        for first in problems.values():
            raise first
        return None

    async def watch(self, uris: Sequence[str], call: Call) -> None:
        if self.sources:
            await self._ask_all(call, lambda source: source.watch(uris, call))

    async def _ask_all(
        self, call: Call, ask: Callable[[Source], Awaitable[T]]
    ) -> list[tuple[Offer, T | McpError]]:
        """Ask all the sources that the caller may use at once, so that their delays overlap."""
        offers = [offer for offer in self.sources if await _admits(offer, call)]

        async def outcome(offer: Offer) -> tuple[Offer, T | McpError]:
            try:
                return offer, await ask(offer.source)
            except McpError as problem:
                return offer, problem

        async def together() -> list[tuple[Offer, T | McpError]]:
            return await asyncio.gather(*map(outcome, offers))

        return await away(call, together)


async def _admits(offer: Offer, call: Call) -> bool:
    from mcp_asgi.server.dispatch import explain  # It is built on this module.

    try:
        await offer.admit(call)
    except Exception as problem:
        await explain(call.caller, problem, "a guard")
        return False
    return True
