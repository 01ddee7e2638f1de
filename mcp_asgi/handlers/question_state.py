"""Questions are replayed: a run ends at an unanswered one, and the retry brings its answer.

The answers so far travel in the signed `requestState`, which is good for one user, one call
and one use. Each is filed under a digest of its question, so it can answer no other.
"""

import hashlib
import secrets
from collections import Counter
from collections.abc import Sequence
from typing import Any

import msgspec
from itsdangerous import BadData, SignatureExpired, TimestampSigner
from itsdangerous.encoding import base64_decode, base64_encode
from msgspec import Struct

from mcp_asgi.handlers.call_info import CallInfo
from mcp_asgi.handlers.questions import Question
from mcp_asgi.protocol import versions
from mcp_asgi.protocol.errors import INVALID_PARAMS, MISSING_CAPABILITY, McpError, ToolError
from mcp_asgi.protocol.jsonrpc import Json

MAX_ROUNDS = 100
_FORMAT = "1."
_SKEW_SECONDS = 60  # The record of a used state must outlive it, even if clocks differ.
_KEY_SECONDS = 10 * 365 * 86400


class Unanswered(BaseException):
    """Unwinds a handler that must wait for the client. `except Exception` lets it through."""


class _State(Struct):
    rounds: int = 0
    answers: dict[str, Json] = {}  # By digest.
    asked: dict[str, str] = {}  # The digests of the last round's questions, by key.
    nonce: str = ""  # Sets apart the states of two calls that are otherwise the same.
    kept: Json = {}  # What the item itself must know in the next round.


class QuestionState:
    def __init__(self, call: CallInfo) -> None:
        self._call = call
        self._state = _State()
        self._times_asked: Counter[str] = Counter()
        self.open: dict[str, Json] = {}

    @property
    def kept(self) -> Json:
        """Notes for the next round. The client can read them, but not change them."""
        return self._state.kept

    async def restore(self, token: str) -> None:
        signer, seconds = await self._signer(), self._call.server.question_timeout
        try:
            if not token.startswith(_FORMAT) or not token.isascii():
                raise BadData("unknown format")
            signed = signer.unsign(token.removeprefix(_FORMAT), int(seconds) + 1)
        except SignatureExpired:
            raise McpError(INVALID_PARAMS, "The question has expired. Call again.") from None
        except BadData:
            message = "The requestState was not issued to this user for this call."
            raise McpError(INVALID_PARAMS, message) from None
        # A stored call is taken from the backplane, and so only once.
        if not self._call.resumed and not await claim(self._call, signer.get_signature(signed)):
            message = "This requestState has been used already. The call may have completed."
            raise McpError(INVALID_PARAMS, message)
        self.load(base64_decode(signed), self._call.params.input_responses or {})

    def dump(self) -> str:
        """The state as JSON with no signature, for a place that the client cannot write to."""
        return msgspec.json.encode(self._state).decode()

    def load(self, dumped: str | bytes, given: dict[str, Json]) -> None:
        """Take up an earlier state, and the answers to its last round of questions."""
        state = self._state = msgspec.json.decode(dumped, type=_State)
        state.answers |= {digest: given[key] for key, digest in state.asked.items() if key in given}
        state.asked = {}

    def ask(self, questions: Sequence[Question]) -> list[Any]:
        """Return the answers, or end the run if any is missing."""
        earlier = dict(self.open)
        try:
            answers = [(question, self._answer(question)) for question in questions]
            values = [question.read(answer) for question, answer in answers if answer is not None]
        except McpError:
            self.open = earlier  # One question has failed, so the others are not worth asking.
            raise
        if self.open:
            raise Unanswered
        return values

    def _answer(self, question: Question) -> Json | None:
        call = self._call
        request = {"method": question.method, "params": question.params(call.version)}
        digest = _digest([question.key, request])
        self._times_asked[digest] += 1
        digest += f"-{self._times_asked[digest]}"
        key = question.key or digest
        given = call.params.input_responses or {}
        if question.upfront and key in given and call.params.request_state is None:
            self._state.answers[digest] = given.pop(key)
        if digest in self._state.answers:
            return self._state.answers[digest]
        if missing := question.missing(call.capabilities):
            raise _lacking(missing, call.version)
        key = digest if key in self.open else key
        self.open[key], self._state.asked[key] = request, digest
        return None

    async def result(self) -> Json:
        self._state.rounds += 1
        if self._state.rounds > MAX_ROUNDS:
            raise ToolError(
                f"Gave up after {MAX_ROUNDS} rounds of questions. "
                "A question must read the same each time that its handler runs."
            )
        self._state.nonce = secrets.token_urlsafe(12)
        signed = (await self._signer()).sign(base64_encode(msgspec.json.encode(self._state)))
        return {
            "resultType": "input_required",
            "inputRequests": self.open,
            "requestState": _FORMAT + signed.decode(),
        }

    async def _signer(self) -> TimestampSigner:
        return await signer_for(self._call, self._call.params.uri, self._call.arguments)


async def signer_for(call: CallInfo, *details: Any) -> TimestampSigner:
    """A signer whose tokens hold only for this caller, mount and item, and for these details."""
    key = call.server.secret or call.caller.secret or await _shared_key(call)
    subject = [call.server.name, call.caller.owner(), call.method, call.params.name]
    salt = "mcp-asgi.state." + _digest([*subject, *details])
    return TimestampSigner(key, salt, key_derivation="hmac", digest_method=hashlib.sha256)


async def claim(call: CallInfo, signature: bytes) -> bool:
    """Of all the requests that bring one signature, on any worker, only the first gets True."""
    server, mine = call.server, secrets.token_bytes(16)
    key, seconds = f"used/{signature.decode()}", server.question_timeout + _SKEW_SECONDS
    await server.hub.put(key, "by", mine, seconds, replace=False)
    return (await server.hub.get(key)).get("by") == mine


async def _shared_key(call: CallInfo) -> bytes:
    hub = call.server.hub
    if not (record := await hub.get_cached("secret")):
        await hub.put("secret", "key", secrets.token_bytes(32), _KEY_SECONDS, replace=False)
        record = await hub.get("secret")
    return record["key"]


def _digest(value: Any) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()[:32]


def _lacking(missing: Json, version: str) -> McpError:
    [(name, details)] = missing.items()
    message = f"This needs a client that supports {' '.join([name, *details])}."
    if version < versions.STATELESS:
        return ToolError(message)
    return McpError(MISSING_CAPABILITY, message, {"requiredCapabilities": missing}, status=400)
