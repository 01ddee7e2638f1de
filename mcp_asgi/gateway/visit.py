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
from mcp_asgi.gateway.settings import UpstreamSettings
from mcp_asgi.gateway.target import ClientProfile
from mcp_asgi.handlers import outside
from mcp_asgi.handlers.call import Call
from mcp_asgi.handlers.items import Kind
from mcp_asgi.protocol.jsonrpc import Json
from mcp_asgi.protocol.versions import STATELESS
from mcp_asgi.runtime.threads import background_loop
from mcp_asgi.runtime.waiting import soon, spawn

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
        self,
        settings: UpstreamSettings,
        call: Call,
        person: str | None,
        owner: str,
        profile: ClientProfile,
    ) -> None:
        self.settings, self.call = settings, call
        self._person, self._profile = person, profile
        self._key = msgspec.json.encode([owner, profile])
        self._served = (call.caller.request, call.caller.user)

    @classmethod
    async def of(cls, settings: UpstreamSettings, call: Call, own: bool = False) -> Self:
        """An older server keeps state for its one client, so as a rule each user gets a session.

        `own` asks for that even where users could share.
        """
        if settings.target.in_process:
            call.caller.refuse_orm()
        person, modern = _person(call), call.version >= STATELESS
        headers = {
            name: value for name in settings.target.forwarded if (value := _header(call, name))
        }
        if settings.shared:
            return cls(settings, call, person, "", ClientProfile(headers, _EVERY_ABILITY))
        older = not modern and settings.era == "auto"
        if settings.stateless and not older and not own:
            return cls(
                settings, call, person, "", ClientProfile(headers, abilities(call), many_users=True)
            )
        # Nothing tells one stranger from another, so each of their calls gets a session of its own.
        profile = ClientProfile(headers, abilities(call), older, many_users=person is None)
        return cls(settings, call, person, person or call.caller.owner(), profile)

    def remembered(self, kind: Kind, key: str) -> Json | None:
        """An entry of the list that this caller's link holds. It takes no trip to the loop."""
        link = pool_of(self.settings).links.get(self._key)
        return link.lists.get(kind, {}).get(key) if link else None

    async def admit(self) -> None:
        await _in_background(self.settings.target.admit(self._profile.headers))

    def use(self, work: Callable[[Link], Awaitable[T]]) -> "asyncio.Future[T]":
        async def using() -> T:
            _served.set(self._served)
            outside.mark_included_handler()
            await self.settings.target.admit(self._profile.headers)
            with pool_of(self.settings).lease(self._key, self._profile) as link:
                return await work(link)

        return _in_background(using())

    async def relay(self, params: Json, options: CallOptions) -> AsyncGenerator[Event, None]:
        """Begin the call, and yield the events of its first leg."""
        loop, events = asyncio.get_running_loop(), asyncio.Queue[Event | None]()
        call, target = self.call, self.settings.target
        relay = Relay(call, self._person, lambda event: soon(loop, events.put_nowait, event))

        async def run(link: Link) -> None:
            def send(params: Json) -> Awaitable[Json]:
                return link.request(call.method, params, relay, options)

            with pool_of(self.settings).open_call():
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
    if caller.is_known() or not caller.mount_key:  # On stdio there is just the one caller.
        return caller.owner()
    return call.session or None


def _header(call: Call, name: str) -> str | None:
    return call.caller.client_header(name)
