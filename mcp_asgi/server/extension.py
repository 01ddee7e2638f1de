"""`Extension`: add to the protocol without touching the core."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

from mcp_asgi.handlers.call import Call, Method
from mcp_asgi.handlers.context import Context
from mcp_asgi.handlers.extension_methods import MethodHandler
from mcp_asgi.handlers.items import Item
from mcp_asgi.handlers.signature import Signature
from mcp_asgi.protocol.jsonrpc import CORE_METHODS, Json
from mcp_asgi.server.feeds import Feed
from mcp_asgi.server.routes import Route
from mcp_asgi.server.server import Server, naming, state_of

# The test client sets this. Work that would be put off then runs in the call, inside the test.
in_test_client: ContextVar[bool] = ContextVar("mcp_asgi.in_test_client", default=False)


class Extension:
    """Subclass it, override the parts that you need, and `install` an instance on a server."""

    id: str = ""  # If set, as in "com.example/clock", clients find it in the capabilities.

    def capability(self) -> Json:
        """The settings that clients find under the id."""
        return {}

    def methods(self) -> Mapping[str, Callable[..., Any]]:
        """New JSON-RPC methods, by name. Each is a handler whose parameters are the method's."""
        return {}

    def interceptor(self) -> Callable[[Context], Any] | None:
        """A function that runs before each tool, prompt or resource, and after its guards.

        If it returns anything but None, that is the request's result.
        """
        return None

    def routes(self) -> Sequence[Route]:
        """HTTP routes, which every mount of the server adds."""
        return ()

    def register(self, server: Server) -> None:
        """Add tools, resources and prompts, with the server's own decorators."""

    def install(self, server: Server) -> None:
        """Call this before mounting the server. A mistake raises ConfigurationError."""
        state = state_of(server)
        if self.id or self.methods() or self.routes() or self.interceptor():
            with naming(type(self).__qualname__):
                if state.parents:
                    raise ValueError(f"install it on the server that includes {server.name!r}")
            state.has_extensions = True
        self._add_to(server)

    def _handlers(self) -> Mapping[str, Method]:
        return {
            name: MethodHandler(Signature(function, {})).run
            for name, function in self.methods().items()
        }

    def _add_to(self, server: Server) -> None:
        state = state_of(server)
        routes, interceptor = self.routes(), self.interceptor()
        with naming(type(self).__qualname__):
            methods = self._handlers()
            if routes and state.mounted:
                raise ValueError("it has routes, so install it before the server is mounted")
            if self.id in state.extensions:
                raise ValueError(f"{self.id!r} is installed already")
            if taken := methods.keys() & {*CORE_METHODS, *state.methods}:
                raise ValueError(f"the method {min(taken)!r} exists already")
        self.register(server)
        if self.id:
            state.extensions[self.id] = self.capability()
        if interceptor is not None:
            state.interceptors.append(interceptor)
        state.methods |= methods
        state.routes += routes


class BuiltIn(Extension):
    """An extension that items ask for, by naming it in `Item.needs`.

    Each server that offers such an item installs its own, also one that has it from an included
    server. So the items that `register` adds are not passed on to those servers.
    """

    is_stateless_only = False  # Whether clients from before 2026 are not told of it.

    def __init__(self, server: Server) -> None:
        self.server = server
        self.state = state_of(server)

    def install(self, server: Server) -> None:
        with self.state.adding_local_items():
            self._add_to(server)
        self.state.feeds.append(self.open_feed)
        if self.is_stateless_only:
            self.state.stateless_extensions.add(self.id)

    def _handlers(self) -> Mapping[str, Method]:
        return {**super()._handlers(), **self.core_methods()}

    def core_methods(self) -> Mapping[str, Method]:
        """Methods that run none of the app's code, and so need no thread and no transaction."""
        return {}

    async def open_feed(self, call: Call) -> Feed | None:
        """Return what a `subscriptions/listen` request wants to hear of this extension."""
        return None

    def run_item(self, item: Item, run: Method, call: Call) -> Awaitable[Json]:
        """Run an item that needs this, or answer in its place. Its guards have passed."""
        return run(call)

    def item_added(self, item: Item) -> None:
        """The server is about to offer an item that needs this. ValueError refuses the item."""

    def item_removed(self, item: Item) -> None:
        """The server has withdrawn an item that needed this."""
