"""Change notifications: `subscriptions/listen`, and what older clients get in its place."""

import math
from collections.abc import AsyncGenerator, Collection
from functools import lru_cache

import msgspec

from mcp_asgi.backplane.base import PAGE, BackplaneError
from mcp_asgi.backplane.hub import BROADCAST, Hub
from mcp_asgi.handlers.call import Call
from mcp_asgi.protocol import jsonrpc
from mcp_asgi.protocol.errors import INVALID_PARAMS, McpError
from mcp_asgi.protocol.jsonrpc import Json
from mcp_asgi.protocol.versions import SUBSCRIPTION_KEY
from mcp_asgi.server import dispatch
from mcp_asgi.server.feeds import Feed
from mcp_asgi.server.state import ServerState
from mcp_asgi.server.streams import StandingStream

MAX_SUBSCRIPTIONS = 1000
MAX_URI_CHARACTERS = 250_000  # Of all subscriptions together.
SUBSCRIBED = "uri:"  # Starts the field of each subscription in a session's record.

_LISTS = {kind: f"notifications/{kind}/list_changed" for kind in ("tools", "prompts", "resources")}


@lru_cache(PAGE)
def _decode(data: bytes) -> tuple[str, str | None]:
    return msgspec.json.decode(data, type=tuple[str, str | None])


class Changes:
    """One client's place in the broadcast of changes."""

    def __init__(self, hub: Hub, cursor: str) -> None:
        self.cursor = cursor
        self._hub = hub

    async def read(
        self, wanted: Collection[str], meta: Json | None = None
    ) -> AsyncGenerator[bytes]:
        """Yield the new notifications whose method, or whose SUBSCRIBED + URI, is wanted."""
        while True:
            page = await self._hub.read(BROADCAST, self.cursor)
            for self.cursor, data in page:
                method, uri = _decode(data)
                if (method if uri is None else SUBSCRIBED + uri) in wanted:
                    params: Json = {} if uri is None else {"uri": uri}
                    yield jsonrpc.notification(method, params | ({"_meta": meta} if meta else {}))
            if len(page) < PAGE:
                return

    def read_for_session(self, record: Collection[str]) -> AsyncGenerator[bytes]:
        return self.read({*record, *_LISTS.values()})


class Subscription:
    """A `subscriptions/listen` request."""

    def __init__(self, server: ServerState, call: Call) -> None:
        self._server = server
        self._hub, self._id = server.hub, call.id
        self._meta: Json = {SUBSCRIPTION_KEY: call.id}
        self._agreed: Json = {}
        self._feeds: list[Feed] = []
        self._topics: list[str] = []
        self.wanted: set[str] = set()

    async def accept(self, call: Call) -> Json:
        """Keep what exists and the caller may see. This is the request's method, for dispatch."""
        asked = dispatch.required(call.params.notifications, "notifications")
        offered = dispatch.capabilities(self._server)
        for kind, method in _LISTS.items():
            if getattr(asked, f"{kind}_list_changed") and kind in offered:
                self._agreed[f"{kind}ListChanged"] = True
                self.wanted.add(method)
        uris = dict.fromkeys(asked.resource_subscriptions or ())
        check_subscriptions(uris)
        if allowed := [uri for uri in uris if await _may_hear(self._server, uri, call)]:
            self._agreed["resourceSubscriptions"] = allowed
            self.wanted.update(SUBSCRIBED + uri for uri in allowed)
        for open_feed in self._server.feeds:
            if feed := await open_feed(call):
                self._feeds.append(feed)
                self._agreed |= feed.agreed
                self._topics += feed.topics
        self.wanted.update(self._topics)
        if self.wanted:
            self._changes = Changes(self._hub, await self._hub.end(BROADCAST))
            await self._server.catalog.sources.watch(allowed, call)
        return {}

    async def _news(self) -> AsyncGenerator[bytes]:
        async for message in self._changes.read(self.wanted, self._meta):
            yield message
        for feed in self._feeds:
            for method, params in await feed.read():
                yield jsonrpc.notification(method, params | {"_meta": self._meta})

    async def messages(self, stream: StandingStream) -> AsyncGenerator[bytes]:
        acknowledgement = {"_meta": self._meta, "notifications": self._agreed}
        yield jsonrpc.notification("notifications/subscriptions/acknowledged", acknowledgement)
        interval = min((feed.interval for feed in self._feeds), default=math.inf)
        try:
            if self.wanted:
                with stream.watching(self._hub, BROADCAST, *self._topics):
                    while not stream.over:
                        async for message in self._news():
                            yield message
                        if not await stream.wait(interval):
                            yield b""
        except BackplaneError as error:
            yield jsonrpc.failure(self._id, error)
        else:
            yield jsonrpc.response(self._id, {"resultType": "complete", "_meta": self._meta})


def check_subscriptions(uris: Collection[str]) -> None:
    if len(uris) > MAX_SUBSCRIPTIONS:
        raise McpError(INVALID_PARAMS, f"The limit is {MAX_SUBSCRIPTIONS} subscriptions.")
    if sum(map(len, uris)) > MAX_URI_CHARACTERS:
        reason = f"The URIs of all subscriptions may have {MAX_URI_CHARACTERS} characters."
        raise McpError(INVALID_PARAMS, reason)


async def _may_hear(server: ServerState, uri: str, call: Call) -> bool:
    try:
        await dispatch.admit_subscription(server, uri, call)
    except McpError:
        return False
    return True
