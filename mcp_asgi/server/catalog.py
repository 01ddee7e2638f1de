"""The items of one server. Readers get an immutable snapshot, so a call takes no lock."""

import base64
import threading
from abc import abstractmethod
from collections.abc import Iterable
from functools import cached_property, partial
from typing import Any, get_args

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from mcp_asgi.handlers.call import Call
from mcp_asgi.handlers.items import Item, Kind, as_tuple
from mcp_asgi.protocol import jsonrpc
from mcp_asgi.protocol.errors import INVALID_PARAMS, McpError
from mcp_asgi.protocol.jsonrpc import Json, Params
from mcp_asgi.server.sources import Sources

_KINDS: dict[str, Kind] = {
    "tools/call": "tools",
    "prompts/get": "prompts",
    "resources/read": "resources",
}


class Forwarder(Item):
    """A tool whose arguments name another tool. A call of it becomes a call of that one.

    This happens before anything else looks at the call, so middleware, logs, guards, questions
    and interceptors all see a direct call.
    """

    kind = "tools"

    @abstractmethod
    def target(self, params: Params) -> tuple[str, Raw] | None:
        """Return the other tool's name and arguments. With None this tool runs, and says why."""

    @abstractmethod
    def check_target(self, name: str, item: Item | None) -> None:
        """Raise if the tool, which is None if unknown, may not be called through this one."""


class Snapshot:
    """The items of one kind, as they were at one moment."""

    def __init__(self, kind: Kind, items: Iterable[Item]) -> None:
        self.kind = kind
        self.items = list(items)
        self.guards = {id(guard): guard for item in self.items for guard in item.guards}
        self._pages: dict[tuple[Any, ...], Json] = {}
        self._at: dict[frozenset[str], Snapshot] = {}

    def at(self, names: frozenset[str]) -> Snapshot:
        """Return the snapshot of a mount with these path parameters."""
        if names not in self._at:
            self._at[names] = Snapshot(self.kind, (item.at(names) for item in self.items))
        return self._at[names]

    @cached_property
    def listed(self) -> Snapshot:
        return Snapshot(self.kind, (item for item in self.items if item.is_listed))

    @cached_property
    def unlisted(self) -> Snapshot:
        return Snapshot(self.kind, (item for item in self.items if not item.is_listed))

    @cached_property
    def read_only(self) -> Snapshot:
        return Snapshot(self.kind, filter(is_read_only, self.items))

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
        page: Json = {self.kind: jsonrpc.raw(encoded)}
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


def is_read_only(item: Item) -> bool:
    """Resources and prompts are for reading. A tool must say that it is."""
    match item.listing:  # An upstream's listing may have any shape.
        case {"annotations": {"readOnlyHint": True}}:
            return True
    return item.kind != "tools"


def _cursor(item: Item) -> str:
    return base64.urlsafe_b64encode(item.key.encode()).decode()


class Catalog:
    def __init__(self) -> None:
        self.items: dict[Kind, dict[str, Item]] = {kind: {} for kind in get_args(Kind)}
        self.sources = Sources()
        self.forwarders: dict[str | None, Forwarder] = {}
        self._snapshots: dict[Kind, Snapshot] = {}
        self._lock = threading.Lock()

    def add(self, item: Item) -> None:
        with self._lock:
            if self.items[item.kind].setdefault(item.key, item) is not item:
                raise ValueError(f"{item.key!r} is taken. Use another name, or remove it first")
            if isinstance(item, Forwarder):
                self.forwarders[item.key] = item
            self._snapshots.pop(item.kind, None)

    def scopes(self) -> set[str]:
        """All the scopes that any item needs."""
        with self._lock:
            items = [item for each in self.items.values() for item in each.values()]
        included = [options for offer in self.sources.offers for _, options, _ in offer.inclusions]
        needs = [item.scopes for item in items] + [
            as_tuple(each.get("scopes")) for each in included
        ]
        return set().union(*needs)

    def remove(self, kind: Kind, key: str) -> Item:
        with self._lock:
            self._snapshots.pop(kind, None)
            if kind == "tools":
                self.forwarders.pop(key, None)
            return self.items[kind].pop(key)

    def snapshot(self, kind: Kind) -> Snapshot:
        if (snapshot := self._snapshots.get(kind)) is None:
            with self._lock:
                snapshot = self._snapshots[kind] = Snapshot(kind, self.items[kind].values())
        return snapshot

    async def listed(self, kind: Kind, call: Call) -> Snapshot:
        """Return our own items and, after them, those of the sources that answer."""
        snapshot = self.snapshot(kind).listed
        if names := call.caller.path_params:
            snapshot = snapshot.at(frozenset(names))
        if not self.sources.offers:
            return snapshot
        items = {item.key: item for item in snapshot.items}
        for item in await self.sources.items(kind, call, alone=not any(self.items.values())):
            if item.key not in self.items[kind]:
                items.setdefault(item.key, item)
        return Snapshot(kind, items.values())

    def forward(self, call: Call) -> None:
        """If the call is of a forwarder, make it a call of the tool that it names."""
        forwarder = self.forwarders.get(call.params.name) if call.method == "tools/call" else None
        if forwarder is None or (target := forwarder.target(call.params)) is None:
            return
        name, arguments = target
        call.params = replace(call.params, name=name, arguments=arguments)
        call.check_target = partial(forwarder.check_target, name)
        # Extensions and middleware can read the parameters from the source too.
        sent = msgspec.json.decode(jsonrpc.raw_params(call.source), type=dict[str, Raw])
        call.source = jsonrpc.raw({"params": sent | {"name": name, "arguments": arguments}})

    def named_by(self, method: str, params: Params) -> Item | None:
        """Return our own item that a request would use, if it would use one."""
        kind = _KINDS.get(method)
        key = params.uri if kind == "resources" else params.name
        if kind == "tools" and key in self.forwarders:
            key, _ = self.forwarders[key].target(params) or (key, None)
        return self.own(kind, key) if kind and key else None

    def own(self, kind: Kind, key: str) -> Item | None:
        item = self.items[kind].get(key)
        if item is None and kind == "resources":
            return self.snapshot("resourceTemplates").match(key)
        return item
