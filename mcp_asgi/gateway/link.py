"""One user's lasting tie to an upstream. It reconnects, and remembers lists and subscriptions."""

import asyncio
import random
import time
from collections.abc import Collection
from contextlib import suppress

import httpx2
from mcp.shared.dispatcher import CallOptions
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError

from mcp_asgi.gateway.connection import GROUPS, Connection
from mcp_asgi.gateway.errors import (
    TurnedAway,
    UpstreamError,
    may_have_run,
    reason,
    root_of,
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
_STEADY_SECONDS = 5  # A session that lasts this long starts the backoff afresh.
_START_SECONDS = 120  # A command may have to download itself first.


class Link:
    def __init__(self, settings: UpstreamSettings, profile: ClientProfile) -> None:
        self.users = 0
        self.used = time.monotonic()
        self.lists: dict[Kind, dict[str, Json]] = {}  # Any thread may look.
        self._settings, self._profile = settings, profile
        self._connections: list[Connection] = []  # A second is modern, where the first is not.
        self._sessions: dict[asyncio.Task[None], Connection] = {}
        self._own_sessions: dict[Relay, Connection] = {}  # Those that serve a single call.
        self._problem: Exception | None = None
        self._settled = asyncio.Event()  # Set unless a first attempt to connect is under way.
        self._since = time.monotonic()
        self._shown: set[str] = set()  # The groups whose lists a client may be holding.
        self._changes = 0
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
                    self._down(problem)
                else:
                    await self._connections[0].retired.wait()
                    self._settled.clear()
                    self._since = time.monotonic()
                    if self._since - began >= _STEADY_SECONDS:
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
        if target.in_process and not first.modern:  # It tells some changes to modern clients alone.
            with suppress(Exception):  # Its calls work without.
                self._connections.append(await self._open(*target.ways("modern")[0]))
        await self._follow()
        if not self._profile.older:
            self._settings.stateless = target.remote and first.modern
        self._problem = None
        for group in GROUPS if self._shown else ():  # It may have changed while it was away.
            self._changed(group, None)
        for uri in self._uris:
            self._changed("resources", uri)
        self._settled.set()

    async def _open_any(self) -> Connection:
        settings, problems = self._settings, []
        # Users who share a modern URL must not fall back to a session, if it is slow to answer.
        wanted = "modern" if self._profile.many_users and settings.stateless else settings.era
        for opener, era in settings.target.ways(wanted):
            try:
                return await self._open(opener, era)
            except Exception as problem:
                problems.append(problem)
                if isinstance(root_of(problem), OSError | httpx2.ConnectError | TurnedAway):
                    raise  # Another way would fare no better.
        settings.stateless = False  # It answers, but not as it did.
        raise problems[0]

    async def _open(self, opener: Opener, era: Era) -> Connection:
        connection, ready = Connection(self._profile, self._changed), asyncio.Event()
        session = spawn(connection.run(opener, era, ready))
        self._sessions[session] = connection
        session.add_done_callback(self._ended)
        session.add_done_callback(lambda _: ready.set())
        try:
            await asyncio.wait_for(ready.wait(), max(_START_SECONDS, self._settings.wait))
        except BaseException:
            connection.close()
            raise
        if session.done():
            session.result()
        return connection

    def _ended(self, session: asyncio.Task[None]) -> None:
        del self._sessions[session]
        if not session.cancelled() and (problem := session.exception()):
            logger.debug(
                "A session with %r ended: %s", self._settings.target.place, reason(problem)
            )

    def _down(self, problem: Exception) -> None:
        why, target = reason(problem), self._settings.target
        if self._problem is None or why != reason(self._problem):
            # Only the user's own code has a traceback worth reading. A URL may hold a secret.
            own = problem if target.in_process else None
            logger.warning("The upstream %r is unavailable: %s.", target.place, why, exc_info=own)
        self._problem = problem
        self._settled.set()

    async def _close(self) -> None:
        for connection in self._sessions.values():
            connection.close()
        if self._sessions:
            await asyncio.wait(self._sessions)

    async def connection(self) -> Connection:
        """Wait for a first attempt, but not for the retries of an upstream that is down."""
        if not self._settled.is_set():
            with suppress(TimeoutError):
                async with asyncio.timeout(self._since + self._settings.wait - time.monotonic()):
                    await self._settled.wait()
        if self._settled.is_set() and self._problem is None:
            if not self._connections[0].retired.is_set():
                return self._connections[0]
            await asyncio.sleep(0.01)  # `run` is about to notice.
            return await self.connection()
        self._shown.update(GROUPS)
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
            except SessionNotFoundError:  # The upstream has thereby said that nothing ran.
                return await self._send(method, params, relay, options)
        except ConnectionClosedError as error:
            doubt = " The call may or may not have run." if relay and may_have_run(error) else ""
            raise self._failure("failed", error, doubt) from None
        except MCPError as error:
            raise McpError(error.code, error.message, error.data) from None

    async def _send(
        self, method: str, params: Json, relay: Relay | None, options: CallOptions | None
    ) -> Json:
        connection, target = await self.connection(), self._settings.target
        if method == "tools/call" and await target.asks_in_rounds(params["name"]):
            connection = self._connections[-1]
        keeps_state = target.is_command or not connection.modern
        if relay is None or not (keeps_state and self._profile.many_users):
            return await connection.request(method, params, relay, options)
        if relay not in self._own_sessions:  # It is kept for all the rounds of the call.
            self._own_sessions[relay] = await self._open_for_one_call()
        return await self._own_sessions[relay].request(method, params, relay, options)

    def end_call(self, relay: Relay) -> None:
        if own := self._own_sessions.pop(relay, None):
            own.retire()

    async def _open_for_one_call(self) -> Connection:
        """What one stranger's call leaves in a session or a process must not reach the next."""
        settings = self._settings
        if len(self._sessions) - len(self._connections) >= settings.session_limit:
            raise settings.busy()
        if not settings.target.in_process and not self._warned:
            self._warned = True
            logger.warning(
                "Each call to %r gets a new session, since the mount cannot tell its callers "
                "apart. Give the mount a login or identify=, or pass shared=True to include().",
                settings.target.place,
            )
        try:
            return await self._open_any()
        except Exception as problem:
            raise self._failure("is unavailable", problem) from None

    async def listing(self, kind: Kind, afresh: bool) -> dict[str, Json]:
        """Return the upstream's entries, by name or URI."""
        if not afresh and kind in self.lists:
            return self.lists[kind]
        for _ in range(3):
            connection, changes = await self.connection(), self._changes
            entries = [] if connection.offers(_group(kind)) is None else await self._fetch(kind)
            if changes == self._changes:  # Many servers add tools just after the handshake.
                break
        by_key: dict[str, Json] = {}
        for entry in entries:
            by_key.setdefault(str(entry.get(KEYS[kind])), entry)
        self.lists[kind] = by_key
        self._shown.add(_group(kind))
        return by_key

    async def _fetch(self, kind: Kind) -> list[Json]:
        method = "resources/templates/list" if kind == "resourceTemplates" else f"{kind}/list"
        place = self._settings.target.place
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
                    logger.warning("%s of %r is cut off at %d pages.", method, place, MAX_PAGES)
        except TimeoutError:
            logger.warning("The upstream %r did not answer %s.", place, method)
            raise UpstreamError(f"{self._settings.title} did not answer in time.") from None
        except McpError as error:
            if error.code != METHOD_NOT_FOUND:
                logger.warning("%s failed at %r: %r", method, place, str(error))
                raise
        return [entry for entry in entries if isinstance(entry, dict)]

    # Changes

    async def watch(self, uris: Collection[str]) -> None:
        """Nothing says when a client stops listening, so the oldest subscriptions give way."""
        kept = [uri for uri in self._uris if uri not in uris]
        self._uris = dict.fromkeys([*kept, *uris][-MAX_SUBSCRIPTIONS:])
        await self.connection()
        self._shown.update(GROUPS)
        await self._follow()

    async def _follow(self) -> None:
        for connection in self._connections:
            await connection.follow(self._uris)

    def _changed(self, group: str, uri: str | None) -> None:
        if uri is None:
            self._changes += 1
            self.lists = {kind: old for kind, old in self.lists.items() if _group(kind) != group}
        # Otherwise a new session's first news would make every client list again.
        if uri is not None or group in self._shown:
            self._settings.changed(group, uri)


def _group(kind: Kind) -> str:
    return "resources" if kind == "resourceTemplates" else kind
