"""Items that are not registered, but asked for when a request comes. The gateway supplies them."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

from mcp_asgi.handlers.call import Call
from mcp_asgi.handlers.items import Item, Kind, Options, as_tuple
from mcp_asgi.handlers.translation import passes
from mcp_asgi.protocol.errors import McpError

T = TypeVar("T")
Inclusion = tuple[str, Options, list[Any]]  # The arguments of `Item.included`.


class Source(Protocol):
    """Items that are only known when a request comes, as another process's are.

    Its methods raise McpError if it cannot serve this caller now. They run on a loop, except
    `find`, which calls `run_on_loop` only if it must.
    """

    async def items(self, kind: Kind, call: Call) -> Sequence[Item]: ...

    async def find(self, kind: Kind, key: str, call: Call, afresh: bool) -> Item | None:
        """Find by name, or by URI template. For "resources", by any URI that it can read."""

    async def watch(self, uris: Sequence[str], call: Call) -> None:
        """A client has begun to listen for list changes, and for updates of these resources."""


async def run_on_loop(call: Call, work: Callable[[], Awaitable[T]]) -> T:
    """Run a source's code on a loop, where the user could not load lazily."""
    call.caller.identity()
    call.caller.output.acknowledge()

    async def start() -> T:
        return await work()

    return await call.job.run_async(start())


class Offer(NamedTuple):
    """A source, as one server offers it. The innermost inclusion comes first."""

    source: Source
    inclusions: tuple[Inclusion, ...]

    def as_included(self, item: Item) -> Item:
        """Leave out the guards, which have run by now. One may count its calls."""
        for prefix, options, middleware in self.inclusions:
            item = item.included(prefix, options | {"guards": ()}, middleware)
        return item

    @property
    def guards(self) -> list[Any]:
        """These run first, so that a caller whom they refuse starts nothing."""
        outermost_first = [options for _, options, _ in reversed(self.inclusions)]
        return [guard for each in outermost_first for guard in as_tuple(each.get("guards"))]

    async def find(self, kind: Kind, key: str, call: Call, afresh: bool) -> Item | None:
        named = kind in ("tools", "prompts")
        prefix = "".join(each[0] for each in reversed(self.inclusions)) if named else ""
        if not key.startswith(prefix):
            return None
        if not afresh:  # That is a second look, for a caller who has passed.
            for guard in self.guards:
                await call.caller.check(guard, call.job)
        item = await self.source.find(kind, key.removeprefix(prefix), call, afresh)
        return item and self.as_included(item)


class Sources:
    def __init__(self) -> None:
        self._own: list[Offer] = []
        self._adopted: list[tuple[Sources, Inclusion]] = []

    def add(self, source: Source, prefix: str, options: Options) -> None:
        self._own.append(Offer(source, ((prefix, options, []),)))

    def adopt(self, other: "Sources", inclusion: Inclusion) -> None:
        """Offer what an included server has, now and later."""
        self._adopted.append((other, inclusion))

    @property
    def offers(self) -> list[Offer]:
        if not self._adopted:
            return self._own
        return self._own + [
            Offer(offer.source, (*offer.inclusions, inclusion))
            for other, inclusion in self._adopted
            for offer in other.offers
        ]

    async def items(self, kind: Kind, call: Call, alone: bool) -> list[Item]:
        """List those that answer. `alone` says that the server has nothing of its own."""
        outcomes = await self._ask_all(call, lambda source: source.items(kind, call))
        problems = [outcome for _, outcome in outcomes if isinstance(outcome, McpError)]
        if alone and len(problems) == len(self.offers):
            raise problems[0]  # An empty list would hide the reason.
        answered = ((offer, items) for offer, items in outcomes if not isinstance(items, McpError))
        return [offer.as_included(item) for offer, items in answered for item in items]

    async def find(self, kind: Kind, key: str, call: Call) -> Item | None:
        call.sources = len(self.offers)
        problems: dict[int, Exception] = {}
        for afresh in (False, True):
            for place, offer in enumerate(self.offers):
                try:
                    if place not in problems and (it := await offer.find(kind, key, call, afresh)):
                        return it
                except Exception as problem:  # It counts only if no other source has the item.
                    problems[place] = problem
        for first in problems.values():
            raise first
        return None

    async def watch(self, uris: Sequence[str], call: Call) -> None:
        if self.offers:
            await self._ask_all(call, lambda source: source.watch(uris, call))

    async def _ask_all(
        self, call: Call, ask: Callable[[Source], Awaitable[T]]
    ) -> list[tuple[Offer, T | McpError]]:
        """Ask all the sources that the caller may use at once, so that their delays overlap."""
        call.sources = len(self.offers)
        offers = [offer for offer in self.offers if await passes(offer.guards, call)]

        async def outcome(offer: Offer) -> tuple[Offer, T | McpError]:
            try:
                return offer, await ask(offer.source)
            except McpError as problem:
                return offer, problem

        async def together() -> list[tuple[Offer, T | McpError]]:
            return await asyncio.gather(*map(outcome, offers))

        return await run_on_loop(call, together)
