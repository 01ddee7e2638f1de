"""An upstream's tools, prompts and resources. Results are adapted to the caller's version."""

from collections.abc import AsyncGenerator, Awaitable
from contextlib import aclosing, suppress
from typing import Any

import msgspec
from mcp.shared import inbound
from pydantic_core import PydanticSerializationError, to_json

from mcp_asgi.gateway import relay
from mcp_asgi.gateway.errors import UpstreamError
from mcp_asgi.gateway.relay import Event
from mcp_asgi.gateway.request import UpstreamRequest
from mcp_asgi.gateway.session import KEYS
from mcp_asgi.handlers import schemas
from mcp_asgi.handlers.call import Call
from mcp_asgi.handlers.context import Context
from mcp_asgi.handlers.items import Item, Kind
from mcp_asgi.handlers.question_state import Unanswered
from mcp_asgi.handlers.questions import Question, missing_capabilities
from mcp_asgi.protocol import errors, versions
from mcp_asgi.protocol.content import Audio, ResourceLink, block
from mcp_asgi.protocol.errors import McpError, NotFound, Refusal, ToolError
from mcp_asgi.protocol.jsonrpc import Argument, Json
from mcp_asgi.server.sources import run_on_loop

_RESERVED = "io.modelcontextprotocol/"
# These errors concern our connection to the upstream, which the caller cannot fix.
_GATEWAY_ERRORS = (errors.UNAVAILABLE, errors.HEADER_MISMATCH, errors.UNSUPPORTED_VERSION)


class UpstreamItem(Item):
    is_relayed = True

    def __init__(self, request: UpstreamRequest, kind: Kind, listing: Json) -> None:
        """Raise ValueError for an entry that would spoil the whole list for a client."""
        self.kind, self._request = kind, request
        self.key_field = KEYS[kind]  # type: ignore[misc]
        self._upstream_key = listing.get(self.key_field)
        listing = {"name": self._upstream_key} | listing
        if not isinstance(self._upstream_key, str) or not isinstance(listing["name"], str):
            raise ValueError(f"it has no {self.key_field}")
        if kind == "tools":
            listing = _adapt_tool(listing, request.call.version)
            self.headers = schemas.mirrored_headers(listing["inputSchema"])
        self._upstream_wants_headers = bool(self.headers)
        super().__init__(
            listing, {"timeout": request.settings.timeout} if request.settings.timeout else {}
        )

    def run(self, call: Call) -> Awaitable[Json]:
        params: Json = {"uri": call.params.uri}
        if self.kind in ("tools", "prompts"):
            if not isinstance(arguments := call.arguments, dict):
                raise ToolError("Invalid arguments: they must be an object.")
            params = {"name": self._upstream_key, "arguments": arguments}
        return self._forward(call, params)

    async def complete(self, argument: Argument, call: Call) -> Json:
        ref = {"type": "ref/resource", "uri": self._upstream_key}
        if self.kind == "prompts":
            ref = {"type": "ref/prompt", "name": self._upstream_key}
        params = {"ref": ref, "argument": msgspec.to_builtins(argument)}
        if call.params.context and call.params.context.arguments:
            params["context"] = {"arguments": call.params.context.arguments}
        try:
            return await self._forward(call, params)
        except McpError as error:
            if error.code != errors.METHOD_NOT_FOUND:
                raise
        return await super().complete(argument, call)

    async def _forward(self, call: Call, params: Json) -> Json:
        """Begin the call, or resume it, and run it up to its result or its next question."""
        question_state, call.has_run = call.get_question_state(), True
        kept = question_state.kept
        answers = _answers(call, kept) if kept else call.params.input_responses or {}
        params |= {"_meta": _without_reserved(call.meta)} | relay.answer_params(
            answers, kept.get("state")
        )
        _check_depth(params)
        if "ticket" in kept:
            events = self._resume(call, kept, answers)
        else:
            events = self._request.relay(params, {"headers": self._mirrored_headers(params)})
        kind, data = await run_on_loop(call, lambda: _last_event(events, Context(call)))
        if kind == "error":
            raise _adapt_error(call, *data)
        if kind == "result":
            return _adapt_result(data, call)
        kept.clear()
        kept.update(data)
        try:
            _answers(call, kept)
        except McpError:
            if "ticket" in kept:
                relay.send_answers(call.server.hub, kept["ticket"], kept[relay.ROUND], None)
            raise
        raise Unanswered

    async def _resume(self, call: Call, kept: Json, answers: Json) -> AsyncGenerator[Event]:
        await self._request.authenticate()
        events = relay.resume(call.server.hub, kept["ticket"], kept[relay.ROUND], answers)
        async with aclosing(events):
            async for event in events:
                yield event

    def _mirrored_headers(self, params: Json) -> dict[str, str]:
        if not self._upstream_wants_headers:
            return {}
        mirrored = inbound.x_mcp_header_map(self.listing["inputSchema"])
        return inbound.mcp_param_headers(mirrored, params["arguments"])


def _check_depth(params: Json) -> None:
    """A message that the SDK cannot encode would close the connection, and fail all its calls."""
    try:
        to_json({"params": [params]})  # With room for the envelope.
    except PydanticSerializationError:
        raise ToolError("The request is nested too deeply to be passed on.") from None


async def _last_event(events: AsyncGenerator[Event], context: Context) -> Event:
    """Pass progress and logs on to the client, and return the event that ends the round."""
    async with aclosing(events):
        async for kind, data in events:
            if kind in relay.LAST:
                return kind, data
            with suppress(KeyError, TypeError, ValueError):  # A bad report must not end the call.
                if kind == "progress":
                    context.progress(data["progress"], data.get("total"), data.get("message"))
                elif kind == "log":
                    context.log(data["data"], data["level"], data.get("logger"))
    raise UpstreamError("The call ended without a result.")


class _UpstreamQuestion(Question):
    """An upstream's question. It is passed on unchanged, and so is its answer or refusal."""

    def __init__(self, key: str, request: Json, round: object) -> None:
        self._round = round
        self.key, self.method, self._request = key, request.get("method", ""), request

    def params(self, version: str) -> Json:
        params = self._request.get("params") or {}
        passed = {key: params[key] for key in params if key not in ("elicitationId", "task")}
        # Answers are filed by question, and an upstream may ask the very same one again.
        # The key is part of the question's digest in signed state, so it cannot be renamed.
        return passed | {
            "_meta": _without_reserved(params.get("_meta")) | {"mcp-asgi/leg": self._round}
        }

    def missing(self, capabilities: Json) -> Json | None:
        return missing_capabilities(self._request, capabilities)

    def read(self, answer: Json) -> Any:
        return answer


def _answers(call: Call, kept: Json) -> Json:
    """Return the answers to the upstream's last questions, or end the run to get them."""
    asked = kept["questions"]
    questions = [
        _UpstreamQuestion(key, request, kept[relay.ROUND]) for key, request in asked.items()
    ]
    return dict(zip(asked, call.get_question_state().ask(questions), strict=True))


def _without_reserved(meta: Any) -> Json:
    pairs = meta.items() if isinstance(meta, dict) else ()
    return {key: value for key, value in pairs if not key.startswith(_RESERVED)}


def _adapt_tool(listing: Json, version: str) -> Json:
    execution, schema = listing.pop("execution", None), listing.get("inputSchema") or {}
    if isinstance(execution, dict) and execution.get("taskSupport") == "required":
        raise ValueError("it runs only as a task")
    if not isinstance(schema, dict) or schema.get("type", "object") != "object":
        raise ValueError("its input schema is not that of an object")
    output = listing.get("outputSchema")
    is_object = isinstance(output, dict) and output.get("type") == "object"
    if version < versions.STATELESS and not is_object:
        listing.pop("outputSchema", None)  # Older clients know only schemas of objects.
    return listing | {"inputSchema": {"type": "object"} | schema}


def _adapt_result(result: Json, call: Call) -> Json:
    if result.pop("resultType", "complete") != "complete":
        raise UpstreamError("The upstream server gave a kind of result that cannot be passed on.")
    if meta := _without_reserved(result.pop("_meta", None)):
        result["_meta"] = meta
    if call.method == "resources/read":  # It is behind our guards, so no shared cache may keep it.
        return {"ttlMs": 0} | result | {"cacheScope": "private"}
    data = result.get("structuredContent", {})
    if call.version < versions.STATELESS and not isinstance(data, dict):
        result["structuredContent"] = {"result": data}
    if call.version < versions.LINKS:
        if "content" in result:
            result["content"] = [_adapt_block(each, call.version) for each in result["content"]]
        for message in result.get("messages", ()):
            message["content"] = _adapt_block(message["content"], call.version)
    return result


def _adapt_block(content: Any, version: str) -> Any:
    try:
        return block(msgspec.convert(content, ResourceLink | Audio), version)
    except msgspec.ValidationError:  # Every version has the other kinds.
        return content


def _adapt_error(call: Call, code: int, message: str, data: Any, status: int) -> McpError:
    if status == 401:
        return Refusal(status, message)
    absent = code == errors.INVALID_PARAMS and isinstance(data, dict) and "uri" in data
    if call.method == "resources/read" and (absent or code == errors.RESOURCE_NOT_FOUND):
        return NotFound(message)
    if code == errors.MISSING_CAPABILITY:
        legacy = call.version < versions.STATELESS
        return ToolError(message) if legacy else McpError(code, message, data, status=400)
    return UpstreamError(message) if code in _GATEWAY_ERRORS else McpError(code, message, data)
