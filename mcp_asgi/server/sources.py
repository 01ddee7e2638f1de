"""Items that are not registered, but asked for when a request comes. The gateway supplies them."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple, Protocol

from mcp_asgi.handlers.call import Call
from mcp_asgi.handlers.items import Item, Kind, Options, as_tuple
from mcp_asgi.handlers.translation import passes
from mcp_asgi.protocol.errors import McpError

Inclusion = tuple[str, Options, list[Any]]  # The arguments of `Item.included`.


class Source(Protocol):
    """Items that are only known when a request comes, as another process's are.

    Its methods raise McpError if it cannot serve this caller now. They run on a loop, except
    `find`, which calls `run_on_loop` only if it must.
    """

    async def items(self, kind: Kind, call: Call) -> Sequence[Item]: ...

    async def find(
        self, kind: Kind, key: str, call: Call, *, refresh: bool, only_source: bool
    ) -> Item | None:
        """Find by name, or by URI template. For "resources", by any URI that it can read.

        With `refresh`, cached lists are fetched again. With `only_source`, the server has no
        other source, so this one may claim a URI that it does not list.
        """

    async def watch(self, uris: Sequence[str], call: Call, *, only_source: bool) -> None:
        """A client has begun to listen for list changes, and for updates of these resources."""


async def run_on_loop[T](call: Call, work: Callable[[], Awaitable[T]]) -> T:
    """Run a source's code on a loop. Load the user first, as a lazy one cannot load there."""
    call.caller.identity()
    call.caller.output.acknowledge()

    async def start() -> T:
        return await work()

    return await call.job.run_async(start())


class IncludedSource(NamedTuple):
    """A source, as one server offers it. The innermost inclusion comes first."""

    source: Source
    inclusions: tuple[Inclusion, ...]

    def as_included(self, item: Item) -> Item:
        """Apply the inclusions but not their guards, which have run and may count their calls."""
        for prefix, options, middleware in self.inclusions:
            item = item.included(prefix, options | {"guards": ()}, middleware)
        if not item.is_listed:
            item.headers = {}  # A client repeats arguments only for a tool that is in its list.
        return item

    def lists(self, kind: Kind) -> bool:
        return kind != "tools" or all(each.get("listed", True) for _, each, _ in self.inclusions)

    @property
    def guards(self) -> list[Any]:
        """These run first, so that a caller whom they refuse starts nothing."""
        outermost_first = [options for _, options, _ in reversed(self.inclusions)]
        return [guard for each in outermost_first for guard in as_tuple(each.get("guards"))]

    async def find(
        self, kind: Kind, key: str, call: Call, refresh: bool, only_source: bool
    ) -> Item | None:
        named = kind in ("tools", "prompts")
        prefix = "".join(each[0] for each in reversed(self.inclusions)) if named else ""
        if not key.startswith(prefix):
            return None
        if not refresh:  # A refresh is the second lookup, so the guards have run already.
            for guard in self.guards:
                await call.caller.check(guard, call.job)
        key = key.removeprefix(prefix)
        item = await self.source.find(kind, key, call, refresh=refresh, only_source=only_source)
        return item and self.as_included(item)


class Sources:
    def __init__(self) -> None:
        self._own: list[IncludedSource] = []
        self._adopted: list[tuple[Sources, Inclusion]] = []

    def add(self, source: Source, prefix: str, options: Options) -> None:
        self._own.append(IncludedSource(source, ((prefix, options, []),)))

    def adopt(self, other: Sources, inclusion: Inclusion) -> None:
        """Offer what an included server has, now and later."""
        self._adopted.append((other, inclusion))

    @property
    def offers(self) -> list[IncludedSource]:
        if not self._adopted:
            return self._own
        return self._own + [
            IncludedSource(offer.source, (*offer.inclusions, inclusion))
            for other, inclusion in self._adopted
            for offer in other.offers
        ]

    @property
    def needs(self) -> tuple[str, ...]:
        """The built-in extensions that a server must have to offer these sources' items."""
        return () if all(offer.lists("tools") for offer in self.offers) else ("search",)

    async def items(self, kind: Kind, call: Call, alone: bool) -> list[Item]:
        """List the items of the sources that answer. `alone`: the server has none of its own."""
        items, problems = await self.fetch(kind, call, listed=True)
        if alone and len(problems) == len(self.offers):
            raise problems[0]  # An empty list would hide the reason.
        return items

    async def fetch(
        self, kind: Kind, call: Call, *, listed: bool
    ) -> tuple[list[Item], list[McpError]]:
        """Return the listed or the unlisted items, and the errors of the sources that failed."""
        offers = [offer for offer in self.offers if offer.lists(kind) == listed]
        if not offers:
            return [], []
        outcomes = await _ask_all(offers, call, lambda source: source.items(kind, call))
        problems = [outcome for _, outcome in outcomes if isinstance(outcome, McpError)]
        answered = ((offer, items) for offer, items in outcomes if not isinstance(items, McpError))
        return [offer.as_included(item) for offer, items in answered for item in items], problems

    async def find(self, kind: Kind, key: str, call: Call) -> Item | None:
        """Look in every source's cached lists first, and only then fetch them again."""
        offers = self.offers
        problems: dict[int, Exception] = {}
        for refresh in (False, True):
            for index, offer in enumerate(offers):
                if index in problems:
                    continue
                try:
                    if item := await offer.find(kind, key, call, refresh, len(offers) == 1):
                        return item
                except Exception as problem:  # It counts only if no other source has the item.
                    problems[index] = problem
        if problems:
            raise next(iter(problems.values()))
        return None

    async def watch(self, uris: Sequence[str], call: Call) -> None:
        if offers := self.offers:
            only = len(offers) == 1
            await _ask_all(offers, call, lambda source: source.watch(uris, call, only_source=only))


async def _ask_all[T](
    offers: list[IncludedSource], call: Call, ask: Callable[[Source], Awaitable[T]]
) -> list[tuple[IncludedSource, T | McpError]]:
    """Ask all the sources that the caller may use at once, so that their delays overlap."""
    offers = [offer for offer in offers if await passes(offer.guards, call)]

    async def outcome(offer: IncludedSource) -> tuple[IncludedSource, T | McpError]:
        try:
            return offer, await ask(offer.source)
        except McpError as problem:
            return offer, problem

    async def together() -> list[tuple[IncludedSource, T | McpError]]:
        return await asyncio.gather(*map(outcome, offers))

    return await run_on_loop(call, together)
