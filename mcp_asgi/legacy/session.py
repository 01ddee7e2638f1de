"""The session layer: older protocol revisions, as a translation of the stateless core.

Nothing here waits for a client. When a call needs an answer, the call is stored, and the
request that brings the answer runs it again, as its own user, on whichever worker it reaches.
"""

import hashlib
import secrets
from collections.abc import Awaitable, Sequence
from contextlib import suppress
from functools import partial

import msgspec
from msgspec import UNSET, Struct
from msgspec.structs import replace

from mcp_asgi.backplane.base import BackplaneError, Record
from mcp_asgi.handlers import questions
from mcp_asgi.handlers.call import Call, Method
from mcp_asgi.handlers.caller import Caller
from mcp_asgi.handlers.failures import error_response
from mcp_asgi.legacy import session_ids, settings
from mcp_asgi.legacy.call_log import CallLogWriter, CallRef, question_id
from mcp_asgi.legacy.session_ids import Handshake, Session
from mcp_asgi.protocol import jsonrpc, versions
from mcp_asgi.protocol.errors import (
    CANCELLED,
    INVALID_REQUEST,
    METHOD_NOT_FOUND,
    McpError,
    ToolError,
    quoted,
)
from mcp_asgi.protocol.jsonrpc import Json, RequestId, RpcMessage
from mcp_asgi.runtime.job import Job
from mcp_asgi.runtime.loggers import get_logger
from mcp_asgi.server import dispatch
from mcp_asgi.server.state import ServerState

logger = get_logger()

_CANCEL_SECONDS = 10
_NOT_RUN = ToolError("Not run, because an earlier call in the batch failed. Send it by itself.")
_UNDONE = ToolError("This call ran, but a later one in the batch failed, which may have undone it.")


class StoredCall(Struct):
    """A call that waits for its client. A round's questions are put one after another."""

    ref: CallRef = msgspec.field(name="address")  # Version 1 of the backplane stores it so.
    params: bytes
    state: str
    questions: dict[str, Json]
    answers: dict[str, Json] = {}
    reported: float = float("-inf")


class UnknownHere(McpError):
    """A request about a stream or a question that this backplane has never heard of."""

    def __init__(self, server: ServerState, what: str, status: int = 410) -> None:
        super().__init__(INVALID_REQUEST, f"That {what} is over, or unknown here.", status=status)
        if server.backplane is None:
            logger.warning(
                "A client named an unknown %s. It may be over. If this app runs on several "
                "machines or containers, give them one backplane: Server(backplane='redis://...').",
                what,
            )


class LegacySession(Struct):
    """One session's messages, as one request sees them."""

    server: ServerState
    caller: Caller
    session: Session
    record: Record
    offered: Sequence[str]
    # On a shared stream a cancelled call gets no response. A stream of its own needs one to end.
    shares_stream: bool = False
    writer: CallLogWriter | None = None  # Without one, a call can neither emit nor ask.
    negotiated: Handshake | None = None  # Set by `initialize`.

    # Requests

    async def request(self, message: RpcMessage, resumed: StoredCall | None = None) -> bytes | None:
        """Return the response, or None if a question went out in its place. Raise McpError.

        `resumed` is given if the request runs again, with the answers to its questions.
        """
        id, method, params = message.id, message.method, message.params
        call = Call(
            self.caller,
            self.server,
            id,
            method,
            params,
            self.session.version,
            message.source,
            job=Job(self.caller),
        )
        call.session = self.session.key
        if resumed is not None:
            call.resumed, call.last_progress = True, resumed.reported
        if self.writer is not None:
            call.emit, call.capabilities = self.writer.emit, self.session.capabilities
            call.log_level = settings.log_level(self.record)
        elif extensions := self.session.capabilities.get("extensions"):
            call.capabilities = {"extensions": extensions}  # No question could reach the client.
        self.began(call)
        result = await dispatch.dispatch(self.server, call, self._session_method(method))
        if result.get("resultType") == "input_required":
            assert self.writer is not None
            state, asked = result["requestState"], result["inputRequests"]
            again = jsonrpc.raw_params(message.source)
            stored_call = StoredCall(
                self.writer.ref, again, state, asked, reported=call.last_progress
            )
            await self._ask(stored_call, self.writer)
            return None
        if result.get("resultType") == "complete":  # Any other type is an extension's, and stays.
            del result["resultType"]
        result.pop("ttlMs", None)
        result.pop("cacheScope", None)
        return jsonrpc.response(id, result)

    def began(self, call: Call) -> None:
        if self.session.key:
            call.tick = self._tick

    def _tick(self, call: Call) -> None:
        if (writer := self.writer) is not None:
            writer.beat()
        hub = self.server.hub
        with suppress(BackplaneError):
            key = self._key(call.id)
            if "cancelled" in hub.get_cached_blocking(key) and hub.backplane.take(key, "cancelled"):
                call.job.cancel()

    def _key(self, id: RequestId | None) -> str:
        return f"{self.session.key}/{_short_digest(id)}"

    async def deliver(self, message: RpcMessage) -> None:
        """Run a request whose response, too, goes to the writer."""
        await self._finish(self.request(message))

    async def _finish(self, run: Awaitable[bytes | None]) -> None:
        assert self.writer is not None
        writer = self.writer
        try:
            response = await run
        except McpError as error:
            response = error_response(writer.ref.id, writer.ref.method, error)
            if error.code == CANCELLED and self.shares_stream:
                response = b""
        if response is None:
            await self.server.hub.written()
        else:
            writer.finish_after_commit(self.caller, response)

    async def batch(self, messages: list[RpcMessage]) -> bytes | None:
        """Serve a batch in order. Its calls have no writer, so they cannot ask questions."""
        check_batch(messages, self.session.version)
        self.caller.runs_more = True
        responses: list[bytes] = []
        kept: dict[int, RpcMessage] = {}  # The tool calls that have succeeded, by their places.
        for message in messages:
            try:
                responses.append(await self._in_batch(message) or b"")
                if message.method == "tools/call" and not self.caller.is_rolled_back():
                    kept[len(responses) - 1] = message
            except McpError as error:
                if message.is_request or (error.status == 400 and error.code == INVALID_REQUEST):
                    responses.append(jsonrpc.failure(message.reply_id, error))
                elif not any(each.is_request for each in messages) and not self.shares_stream:
                    raise
        for place, message in kept.items() if self.caller.is_rolled_back() else ():
            if message.is_request:
                responses[place] = error_response(message.id, message.method, _UNDONE)
        return b"[%b]" % b",".join(filter(None, responses)) if any(responses) else None

    async def _in_batch(self, message: RpcMessage) -> bytes | None:
        self.writer = None
        jsonrpc.check(message)
        if message.method == "initialize":
            raise McpError(INVALID_REQUEST, "initialize cannot be part of a batch.")
        if message.is_request and message.method == "tools/call" and self.caller.is_rolled_back():
            return error_response(message.id, message.method, _NOT_RUN)
        if message.is_request:
            return await self.request(message)
        if message.method is UNSET:
            await self.resume(await self.claim(message), message)
        else:
            await self.notification(message)
        return None

    # Questions

    async def _ask(self, stored_call: StoredCall, writer: CallLogWriter) -> None:
        request = next(iter(stored_call.questions.values()))
        place = (self._key(stored_call.ref.id), secrets.token_hex(8))
        id = question_id(place)
        seconds = self.server.question_timeout
        # The stored count includes the question, which is sent only after this.
        after = replace(stored_call.ref, count=stored_call.ref.count + 1)
        stored = msgspec.msgpack.encode(replace(stored_call, ref=after))
        await self.server.hub.put(*place, stored, seconds + _CANCEL_SECONDS)
        params = questions.for_sessions(request, self.session.version, id)
        writer.ask(jsonrpc.request(id, request["method"], params), seconds, place)

    async def claim(self, answer: RpcMessage) -> StoredCall:
        """Take the call that a response belongs to. Only one request ever gets it."""
        short, _, field = str(answer.id)[:100].partition("-")
        known = self.session.key and short.isalnum() and field.isalnum() and field != "cancelled"
        stored = known and await self.server.hub.take(f"{self.session.key}/{short}", field)
        if not stored:
            raise UnknownHere(self.server, "question")
        stored_call = msgspec.msgpack.decode(stored, type=StoredCall)
        self.writer = self.writer_for(stored_call.ref)
        self.writer.start()
        return stored_call

    def writer_for(self, ref: CallRef) -> CallLogWriter:
        return CallLogWriter(self.server.hub, ref)

    async def resume(self, stored_call: StoredCall, answer: RpcMessage) -> None:
        await self._finish(self._take_answer(stored_call, answer))

    async def _take_answer(self, stored_call: StoredCall, answer: RpcMessage) -> bytes | None:
        assert self.writer is not None and stored_call.ref.id is not None
        key = next(iter(stored_call.questions))
        del stored_call.questions[key]
        result = stored_call.answers[key] = _result_of(answer)
        if stored_call.questions and result.get("action", "accept") == "accept":
            await self._ask(stored_call, self.writer)
            return None
        params = jsonrpc.read_params(stored_call.params, stored_call.ref.method)
        params.request_state, params.input_responses = stored_call.state, stored_call.answers
        again = RpcMessage("2.0", stored_call.ref.id, stored_call.ref.method, params)
        again.source = b'{"params":%b}' % stored_call.params
        return await self.request(again, stored_call)

    # Notifications

    async def notification(self, message: RpcMessage) -> None:
        if message.method != "notifications/cancelled" or not self.session.key:
            return
        hub, key = self.server.hub, self._key(message.params.request_id)
        for field in (await hub.get(key)).keys() - {"cancelled"}:
            if stored := await hub.take(key, field):
                self.writer = self.writer_for(msgspec.msgpack.decode(stored, type=StoredCall).ref)
                await self._finish(_cancelled())
                return
        await hub.put(key, "cancelled", b"1", _CANCEL_SECONDS)

    # Methods

    def _session_method(self, name: str) -> Method | None:
        """Return a method in which sessions differ from the stateless protocol, or None."""
        match name:
            case "initialize":
                return self._initialize
            case "ping":
                return _ping
            case "logging/setLevel":
                return partial(settings.set_level, self.server)
            case "resources/subscribe":
                return partial(settings.subscribe, self.server, self.record)
            case "resources/unsubscribe":
                return partial(settings.unsubscribe, self.server)
            case "server/discover" | "subscriptions/listen":
                return _stateless_only
        return None

    async def _initialize(self, call: Call) -> Json:
        self.negotiated = session_ids.negotiate(call.params, self.offered)
        introduction = dispatch.introduction(self.server, for_session=True)
        return {
            "protocolVersion": self.negotiated.version,
            "serverInfo": self.server.info,
        } | introduction


async def _ping(call: Call) -> Json:
    return {}


async def _stateless_only(call: Call) -> Json:
    raise McpError(METHOD_NOT_FOUND, f"{call.method} needs protocol {versions.STATELESS}.")


def check_batch(messages: list[RpcMessage], version: str) -> None:
    if version > versions.BATCHING:
        reason = f"Protocol {version} has no batches. Send each message by itself."
    elif not 0 < len(messages) <= jsonrpc.MAX_BATCH:
        reason = f"A batch has 1 to {jsonrpc.MAX_BATCH} messages."
    else:
        return
    raise McpError(INVALID_REQUEST, reason, status=400)


async def _cancelled() -> None:
    raise McpError(CANCELLED, "The request was cancelled.")


def _short_digest(id: RequestId | None) -> str:
    return hashlib.sha256(repr(id).encode()).hexdigest()[:16]


def _result_of(answer: RpcMessage) -> Json:
    if answer.error is not None:
        reason = answer.error.get("message") if isinstance(answer.error, dict) else answer.error
        raise ToolError(f"The client could not answer: {quoted(reason)}")
    try:
        return msgspec.json.decode(answer.result, type=Json)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise ToolError(f"The client's answer is malformed: {error}") from None
