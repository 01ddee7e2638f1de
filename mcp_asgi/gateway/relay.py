"""One call to an upstream, which may outlast the request that began it.

Our own handlers run again after a question. An upstream's call must not, so it stays open in
the worker that began it. The request that brings the answer, on whichever worker, posts that
to the backplane and follows the rest of the call from there. Each stretch between questions is
a *leg* with a log of its own.
"""

import asyncio
import secrets
import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing, suppress
from typing import Any

import msgspec
from mcp.shared.exceptions import MCPError

from mcp_asgi.backplane.base import PAGE, START, BackplaneError
from mcp_asgi.backplane.hub import Hub
from mcp_asgi.gateway.errors import UpstreamError
from mcp_asgi.handlers.call import Call
from mcp_asgi.handlers.failures import Unexpected
from mcp_asgi.handlers.question_state import MAX_ROUNDS
from mcp_asgi.handlers.questions import Ask, AskModel, AskRoots
from mcp_asgi.protocol.errors import INVALID_REQUEST, UNAVAILABLE, McpError
from mcp_asgi.protocol.jsonrpc import Json
from mcp_asgi.runtime import timers
from mcp_asgi.runtime.waiting import Signal, spawn

Event = tuple[str, Any]  # Its kind is "progress", "log", "alive", or one that ends a leg:
LAST = ("question", "result", "error")
Send = Callable[[Json], Awaitable[Json]]

_ASKING_METHODS = ("tools/call", "prompts/get", "resources/read")
_MODES = {"form": Ask(""), "url": Ask("", url="-")}


def lacking(question: Json, capabilities: Json) -> Json | None:
    """Return the capabilities that a question needs, if the client lacks them."""
    params = question.get("params") or {}
    match question.get("method"):
        case Ask.method:
            return Ask("", url=params.get("url")).missing(capabilities)
        case AskModel.method:
            tools = {key: params[key] for key in ("tools", "toolChoice") if key in params}
            return AskModel("", **tools).missing(capabilities)
        case AskRoots.method:
            return AskRoots().missing(capabilities)
    return {"experimental": {}}


def abilities(call: Call) -> Json:
    """The part of a client's capabilities that can be passed through, in one spelling."""
    has, found = call.capabilities, dict[str, Any]()
    for mode, question in _MODES.items():
        if not question.missing(has):
            found.setdefault("elicitation", {})[mode] = {}
    if isinstance(has.get("sampling"), dict):
        found["sampling"] = {"tools": {}} if "tools" in has["sampling"] else {}
    if isinstance(has.get("roots"), dict):
        found["roots"] = {}
    return found


def answering(answers: Json, state: str | None) -> Json:
    """The parameters with which a modern request is sent again."""
    given = {"inputResponses": answers or None, "requestState": state}
    return {key: value for key, value in given.items() if value is not None}


class Relay:
    """The upstream's end of a call. It lives on the background loop."""

    def __init__(self, call: Call, person: str | None, deliver: Callable[[Event], None]) -> None:
        self.ticket = secrets.token_hex(16)
        self.person = person or self.ticket  # No two strangers count as one.
        self.capabilities = abilities(call) if call.method in _ASKING_METHODS else {}
        self.log_level = call.log_level
        self._hub, self._seconds = call.server.hub, call.server.question_timeout
        self._deliver = deliver
        self._leg = 0
        self._turn = asyncio.Lock()
        self._answer: asyncio.Future[Json] | None = None
        self._task: asyncio.Task[Any] | None = None

    @property
    def asking(self) -> bool:
        return self._turn.locked()

    async def run(self, send: Send, params: Json, remote: bool) -> None:
        self._task = asyncio.current_task()
        if "progressToken" in params["_meta"]:  # Clients' own tokens could collide.
            params["_meta"]["progressToken"] = self.ticket
        try:
            self.emit(*await self._rounds(send, params, remote))
        except McpError as error:
            self._fail(error)
        except Exception as problem:  # After a question, no request is there to catch it.
            unexpected = Unexpected(problem, "a call to an upstream")
            unexpected.log()
            self._fail(UpstreamError(unexpected.message))
        except asyncio.CancelledError:
            self._fail(UpstreamError("The call was given up. It may have run in part."))
            raise
        finally:
            self._task = None

    async def _rounds(self, send: Send, params: Json, remote: bool) -> Event:
        """Send the request, and again for each round of questions that a modern upstream ends."""
        for _ in range(MAX_ROUNDS):
            result = await send(params)
            if result.get("resultType") != "input_required":
                return "result", result
            questions, state = result.get("inputRequests"), result.get("requestState")
            if questions and remote:  # Any worker can go on from here.
                return "question", {"questions": questions, "state": state, "leg": self.ticket[:8]}
            # A local upstream seals its state with a key that no other process has.
            answers = await self.ask(questions) if questions else await asyncio.sleep(0.1, {})
            kept = params.keys() - {"inputResponses", "requestState"}
            params = {key: params[key] for key in kept} | answering(answers, state)
        raise UpstreamError(f"Gave up after {MAX_ROUNDS} rounds of questions.")

    def _fail(self, error: McpError) -> None:
        self.emit("error", (error.code, error.message, error.data, error.status))

    def emit(self, kind: str, data: Any) -> None:
        if not self._leg:
            return self._deliver((kind, data))
        seconds = timers.patience + (kind != "alive") * self._seconds
        log, entry = _log(self.ticket, self._leg), _encode((kind, data))
        return self._hub.post(log, entry, seconds, expendable=kind in ("progress", "log"))

    async def ask(self, questions: Json) -> Json:
        async with self._turn:
            if self._task is None:
                raise MCPError(INVALID_REQUEST, "The call is over.")
            self._answer = asyncio.get_running_loop().create_future()
            where = {"ticket": self.ticket, "leg": self._leg + 1}
            self.emit("question", where | {"questions": questions})
            self._leg += 1
            if self._leg == 1:
                spawn(self._attend())
            try:
                return await asyncio.wait_for(self._answer, self._seconds + 1)
            except TimeoutError:
                self._cancel()
                raise MCPError(UNAVAILABLE, "The question was not answered in time.") from None

    def _cancel(self) -> None:
        if self._answer is not None and not self._answer.done():
            self._answer.set_exception(MCPError(UNAVAILABLE, "The call was cancelled."))
        if self._task is not None:
            self._task.cancel()

    async def _attend(self) -> None:
        """Take answers and cancellations from the backplane, and show that the call lives."""
        async with aclosing(_entries(self._hub, _log(self.ticket))) as entries:
            async for entry in entries:
                if entry is not None and entry[0] == self._leg:
                    if entry[1] is None:
                        self._cancel()
                    elif self._answer is not None and not self._answer.done():
                        self._answer.set_result(entry[1])
                if self._task is None and not self.asking:
                    return
                if self._answer is not None and self._answer.done():
                    self.emit("alive", None)


def post(hub: Hub, ticket: str, leg: int, answers: Json | None) -> None:
    """Send answers to a call that waits, wherever it is. None cancels it."""
    hub.post(_log(ticket), _encode((leg, answers)), 2 * timers.patience)


async def resume(hub: Hub, ticket: str, leg: int, answers: Json) -> AsyncGenerator[Event, None]:
    """Answer a call that waits, and yield the events of its next leg."""
    post(hub, ticket, leg, answers)
    heard, ended = time.monotonic(), False
    try:
        async with aclosing(_entries(hub, _log(ticket, leg))) as entries:
            async for entry in entries:
                if entry is not None:
                    heard, ended = time.monotonic(), entry[0] in LAST
                    yield entry
                elif time.monotonic() > heard + timers.patience:
                    raise UpstreamError(
                        "The worker that held this call is gone. The call may have run in part."
                    )
    finally:
        if not ended:
            post(hub, ticket, leg, None)


async def _entries(hub: Hub, log: str) -> AsyncGenerator[Any, None]:
    """Yield a log's entries as they come, and None after each quiet beat."""
    signal, cursor = Signal(), START
    hub.watch(log, signal)
    try:
        while True:
            page = []
            with suppress(BackplaneError):
                page = await hub.read(log, cursor)
            for cursor, data in page:  # noqa: B007
                yield msgspec.json.decode(data)
            if len(page) < PAGE and not await signal.wait(timers.sign_of_life):
                yield None
    finally:
        hub.unwatch(log, signal)


def _log(ticket: str, leg: object = "answers") -> str:
    return f"relay/{ticket}/{leg}"


_encode = msgspec.json.Encoder().encode
