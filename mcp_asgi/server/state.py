"""What stands behind a `Server`: its catalog and settings, and its ties to other servers."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from mcp_asgi.backplane.hub import BROADCAST
from mcp_asgi.handlers.call import Method
from mcp_asgi.handlers.completions import Completable
from mcp_asgi.handlers.context import Context
from mcp_asgi.handlers.items import Item, Kind, Options
from mcp_asgi.handlers.settings import ServerSettings
from mcp_asgi.handlers.signature import Signature
from mcp_asgi.protocol import jsonrpc
from mcp_asgi.protocol.errors import ConfigurationError
from mcp_asgi.protocol.jsonrpc import Json
from mcp_asgi.server.catalog import Catalog
from mcp_asgi.server.feeds import OpenFeed
from mcp_asgi.server.routes import Route
from mcp_asgi.server.sources import Inclusion
from mcp_asgi.server.watchdog import Watchdog
from mcp_asgi.store.choice import StoreChoice

CHANGE_SECONDS = 300


@dataclass(eq=False, kw_only=True)
class ServerState(ServerSettings):
    info: Json
    instructions: str | None
    backplane: str | None
    store: StoreChoice
    timeout: float | None
    page_size: int
    list_hints: Json
    ignore_extra: bool
    log_arguments: bool
    watchdog: Watchdog
    task_backend: object  # What `Server(tasks=)` was given.
    new_built_in: Callable[[str], Any]

    catalog: Catalog = field(default_factory=Catalog)
    hooks: list[Callable[..., Any]] = field(default_factory=list)
    completers: list[Signature] = field(default_factory=list)
    parents: list[tuple[ServerState, Inclusion]] = field(default_factory=list)
    mounted: bool = False
    new_opener: Callable[[], Any] | None = None  # An adapter sets it, to make a `RequestOpener`.
    bare_routers: dict[str, Any] = field(default_factory=dict)  # By the path of each bare mount.
    lacks_act_as: bool = False  # Whether one of its mounts takes tokens, and has no `act_as=`.
    serving: bool = False
    pending_checks: list[Callable[[], None]] = field(default_factory=list)
    deferred: list[Callable[[], None]] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)  # Mistakes that deferred work has skipped.

    # What extensions have added.
    has_extensions: bool = (
        False  # Whether the app has installed one, which `include` cannot pass on.
    )
    built_ins: dict[str, Any] = field(default_factory=dict)
    _adds_local_items: bool = False
    extensions: dict[str, Json] = field(default_factory=dict)
    stateless_extensions: set[str] = field(default_factory=set)  # Sessions are not told of these.
    methods: dict[str, Method] = field(default_factory=dict)
    feeds: list[OpenFeed] = field(default_factory=list)
    interceptors: list[Callable[[Context], Any]] = field(default_factory=list)
    routes: list[Route] = field(default_factory=list)

    # Start-up

    def check(self) -> None:
        """Raise for mistakes that show only once all decorators have been applied."""
        _run_pending(self.pending_checks)

    def check_login(self, item: Item) -> None:
        """Raise if the item could not tell who the user of a mount's token is."""
        if self.lacks_act_as and item.login_problem:
            raise ConfigurationError(
                f"The tool {item.key!r} would not know the user of an OAuth token: "
                f"{item.login_problem}"
            )

    def defer(self, work: Callable[[], None]) -> None:
        """Run `work` before the next request, once the app is whole. It may run twice."""
        for server in self.with_parents():
            server.deferred.append(work)

    def prepare(self) -> None:
        _run_pending(self.deferred)

    # Changing and combining

    def add(self, item: Item) -> None:
        self.check_login(item)
        if isinstance(item, Completable) and item.fallback is None:
            item.fallback = self.completers
        item.is_local = self._adds_local_items
        for name in item.needs:
            self.built_in(name).item_added(item)
        self.catalog.add(item)
        self._list_changed(item.kind)
        for parent, inclusion in () if item.is_local else self.parents:
            parent.add(item.included(*inclusion))

    def built_in(self, name: str) -> Any:
        """Return this server's own of the extensions that come with the package."""
        if name not in self.built_ins:
            self.built_ins[name] = self.new_built_in(name)
        return self.built_ins[name]

    def install_for_sources(self) -> None:
        """A source's items are never added, so the source says which built-ins they need."""
        for server in self.with_parents():
            for name in server.catalog.sources.needs:
                server.built_in(name)

    @contextmanager
    def adding_local_items(self) -> Iterator[None]:
        before, self._adds_local_items = self._adds_local_items, True
        try:
            yield
        finally:
            self._adds_local_items = before

    def remove(self, kind: Kind, key: str) -> None:
        item = self.catalog.remove(kind, key)
        for name in item.needs:
            self.built_in(name).item_removed(item)
        self._list_changed(kind)
        for parent, inclusion in () if item.is_local else self.parents:
            with suppress(KeyError):
                parent.remove(kind, item.included(*inclusion).key)

    def include(self, other: ServerState, prefix: str, options: Options) -> None:
        if other.has_extensions:
            raise ValueError("it has extensions. Install those on the server that includes it")
        inclusion = (prefix, options, other.hooks)
        for items in other.catalog.items.values():
            for item in items.values():
                if not item.is_local:
                    self.add(item.included(*inclusion))
        self.catalog.sources.adopt(other.catalog.sources, inclusion)
        self.install_for_sources()
        other.parents.append((self, inclusion))
        for server in self.with_parents():
            server.pending_checks += other.pending_checks
            server.deferred += other.deferred

    def with_parents(self) -> Iterator[ServerState]:
        """Yield this server, and all that include it."""
        yield self
        for parent, _ in self.parents:
            yield from parent.with_parents()

    # Notifying

    def notify(self, method: str, uri: str | None = None) -> None:
        for server in self.with_parents():
            server._broadcast(method, uri)

    def _list_changed(self, kind: Kind) -> None:
        if self.serving:  # Changes during start-up concern no client.
            group = "resources" if kind == "resourceTemplates" else kind
            self._broadcast(f"notifications/{group}/list_changed")

    def _broadcast(self, method: str, uri: str | None = None) -> None:
        self.hub.post(BROADCAST, jsonrpc.encode([method, uri]), CHANGE_SECONDS)
        # A script may exit at once, so write now, unless that would hold up a loop.
        # A failure must not break the view that notified.
        if asyncio._get_running_loop() is None:
            self.hub.try_flush()


def _run_pending(tasks: list[Callable[[], None]]) -> None:
    """A task that fails stays in the list, and fails again. Two threads may run the same one."""
    for task in list(tasks):
        task()
        with suppress(ValueError):
            tasks.remove(task)
