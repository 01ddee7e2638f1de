"""One user's session with an upstream. It reconnects, and remembers lists and subscriptions."""

import asyncio
import random
import time
from collections.abc import Collection
from contextlib import suppress

import httpx2
from mcp.shared.dispatcher import CallOptions
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError

from mcp_asgi.gateway.connection import GROUPS, UpstreamConnection
from mcp_asgi.gateway.errors import (
    HttpRefusal,
    UpstreamError,
    may_have_run,
    reason,
    root_cause,
    status_of,
)
from mcp_asgi.gateway.relay import Relay
from mcp_asgi.gateway.settings import UpstreamSettings
from mcp_asgi.gateway.target import ClientProfile, Era, Opener
from mcp_asgi.handlers.items import Kind
from mcp_asgi.protocol.errors import METHOD_NOT_FOUND, McpError, Refusal
from mcp_asgi.protocol.jsonrpc import Json
from mcp_asgi.runtime.loggers import get_logger
from mcp_asgi.runtime.waiting import spawn

logger = get_logger()

KEYS = {"tools": "name", "prompts": "name", "resources": "uri", "resourceTemplates": "uriTemplate"}
MAX_PAGES = 1000
MAX_SUBSCRIPTIONS = 1000
_FIRST_DELAY, _LONGEST_DELAY = 0.2, 30.0
_STEADY_SECONDS = 5  # A connection that lasts this long resets the backoff.
_START_SECONDS = 120  # A command may have to download itself first.


class UpstreamSession:
    """Outlasts its connections: `run` opens a new one whenever the last has ended."""

    def __init__(self, settings: UpstreamSettings, profile: ClientProfile) -> None:
        self.leases = 0  # How many requests are using it.
        self.last_used = time.monotonic()
        self.lists: dict[Kind, dict[str, Json]] = {}  # Any thread may read it.
        self._settings, self._profile = settings, profile
        # A server object gets a second, modern connection beside its legacy one.
        self._connections: list[UpstreamConnection] = []
        self._tasks: dict[asyncio.Task[None], UpstreamConnection] = {}
        self._single_call_connections: dict[Relay, UpstreamConnection] = {}
        self._problem: Exception | None = None
        self._attempt_over = asyncio.Event()  # Clear during a first attempt to connect.
        self._attempt_began = time.monotonic()
        self._listed_groups: set[str] = set()  # Those whose lists a client may have cached.
        self._change_count = 0
        self._warned = False
        self._uris: dict[str, None] = {}

    @property
    def watched(self) -> bool:
        return bool(self._uris) and self._problem is None

    # Staying connected

    async def run(self) -> None:
        delay = 0.0
        try:
            while True:
                began = time.monotonic()
                try:
                    await self._connect()
                except Exception as problem:
                    self._on_failure(problem)
                else:
                    await self._connections[0].retired.wait()
                    self._attempt_over.clear()
                    self._attempt_began = time.monotonic()
                    if self._attempt_began - began >= _STEADY_SECONDS:
                        delay = 0
                for connection in self._connections:
                    connection.retire()
                await asyncio.sleep(delay * random.uniform(0.8, 1))
                delay = min(max(2 * delay, _FIRST_DELAY), _LONGEST_DELAY)
        finally:
            await self._close()

    async def _connect(self) -> None:
        target = self._settings.target
        self._connections = [first := await self._open_any()]
        if target.in_process and not first.modern:  # Only modern clients hear of some changes.
            with suppress(Exception):  # Calls work without this connection.
                self._connections.append(await self._open(*target.attempts("modern")[0]))
        await self._subscribe()
        if not self._profile.legacy:
            self._settings.stateless = target.remote and first.modern
        self._problem = None
        for group in GROUPS if self._listed_groups else ():  # They may have changed meanwhile.
            self._on_change(group, None)
        for uri in self._uris:
            self._on_change("resources", uri)
        self._attempt_over.set()

    async def _open_any(self) -> UpstreamConnection:
        settings, problems = self._settings, []
        # Users who share a modern URL must not fall back to the legacy era, which keeps state.
        wanted = "modern" if self._profile.multi_user and settings.stateless else settings.era
        for opener, era in settings.target.attempts(wanted):
            try:
                return await self._open(opener, era)
            except Exception as problem:
                problems.append(problem)
                if isinstance(root_cause(problem), OSError | httpx2.ConnectError | HttpRefusal):
                    raise  # Another transport or era would fail in the same way.
        settings.stateless = False  # It is reachable, but may no longer be modern.
        raise problems[0]

    async def _open(self, opener: Opener, era: Era) -> UpstreamConnection:
        connection, ready = UpstreamConnection(self._profile, self._on_change), asyncio.Event()
        task = spawn(connection.run(opener, era, ready))
        self._tasks[task] = connection
        task.add_done_callback(self._on_connection_ended)
        task.add_done_callback(lambda _: ready.set())
        try:
            await asyncio.wait_for(ready.wait(), max(_START_SECONDS, self._settings.wait))
        except BaseException:
            connection.close()
            raise
        if task.done():
            task.result()
        return connection

    def _on_connection_ended(self, task: asyncio.Task[None]) -> None:
        del self._tasks[task]
        if not task.cancelled() and (problem := task.exception()):
            logger.debug(
                "A connection to %r ended: %s", self._settings.target.log_name, reason(problem)
            )

    def _on_failure(self, problem: Exception) -> None:
        why, target = reason(problem), self._settings.target
        if self._problem is None or why != reason(self._problem):
            # Only the user's own code has a traceback worth reading. A URL may hold a secret.
            exc_info = problem if target.in_process else None
            logger.warning(
                "The upstream %r is unavailable: %s.", target.log_name, why, exc_info=exc_info
            )
        self._problem = problem
        self._attempt_over.set()

    async def _close(self) -> None:
        for connection in self._tasks.values():
            connection.close()
        if self._tasks:
            await asyncio.wait(self._tasks)

    async def connection(self) -> UpstreamConnection:
        """Wait for a first attempt, but not for the retries of an upstream that is down."""
        if not self._attempt_over.is_set():
            left = self._attempt_began + self._settings.wait - time.monotonic()
            with suppress(TimeoutError):
                async with asyncio.timeout(left):
                    await self._attempt_over.wait()
        if self._attempt_over.is_set() and self._problem is None:
            if not self._connections[0].retired.is_set():
                return self._connections[0]
            await asyncio.sleep(0.01)  # `run` is about to notice.
            return await self.connection()
        self._listed_groups.update(GROUPS)
        if self._problem is None:
            raise UpstreamError(f"{self._settings.title} is unavailable: it has not started yet.")
        raise self._failure("is unavailable", self._problem)

    def _failure(self, verb: str, problem: Exception, remark: str = "") -> McpError:
        message = f"{self._settings.title} {verb}: {reason(problem)}.{remark}"
        if status_of(problem) == 401 and "authorization" in self._settings.target.forwarded:
            return Refusal(401, message)  # The token is the client's own, so it can get another.
        return UpstreamError(message)

    # Requests

    async def request(
        self,
        method: str,
        params: Json,
        relay: Relay | None = None,
        options: CallOptions | None = None,
    ) -> Json:
        try:
            try:
                return await self._send(method, params, relay, options)
            except SessionNotFoundError:  # This error means that nothing ran, so a retry is safe.
                return await self._send(method, params, relay, options)
        except ConnectionClosedError as error:
            remark = " The call may or may not have run." if relay and may_have_run(error) else ""
            raise self._failure("failed", error, remark) from None
        except MCPError as error:
            raise McpError(error.code, error.message, error.data) from None

    async def _send(
        self, method: str, params: Json, relay: Relay | None, options: CallOptions | None
    ) -> Json:
        connection, target = await self.connection(), self._settings.target
        if method == "tools/call" and await target.needs_modern_era(params["name"]):
            connection = self._connections[-1]
        keeps_state = target.is_command or not connection.modern
        if relay is None or not (keeps_state and self._profile.multi_user):
            return await connection.request(method, params, relay, options)
        if relay not in self._single_call_connections:  # It is kept for all the rounds of the call.
            self._single_call_connections[relay] = await self._open_single_call()
        return await self._single_call_connections[relay].request(method, params, relay, options)

    def end_call(self, relay: Relay) -> None:
        if connection := self._single_call_connections.pop(relay, None):
            connection.retire()

    async def _open_single_call(self) -> UpstreamConnection:
        """Connect for one anonymous call, so that the state it leaves reaches no other caller."""
        settings = self._settings
        if len(self._tasks) - len(self._connections) >= settings.session_limit:
            raise settings.busy()
        if not settings.target.in_process and not self._warned:
            self._warned = True
            logger.warning(
                "Each call to %r gets a new session, since the mount cannot tell its callers "
                "apart. Give the mount a login or identify=, or pass shared=True to include().",
                settings.target.log_name,
            )
        try:
            return await self._open_any()
        except Exception as problem:
            raise self._failure("is unavailable", problem) from None

    async def listing(self, kind: Kind, refresh: bool) -> dict[str, Json]:
        """Return the upstream's entries, by name or URI."""
        if not refresh and kind in self.lists:
            return self.lists[kind]
        for _ in range(3):
            connection, changes = await self.connection(), self._change_count
            entries = [] if connection.offers(_group(kind)) is None else await self._fetch(kind)
            if changes == self._change_count:  # Many servers add tools just after the handshake.
                break
        by_key: dict[str, Json] = {}
        for entry in entries:
            by_key.setdefault(str(entry.get(KEYS[kind])), entry)
        self.lists[kind] = by_key
        self._listed_groups.add(_group(kind))
        return by_key

    async def _fetch(self, kind: Kind) -> list[Json]:
        method = "resources/templates/list" if kind == "resourceTemplates" else f"{kind}/list"
        log_name = self._settings.target.log_name
        entries: list[Json] = []
        cursors: list[Json] = [{}]
        try:
            async with asyncio.timeout(self._settings.wait):
                while len(cursors) <= MAX_PAGES:
                    page = await self.request(method, cursors[-1])
                    entries += page[kind] if isinstance(page.get(kind), list) else []
                    if not page.get("nextCursor") or {"cursor": page["nextCursor"]} in cursors:
                        break
                    cursors.append({"cursor": page["nextCursor"]})
                else:
                    logger.warning("%s of %r is cut off at %d pages.", method, log_name, MAX_PAGES)
        except TimeoutError:
            logger.warning("The upstream %r did not answer %s.", log_name, method)
            raise UpstreamError(f"{self._settings.title} did not answer in time.") from None
        except McpError as error:
            if error.code != METHOD_NOT_FOUND:
                logger.warning("%s failed at %r: %r", method, log_name, str(error))
                raise
        return [entry for entry in entries if isinstance(entry, dict)]

    # Changes

    async def watch(self, uris: Collection[str]) -> None:
        """Nothing says when a client stops listening, so the oldest subscriptions are dropped."""
        kept = [uri for uri in self._uris if uri not in uris]
        self._uris = dict.fromkeys([*kept, *uris][-MAX_SUBSCRIPTIONS:])
        await self.connection()
        self._listed_groups.update(GROUPS)
        await self._subscribe()

    async def _subscribe(self) -> None:
        for connection in self._connections:
            await connection.subscribe_to(self._uris)

    def _on_change(self, group: str, uri: str | None) -> None:
        if uri is None:
            self._change_count += 1
            self.lists = {kind: old for kind, old in self.lists.items() if _group(kind) != group}
        # Without this check, each new session's first notification would make all clients relist.
        if uri is not None or group in self._listed_groups:
            self._settings.on_change(group, uri)


def _group(kind: Kind) -> str:
    return "resources" if kind == "resourceTemplates" else kind
