"""`search_tools`: rank the unlisted tools, and show the best that the caller may see."""

from collections.abc import Iterable
from typing import Annotated

import msgspec
from pydantic import Field

from mcp_asgi.extensions.search.calling import is_for_models
from mcp_asgi.extensions.search.ranking import Index
from mcp_asgi.handlers import output
from mcp_asgi.handlers.arguments import Arguments
from mcp_asgi.handlers.call import Call
from mcp_asgi.handlers.items import Item
from mcp_asgi.handlers.translation import passes
from mcp_asgi.protocol import jsonrpc
from mcp_asgi.protocol.jsonrpc import Json
from mcp_asgi.runtime.job import Stopped
from mcp_asgi.server.catalog import Catalog, Snapshot, is_read_only

DEFAULT_LIMIT, MAX_LIMIT, MORE_NAMES = 5, 20, 15
_KEPT_INDEXES = 8  # An upstream may give each user a different list.

_DESCRIPTION = (
    "Find a tool for a task. This server has more tools than it lists, so search before you "
    "conclude that something cannot be done. This finds tools, not data. The best matches come "
    "with their inputSchema: run one with call_read_tool or call_tool, as its callWith says. "
    "'more' names the next matches. Search for such a name to get its schema. If nothing fits, "
    "try other words."
)
_QUERY = 'The action and the kind of thing, such as "cancel order". Leave it out to browse.'
_NO_MATCH = "No tool matches. Try other words, or leave out the query to browse."


class SearchTools(Item):
    kind = "tools"

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._indexes: dict[tuple[Snapshot, tuple[bytes, ...]], Index] = {}
        self._arguments = Arguments(
            {
                "query": Annotated[str, Field("", description=_QUERY)],
                "limit": Annotated[int, Field(DEFAULT_LIMIT, ge=1, description="At most 20.")],
                "offset": Annotated[int, Field(0, ge=0, description="Matches to skip.")],
            }
        )
        listing = {
            "name": "search_tools",
            "description": _DESCRIPTION,
            "inputSchema": self._arguments.schema,
            "annotations": {"readOnlyHint": True},
        }
        super().__init__(listing, {})

    async def run(self, call: Call) -> Json:
        given = self._arguments.parse(bytes(call.params.arguments))
        limit, offset = min(given["limit"], MAX_LIMIT), given["offset"]
        own = self._catalog.snapshot("tools").unlisted
        relayed, notes = await self._upstreams_tools(call)
        index, items = await self._index(own, relayed, call), own.items + relayed
        ranked = (items[place] for place in index.search(given["query"]))
        found = (await _first_visible(ranked, offset + limit + MORE_NAMES, call))[offset:]
        result: Json = {"tools": [_described(item, call) for item in found[:limit]]}
        if more := [item.key for item in found[limit:]]:
            result["more"] = more
        if notes or not found:
            result["note"] = " ".join(notes) or _NO_MATCH
        return output.structured(jsonrpc.encode(result), wrap=False)

    async def _upstreams_tools(self, call: Call) -> tuple[list[Item], list[str]]:
        """Return the tools that a call by their name would reach, and what went wrong."""
        items, problems = await self._catalog.sources.fetch("tools", call, listed=False)
        by_name: dict[str, Item] = {}
        for item in items:
            if item.key not in self._catalog.items["tools"] and is_for_models(item):
                by_name.setdefault(item.key, item)
        notes = [f"Some tools were not searched: {problem.message}" for problem in problems]
        return list(by_name.values()), notes

    async def _index(self, own: Snapshot, relayed: list[Item], call: Call) -> Index:
        key = own, tuple(bytes(item.encoded) for item in relayed)
        if (index := self._indexes.get(key)) is None:
            # Thousands of tools take a while, which must not hold up an event loop.
            index = await call.job.run_sync(lambda: Index(own.items + relayed))
            if len(self._indexes) >= _KEPT_INDEXES:
                self._indexes.clear()
            self._indexes[key] = index
        return index


async def _first_visible(ranked: Iterable[Item], count: int, call: Call) -> list[Item]:
    """Apply the rules of a list, but run only the guards that are reached, and each once."""
    verdicts: dict[int, bool] = {}

    async def allows(item: Item) -> bool:
        for guard in item.guards:
            if id(guard) not in verdicts:
                verdicts[id(guard)] = await passes([guard], call)
            if not verdicts[id(guard)]:
                return False
        return True

    found = []
    for item in ranked:
        if call.job.cancelled:
            raise Stopped
        if (is_read_only(item) or not call.caller.is_read_only) and await allows(item):
            found.append(item)
            if len(found) == count:
                break
    return found


def _described(item: Item, call: Call) -> Json:
    if names := call.caller.path_params:
        item = item.at(frozenset(names))
    entry = msgspec.json.decode(item.encoded, type=Json)
    entry.pop("icons", None)  # These two are for clients, and only a model reads this.
    entry.pop("_meta", None)
    entry["callWith"] = "call_read_tool" if is_read_only(item) else "call_tool"
    # As in a list the tool is shown, because calling it is what makes a client ask for more.
    if missing := [scope for scope in item.scopes if scope not in call.caller.scopes]:
        entry["missingScopes"] = missing
    return entry
