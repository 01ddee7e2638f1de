"""One call to an upstream, which may outlast the request that began it.

Our own handlers run again after a question. An upstream's call must not, so it stays open in
the worker that began it. The stretch from one question to the next is a round. The first round's
events go straight to the request that began the call. Each later round has a call log, which is
read by the request that brought the answer, on whichever worker that is.
"""

import asyncio
import secrets
import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing, suppress
from typing import Any

import msgspec
from mcp.shared.exceptions import MCPError

from mcp_asgi.backplane.base import START, BackplaneError
from mcp_asgi.backplane.hub import Hub
from mcp_asgi.gateway.errors import UpstreamError
from mcp_asgi.handlers.call import Call
from mcp_asgi.handlers.failures import Unexpected
from mcp_asgi.handlers.question_state import MAX_ROUNDS
from mcp_asgi.handlers.questions import Ask
from mcp_asgi.legacy.call_log import (
    NO_ANSWER,
    CallLogReader,
    CallLogWriter,
    CallLost,
    CallRef,
    LogEntry,
    decode_entry,
)
from mcp_asgi.protocol.errors import INVALID_REQUEST, UNAVAILABLE, McpError
from mcp_asgi.protocol.jsonrpc import Json
from mcp_asgi.runtime import timers
from mcp_asgi.runtime.waiting import Signal, spawn

Event = tuple[str, Any]  # Its kind is "progress", "log", or one of LAST.
LAST = ("question", "result", "error")  # The kinds of event that end a round.
ROUND = "leg"  # The key of the round in version 1 of the signed state.
Send = Callable[[Json], Awaitable[Json]]

_ASKING_METHODS = ("tools/call", "prompts/get", "resources/read")
_MODES = {"form": Ask(""), "url": Ask("", url="-")}


def forwarded_capabilities(call: Call) -> Json:
    """Return the client's capabilities that can be passed on, normalised to serve as a key."""
    declared, found = call.capabilities, dict[str, Any]()
    for mode, question in _MODES.items():
        if not question.missing(declared):
            found.setdefault("elicitation", {})[mode] = {}
    if isinstance(declared.get("sampling"), dict):
        found["sampling"] = {"tools": {}} if "tools" in declared["sampling"] else {}
    if isinstance(declared.get("roots"), dict):
        found["roots"] = {}
    return found


def answer_params(answers: Json, state: str | None) -> Json:
    """Return the parameters with which a modern request is sent again."""
    given = {"inputResponses": answers or None, "requestState": state}
    return {key: value for key, value in given.items() if value is not None}


class Relay:
    """Runs one call on the background loop, and relays its events and questions to the client."""

    def __init__(self, call: Call, user_key: str | None, deliver: Callable[[Event], None]) -> None:
        self.ticket = secrets.token_hex(16)  # Names the call to other workers.
        self.user_key = user_key or self.ticket  # Each anonymous call is its own user.
        self.capabilities = forwarded_capabilities(call) if call.method in _ASKING_METHODS else {}
        self.log_level = call.log_level
        self._hub, self._question_timeout = call.server.hub, call.server.question_timeout
        self._deliver = deliver
        self._round = 0
        self._log: CallLogWriter | None = None  # The first round has none.
        self._question_lock = asyncio.Lock()
        self._answer: asyncio.Future[Json] | None = None
        self._task: asyncio.Task[Any] | None = None

    @property
    def asking(self) -> bool:
        return self._question_lock.locked()

    async def run(self, send: Send, params: Json, remote: bool) -> None:
        self._task = asyncio.current_task()
        if "progressToken" in params["_meta"]:  # Clients' own tokens could collide.
            params["_meta"]["progressToken"] = self.ticket
        try:
            self.emit(*await self._send_until_complete(send, params, remote))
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

    async def _send_until_complete(self, send: Send, params: Json, remote: bool) -> Event:
        """Send the request, and again for each round of questions that a modern upstream asks."""
        for _ in range(MAX_ROUNDS):
            result = await send(params)
            if result.get("resultType") != "input_required":
                return "result", result
            questions, state = result.get("inputRequests"), result.get("requestState")
            if questions and remote:  # Any worker can go on from here.
                return "question", {"questions": questions, "state": state, ROUND: self.ticket[:8]}
            # A local upstream signs its state with a key that no other process has.
            answers = await self.ask(questions) if questions else await asyncio.sleep(0.1, {})
            kept = params.keys() - {"inputResponses", "requestState"}
            params = {key: params[key] for key in kept} | answer_params(answers, state)
        raise UpstreamError(f"Gave up after {MAX_ROUNDS} rounds of questions.")

    def _fail(self, error: McpError) -> None:
        self.emit("error", (error.code, error.message, error.data, error.status))

    def emit(self, kind: str, data: Any) -> None:
        """Send an event to the request that serves the current round."""
        if self._log is None:
            self._deliver((kind, data))
        elif kind in LAST:
            self._log.finish(_encode((kind, data)))
        else:
            self._log.emit(_encode((kind, data)), kind == "progress")

    async def ask(self, questions: Json) -> Json:
        """End the round with these questions, and wait for their answers."""
        async with self._question_lock:
            if self._task is None:
                raise MCPError(INVALID_REQUEST, "The call is over.")
            self._answer = asyncio.get_running_loop().create_future()
            self._round += 1
            self.emit(
                "question", {"ticket": self.ticket, ROUND: self._round, "questions": questions}
            )
            ref = _call_ref(self.ticket, self._round, self._question_timeout)
            self._log = CallLogWriter(self._hub, ref)
            if self._round == 1:
                spawn(self._receive_answers())
            try:
                return await asyncio.wait_for(self._answer, self._question_timeout + 1)
            except TimeoutError:
                self._cancel()
                raise MCPError(UNAVAILABLE, NO_ANSWER.message) from None

    def _cancel(self) -> None:
        if self._answer is not None and not self._answer.done():
            self._answer.set_exception(MCPError(UNAVAILABLE, "The call was cancelled."))
        if self._task is not None:
            self._task.cancel()

    async def _receive_answers(self) -> None:
        """Take what `send_answers` posts until the call ends, and keep up its signs of life."""
        log, signal, cursor = _answers_log(self.ticket), Signal(), START
        self._hub.watch(log, signal)
        try:
            while self._task is not None or self.asking:
                with suppress(BackplaneError):
                    for cursor, data in await self._hub.read(log, cursor):  # noqa: B007, B020
                        self._on_answers(*msgspec.json.decode(data))
                if self._log and self._answer and self._answer.done():
                    self._log.beat()
                await signal.wait(timers.sign_of_life)
        finally:
            self._hub.unwatch(log, signal)

    def _on_answers(self, round: int, answers: Json | None) -> None:
        if round != self._round:
            return
        if answers is None:
            self._cancel()
        elif self._answer and not self._answer.done():
            self._answer.set_result(answers)
            if self._log and self._task:
                self._log.start()


def send_answers(hub: Hub, ticket: str, round: int, answers: Json | None) -> None:
    """Send answers to a call that waits in any worker. None cancels the call."""
    hub.post(_answers_log(ticket), _encode((round, answers)), 2 * timers.patience)


async def resume(hub: Hub, ticket: str, round: int, answers: Json) -> AsyncGenerator[Event]:
    """Answer a call that waits, and yield the events of its next round."""
    send_answers(hub, ticket, round, answers)
    ref, ended = _call_ref(ticket, round), False
    try:
        async with aclosing(CallLogReader(hub, ref.log, _decode_entry).follow(ref)) as messages:
            async for message in messages:
                kind, data = msgspec.json.decode(message)
                ended = kind in LAST
                yield kind, data
    except CallLost:
        raise UpstreamError(
            "The worker that held this call is gone. The call may have run in part."
        ) from None
    finally:
        if not ended:
            send_answers(hub, ticket, round, None)


def _answers_log(ticket: str) -> str:
    return f"relay/{ticket}/answers"


def _call_ref(ticket: str, round: int, question_timeout: float = 0) -> CallRef:
    """Events can come while the question is open, so the log must outlast the wait for it."""
    return CallRef(f"relay/{ticket}/{round}", question_timeout + timers.patience, None, "")


def _decode_entry(stored: bytes) -> LogEntry:
    """Also read a bare JSON event, which is what a worker of release 0.1 stores."""
    if not stored.startswith(b"["):
        return decode_entry(stored)
    kind, _ = msgspec.json.decode(stored)
    due = None if kind in LAST else time.time() + timers.patience
    return LogEntry(None, "", 0, b"" if kind == "alive" else stored, due)


_encode = msgspec.json.Encoder().encode
