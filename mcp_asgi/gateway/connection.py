"""One connection to an upstream, of either era. Messages pass as plain JSON, so nothing is lost.

It uses the SDK's dispatcher and not its `Client`, which validates every message against its own
models. That would drop unknown fields from questions and answers, and reject a whole list for one
malformed entry, or an older server's result for one unknown content type.
"""

import asyncio
import itertools
import time
from collections.abc import Callable, Collection, Mapping
from contextvars import ContextVar
from typing import Any

import anyio
from mcp.shared import inbound
from mcp.shared.dispatcher import CallOptions
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from mcp.shared.jsonrpc_dispatcher import JSONRPCDispatcher

from mcp_asgi.gateway.errors import status_of
from mcp_asgi.gateway.relay import Relay
from mcp_asgi.gateway.target import ClientProfile, Era, Opener
from mcp_asgi.handlers.questions import missing_capabilities
from mcp_asgi.protocol import versions
from mcp_asgi.protocol.errors import INVALID_REQUEST, METHOD_NOT_FOUND, UNSUPPORTED_VERSION
from mcp_asgi.protocol.jsonrpc import Json
from mcp_asgi.runtime.waiting import spawn

GROUPS = ("tools", "prompts", "resources")
_CLIENT_INFO = {"name": "mcp-asgi", "version": "1"}
_PROBE_SECONDS = 3
_PING_SECONDS = 20
_MAINTENANCE_SECONDS = 10
_CANCELLED_SECONDS = 60  # For how long the upstream may still be running a cancelled call.

# The SDK handles a message that arrives on a request's own stream in that request's context.
_sender: ContextVar[Relay | None] = ContextVar("mcp_asgi.gateway.sender", default=None)


class UpstreamConnection:
    def __init__(
        self, profile: ClientProfile, on_change: Callable[[str, str | None], None]
    ) -> None:
        self.server_description: Json = {}  # The result of `initialize` or `server/discover`.
        self.version = ""
        self.retired = asyncio.Event()  # It takes no new requests, and ends after the last.
        self._profile = profile
        self._on_change = on_change
        self._relays: list[Relay] = []
        self._cancelled_users: list[str] = []  # Those whose calls were cancelled a moment ago.
        self._open_requests = 1  # The handshake is the first.
        # Unlike a task's own cancellation, this lets the SDK end its process or session.
        self._scope = anyio.CancelScope()
        self._wanted: set[str] = set()
        self._subscribed: set[str] = set()
        self._listener: asyncio.Task[None] | None = None
        self._acknowledgements: dict[str, asyncio.Future[bool]] = {}
        self._listen_ids = itertools.count(1)

    @property
    def modern(self) -> bool:
        return self.version >= versions.STATELESS

    def offers(self, group: str) -> Json | None:
        capabilities = self.server_description.get("capabilities")
        offered = capabilities.get(group) if isinstance(capabilities, dict) else None
        return offered if isinstance(offered, dict) else None

    # Opening and closing

    async def run(self, opener: Opener, era: Era, ready: asyncio.Event) -> None:
        """Hold the connection open. The SDK's contexts must be entered and left by one task."""
        try:
            with self._scope:
                async with (
                    opener(self._profile, self.retire) as streams,
                    anyio.create_task_group() as group,
                ):
                    self._read = streams[0]
                    self._dispatcher: JSONRPCDispatcher[Any] = JSONRPCDispatcher(*streams)
                    await group.start(self._receive)
                    await self._handshake(era)
                    ready.set()
                    self._request_ended()
                    await (anyio.sleep_forever() if self.modern else self._keep_alive())
        finally:
            self.retired.set()
            if self._listener is not None:
                self._listener.cancel()

    async def _receive(self, task_status: Any) -> None:
        await self._dispatcher.run(
            self._on_request, _ignore, self._on_notification, task_status=task_status
        )
        self.retire()

    def retire(self) -> None:
        self.retired.set()
        if not self._open_requests:
            self.close()

    def close(self) -> None:
        self.retired.set()
        self._scope.cancel()

    async def _handshake(self, era: Era) -> None:
        """Where the upstream has both eras, use the client's, as it would by itself."""
        if era == "auto" and not self._profile.legacy:
            try:
                return await self._discover({"timeout": _PROBE_SECONDS})
            except MCPError as error:
                if isinstance(error, ConnectionClosedError):
                    raise
        try:
            await (self._discover({}) if era == "modern" else self._initialize())
        except MCPError as error:
            if era != "auto" or isinstance(error, ConnectionClosedError):
                raise
            try:  # It may speak only the modern era, or have been too slow for the probe.
                await self._discover({"timeout": _PROBE_SECONDS})
            except MCPError:
                raise error from None

    async def _discover(self, options: CallOptions) -> None:
        self.version = versions.STATELESS
        found = await self._send("server/discover", {}, options | {"cancel_on_abandon": False})
        if self.version not in (found.get("supportedVersions") or ()):
            raise MCPError(UNSUPPORTED_VERSION, f"No support for {self.version}")
        self.server_description = found

    async def _initialize(self) -> None:
        self.version = ""
        ours = {"protocolVersion": versions.POLLING, "clientInfo": _CLIENT_INFO}
        params = ours | {"capabilities": self._profile.capabilities}
        self.server_description = await self._send(
            "initialize", params, {"cancel_on_abandon": False}
        )
        version = self.server_description.get("protocolVersion")
        if version not in versions.VERSIONS[1:]:
            raise MCPError(INVALID_REQUEST, f"Protocol version {version}")
        self.version = version
        headers = {inbound.MCP_PROTOCOL_VERSION_HEADER: version}
        await self._dispatcher.notify("notifications/initialized", None, {"headers": headers})
        if self.offers("logging") is not None:  # Each caller's own level is applied later.
            await self._try_request("logging/setLevel", {"level": "debug"})

    async def _keep_alive(self) -> None:
        """Ping, so that a lost connection is noticed even if it serves only subscriptions."""
        while True:
            await asyncio.sleep(_PING_SECONDS)
            await self._try_request("ping", {})
            await self.subscribe_to(self._wanted)  # Retry those that failed.

    async def _try_request(self, method: str, params: Json) -> bool:
        """Return False if the request failed, and is worth trying again later."""
        try:
            await self.request(method, params, options={"timeout": _MAINTENANCE_SECONDS})
        except MCPError as error:
            return error.code == METHOD_NOT_FOUND
        return True

    # Requests

    async def request(
        self,
        method: str,
        params: Json,
        relay: Relay | None = None,
        options: CallOptions | None = None,
    ) -> Json:
        self._open_requests += 1
        sender = _sender.set(relay)
        if relay is not None:
            self._relays.append(relay)
        try:
            return await self._send(method, params, options or {}, relay)
        except MCPError as error:
            if _is_fatal(error):
                self.retired.set()
            raise
        except asyncio.CancelledError:
            if relay is not None:
                self._cancelled_users.append(relay.user_key)
                asyncio.get_running_loop().call_later(
                    _CANCELLED_SECONDS, self._cancelled_users.pop, 0
                )
            raise
        finally:
            _sender.reset(sender)
            if relay is not None:
                self._relays.remove(relay)
            self._request_ended()

    def _request_ended(self) -> None:
        self._open_requests -= 1
        if self.retired.is_set():
            self.retire()

    async def _send(
        self, method: str, params: Json, options: CallOptions, relay: Relay | None = None
    ) -> Json:
        headers = {inbound.MCP_PROTOCOL_VERSION_HEADER: self.version} if self.version else {}
        if self.modern:
            meta = {
                versions.VERSION_KEY: self.version,
                versions.CAPABILITIES_KEY: (relay or self._profile).capabilities,
                "io.modelcontextprotocol/clientInfo": _CLIENT_INFO,
            }
            if relay is not None and relay.log_level:
                meta[versions.LOG_LEVEL_KEY] = relay.log_level
            params = params | {"_meta": params.get("_meta", {}) | meta}
            headers |= {inbound.MCP_METHOD_HEADER: method} | options.get("headers", {})
            if key := inbound.NAME_BEARING_METHODS.get(method):
                headers[inbound.MCP_NAME_HEADER] = inbound.encode_header_value(params[key])
        return await self._dispatcher.send_raw_request(
            method, params, options | {"headers": headers}
        )

    # What the upstream sends

    def _recipient(self, sender: Relay | None) -> Relay | None:
        """Find the call that a question or a log message is for, or None if that is not certain.

        On stdio and SSE they name no call, so they go to one only if all calls are the same user's.
        """
        if sender is not None:
            return sender if sender in self._relays else None
        if len({relay.user_key for relay in self._relays}.union(self._cancelled_users)) != 1:
            return None
        return min(reversed(self._relays), key=lambda relay: relay.asking, default=None)

    async def _on_request(self, _: Any, method: str, params: Mapping[str, Any] | None) -> Json:
        if method == "ping":
            return {}
        question = {"method": method, "params": dict(params or {})}
        if (relay := self._recipient(_sender.get())) is None:
            raise MCPError(INVALID_REQUEST, "The gateway cannot tell which client to ask.")
        if missing_capabilities(question, relay.capabilities):
            raise MCPError(INVALID_REQUEST, f"The client does not support this {method} request.")
        return (await relay.ask({"question": question}))["question"]  # type: ignore[no-any-return]

    def _on_notification(self, method: str, params: Mapping[str, Any] | None) -> bool:
        """The SDK calls this in order of arrival, so no notification comes after its result."""
        params = dict(params or {})
        if method == "notifications/progress":
            for relay in self._relays:
                if relay.ticket == params.get("progressToken"):
                    relay.emit("progress", params)
        elif method == "notifications/message":
            context = getattr(self._read, "last_context", None)
            if recipient := self._recipient(context.get(_sender) if context else None):
                recipient.emit("log", params)
        elif method == "notifications/subscriptions/acknowledged":
            waiting = self._acknowledgements.pop(params["_meta"][versions.SUBSCRIPTION_KEY], None)
            if waiting is not None and not waiting.done():
                waiting.set_result(bool(params.get("notifications")))
        elif method == "notifications/resources/updated":
            self._on_change("resources", str(params["uri"]))
        elif method.endswith("/list_changed") and method.split("/")[1] in GROUPS:
            self._on_change(method.split("/")[1], None)
        return True

    # Following changes

    async def subscribe_to(self, uris: Collection[str]) -> None:
        """Subscribe to changes of the lists, and of exactly these resources."""
        self._wanted = set(uris)
        new, old = self._wanted - self._subscribed, self._subscribed - self._wanted
        self._subscribed -= old
        if not self.modern:
            await asyncio.gather(
                *map(self._subscribe, new),
                *(self._try_request("resources/unsubscribe", {"uri": uri}) for uri in old),
            )
        elif new or self._listener is None:
            self._subscribed |= new
            wanted: Json = {f"{group}ListChanged": True for group in GROUPS}
            wanted["resourceSubscriptions"] = sorted(self._subscribed)
            acknowledged = asyncio.get_running_loop().create_future()
            previous, self._listener = self._listener, spawn(self._listen(wanted, acknowledged))
            try:
                await asyncio.wait([acknowledged], timeout=_PROBE_SECONDS)
            finally:
                if previous is not None:
                    previous.cancel()

    async def _subscribe(self, uri: str) -> None:
        if await self._try_request("resources/subscribe", {"uri": uri}):
            self._subscribed.add(uri)

    async def _listen(self, wanted: Json, acknowledged: asyncio.Future[bool]) -> None:
        _sender.set(None)
        while not self.retired.is_set():
            id, began = f"listen-{next(self._listen_ids)}", time.monotonic()
            self._acknowledgements[id] = acknowledged
            try:
                await self._send(
                    "subscriptions/listen", {"notifications": wanted}, {"request_id": id}
                )
            except MCPError as error:  # It may lack the method, or have no room for a stream.
                if _is_fatal(error):
                    self.retire()
            finally:
                self._acknowledgements.pop(id, None)
                if not acknowledged.done():
                    acknowledged.set_result(False)
            # An acknowledged stream has merely expired. Changes would be missed during a pause,
            # so it is reopened at once, but at most five times a second.
            await asyncio.sleep(began + 0.2 - time.monotonic() if acknowledged.result() else 60)
            acknowledged = asyncio.get_running_loop().create_future()


def _is_fatal(error: MCPError) -> bool:
    lost = isinstance(error, ConnectionClosedError) and status_of(error) is None
    return lost or isinstance(error, SessionNotFoundError)


async def _ignore(*_: object) -> None:
    pass
