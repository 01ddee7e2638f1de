"""One request's use of an upstream: who is asking, and which session serves them."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine
from contextvars import ContextVar
from typing import Any, Self

import msgspec
from mcp.shared.dispatcher import CallOptions

from mcp_asgi.gateway.pool import pool_of
from mcp_asgi.gateway.relay import LAST, Event, Relay, forwarded_capabilities
from mcp_asgi.gateway.session import UpstreamSession
from mcp_asgi.gateway.settings import UpstreamSettings
from mcp_asgi.gateway.target import ClientProfile
from mcp_asgi.handlers import outside
from mcp_asgi.handlers.call import Call
from mcp_asgi.handlers.items import Kind
from mcp_asgi.protocol.jsonrpc import Json
from mcp_asgi.protocol.versions import STATELESS
from mcp_asgi.runtime.threads import background_loop
from mcp_asgi.runtime.waiting import soon, spawn

_ALL_CAPABILITIES: Json = {"elicitation": {"form": {}, "url": {}}, "sampling": {}, "roots": {}}
_request_and_user: ContextVar[tuple[Any, Any]] = ContextVar("mcp_asgi.gateway.request_and_user")


def current_request() -> Any:
    """Return the framework's own request, in a handler of an included server object."""
    return _current()[0]


def current_user() -> Any:
    """Return the mount's user, in a handler of an included server object."""
    return _current()[1]


def _current() -> tuple[Any, Any]:
    if (found := _request_and_user.get(None)) is None:
        raise RuntimeError("There is no request here. Only an included server's handlers have one.")
    return found


class UpstreamRequest:
    """Runs work for one caller on the background loop, with the session that serves them."""

    def __init__(
        self,
        settings: UpstreamSettings,
        call: Call,
        user_key: str | None,
        owner: str,
        profile: ClientProfile,
    ) -> None:
        self.settings, self.call = settings, call
        self._user_key, self._profile = user_key, profile
        self._key = msgspec.json.encode([owner, profile])
        self._request_and_user = (call.caller.request, call.caller.user)

    @classmethod
    async def for_call(
        cls, settings: UpstreamSettings, call: Call, own_session: bool = False
    ) -> Self:
        """Choose the caller's session. An upstream may keep state, so by default users don't share.

        `own_session` asks for a session of the user's own even where sharing would be safe.
        """
        if settings.target.in_process:
            call.caller.refuse_orm()
        user_key, modern = _user_key(call), call.version >= STATELESS
        headers = {
            name: value
            for name in settings.target.forwarded
            if (value := call.caller.client_header(name))
        }
        if settings.shared:
            return cls(settings, call, user_key, "", ClientProfile(headers, _ALL_CAPABILITIES))
        capabilities = forwarded_capabilities(call)
        legacy = not modern and settings.era == "auto"
        if settings.stateless and not legacy and not own_session:
            profile = ClientProfile(headers, capabilities, multi_user=True)
            return cls(settings, call, user_key, "", profile)
        # Anonymous callers cannot be told apart, so each of their calls gets its own connection.
        profile = ClientProfile(headers, capabilities, legacy, multi_user=user_key is None)
        return cls(settings, call, user_key, user_key or call.caller.owner(), profile)

    def get_cached(self, kind: Kind, key: str) -> Json | None:
        """Look in the lists that the session has fetched, without switching to the loop."""
        session = pool_of(self.settings).sessions.get(self._key)
        return session.lists.get(kind, {}).get(key) if session else None

    async def authenticate(self) -> None:
        await _in_background(self.settings.target.authenticate(self._profile.headers))

    def use[T](self, work: Callable[[UpstreamSession], Awaitable[T]]) -> asyncio.Future[T]:
        """Pass the upstream's own guards, and then run `work` with the caller's session."""

        async def with_session() -> T:
            _request_and_user.set(self._request_and_user)
            outside.mark_included_handler()
            await self.settings.target.authenticate(self._profile.headers)
            with pool_of(self.settings).lease(self._key, self._profile) as session:
                return await work(session)

        return _in_background(with_session())

    async def relay(self, params: Json, options: CallOptions) -> AsyncGenerator[Event]:
        """Begin the call, and yield the events of its first round."""
        loop, events = asyncio.get_running_loop(), asyncio.Queue[Event | None]()
        call, target = self.call, self.settings.target
        relay = Relay(call, self._user_key, lambda event: soon(loop, events.put_nowait, event))

        async def run(session: UpstreamSession) -> None:
            def send(params: Json) -> Awaitable[Json]:
                return session.request(call.method, params, relay, options)

            with pool_of(self.settings).open_call():
                try:
                    await relay.run(send, params, target.remote)
                finally:
                    session.end_call(relay)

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


def _in_background[T](work: Coroutine[Any, Any, T]) -> asyncio.Future[T]:
    """The SDK's objects are tied to one loop, and only the background loop outlasts requests."""
    loop = background_loop()
    if asyncio.get_running_loop() is loop:
        return spawn(work)
    return asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, loop))


def _user_key(call: Call) -> str | None:
    """Return a key that only this caller's requests have, or None for an anonymous caller."""
    caller = call.caller
    if caller.is_known() or not caller.mount_key:  # On stdio there is just the one caller.
        return caller.owner()
    return call.session or None
