"""One request's use of an upstream: who is asking, and which link serves them."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine
from contextvars import ContextVar
from typing import Any, Self, TypeVar

import msgspec
from mcp.shared.dispatcher import CallOptions

from mcp_asgi.gateway.link import Link
from mcp_asgi.gateway.pool import pool_of
from mcp_asgi.gateway.relay import LAST, Event, Relay, abilities
from mcp_asgi.gateway.route import Route
from mcp_asgi.gateway.target import Guest
from mcp_asgi.protocol.jsonrpc import Json
from mcp_asgi.protocol.versions import STATELESS
from mcp_asgi.runtime.threads import background_loop
from mcp_asgi.runtime.waiting import soon, spawn
from mcp_asgi.server import outside
from mcp_asgi.server.call import Call
from mcp_asgi.server.items import Kind

T = TypeVar("T")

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


class Visit:
    def __init__(
        self, route: Route, call: Call, person: str | None, owner: str, guest: Guest
    ) -> None:
        self.route, self.call = route, call
        self._person, self._guest = person, guest
        self._key = msgspec.json.encode([owner, guest])
        self._served = (call.caller.request, call.caller.user)

    @classmethod
    async def of(cls, route: Route, call: Call, own: bool = False) -> Self:
        """An older server keeps state for its one client, so as a rule each user gets a session.

        `own` asks for that even where users could share.
        """
        if route.target.in_process:
            call.caller.refuse_orm()
        person, modern = _person(call), call.version >= STATELESS
        headers = {name: value for name in route.target.forwarded if (value := _header(call, name))}
        if route.shared:
            return cls(route, call, person, "", Guest(headers, _EVERY_ABILITY))
        older = not modern and route.era == "auto"
        if route.stateless and not older and not own:
            return cls(route, call, person, "", Guest(headers, abilities(call), crowd=True))
        # Nothing tells one stranger from another, so each of their calls gets a session of its own.
        guest = Guest(headers, abilities(call), older, crowd=person is None)
        return cls(route, call, person, person or call.caller.owner(), guest)

    def remembered(self, kind: Kind, key: str) -> Json | None:
        """An entry of the list that this caller's link holds. It takes no trip to the loop."""
        link = pool_of(self.route).links.get(self._key)
        return link.lists.get(kind, {}).get(key) if link else None

    async def admit(self) -> None:
        await _in_background(self.route.target.admit(self._guest.headers))

    def use(self, work: Callable[[Link], Awaitable[T]]) -> "asyncio.Future[T]":
        async def using() -> T:
            _served.set(self._served)
            outside.mark_included_handler()
            await self.route.target.admit(self._guest.headers)
            with pool_of(self.route).lease(self._key, self._guest) as link:
                return await work(link)

        return _in_background(using())

    async def relay(self, params: Json, options: CallOptions) -> AsyncGenerator[Event, None]:
        """Begin the call, and yield the events of its first leg."""
        loop, events = asyncio.get_running_loop(), asyncio.Queue[Event | None]()
        call, target = self.call, self.route.target
        relay = Relay(call, self._person, lambda event: soon(loop, events.put_nowait, event))

        async def run(link: Link) -> None:
            def send(params: Json) -> Awaitable[Json]:
                return link.request(call.method, params, relay, options)

            with pool_of(self.route).open_call():
                try:
                    await relay.run(send, params, target.remote)
                finally:
                    link.end_call(relay)

        task = self.use(run)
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


def _person(call: Call) -> str | None:
    """What this caller's requests have in common, and nobody else's. A stranger's have nothing."""
    caller = call.caller
    if caller.is_known() or not caller.place:  # On stdio there is just the one caller.
        return caller.owner()
    return call.session or None


def _header(call: Call, name: str) -> str | None:
    return getattr(call.caller.request, "headers", {}).get(name)
