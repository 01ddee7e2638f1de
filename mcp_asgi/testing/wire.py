"""The client's side of Streamable HTTP, in every era."""

import base64
import itertools
import json
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager
from typing import Any

from pydantic_core import to_json

from mcp_asgi.handlers.schemas import mirrored_headers
from mcp_asgi.protocol import versions
from mcp_asgi.protocol.errors import HEADER_MISMATCH, INTERNAL_ERROR, McpError
from mcp_asgi.protocol.jsonrpc import Json
from mcp_asgi.testing.answers import AnswerScript
from mcp_asgi.testing.channels import Channel, ChannelResponse, Headers

ACCEPT = {"Accept": "application/json, text/event-stream"}
CAPABILITIES: Json = {
    "elicitation": {"form": {}, "url": {}},
    "sampling": {"tools": {}},
    "roots": {},
}


def initialize_params(name: str, version: str, capabilities: Json) -> Json:
    """The parameters of `initialize`."""
    info = {"name": name, "version": "1"}
    return {"protocolVersion": version, "capabilities": capabilities, "clientInfo": info}


def stateless(method: str, params: Json, capabilities: Json) -> tuple[Json, Headers]:
    """The parameters and headers of a request that needs no session."""
    meta = {versions.VERSION_KEY: versions.STATELESS, versions.CAPABILITIES_KEY: capabilities}
    headers = {"MCP-Protocol-Version": versions.STATELESS, "Mcp-Method": method}
    if name := params.get("name") or params.get("uri") or params.get("taskId"):
        headers["Mcp-Name"] = _header_value(name)
    return params | {"_meta": meta | params.get("_meta", {})}, headers


class ProtocolClient:
    """Speaks one protocol version over a channel, and opens a session if that needs one."""

    def __init__(
        self, channel: Channel, path: str, version: str, headers: Headers, capabilities: Json
    ) -> None:
        if version not in versions.VERSIONS:
            raise ValueError(f"version= must be one of {', '.join(versions.VERSIONS)}.")
        self._channel, self._path, self._version = channel, path, version
        self._headers, self._capabilities = headers, capabilities
        self._ids = itertools.count(1)
        self._session: Headers | None = None

    async def request(self, method: str, params: Json, script: AnswerScript) -> Json:
        """Return a request's final result. What comes before that goes to `script`."""
        params = params | {"_meta": {"progressToken": "test"} | params.get("_meta", {})}
        if self._version >= versions.STATELESS:
            return await self._stateless(method, params, script)
        try:
            return await self._post(method, params, await self._session_headers(), script)
        except McpError as error:
            if error.status != 404 or self._session is None:
                raise
        self._session = None  # The test has logged in as another user, who needs a new session.
        return await self._post(method, params, await self._session_headers(), script)

    async def list_all(self, method: str, kind: str, key: str = "name") -> dict[str, Json]:
        """Return the items on all the pages of a list, by their `key`."""
        page = await self.request(method, {}, AnswerScript())
        found: list[Json] = page[kind]
        while cursor := page.get("nextCursor"):
            page = await self.request(method, {"cursor": cursor}, AnswerScript())
            found += page[kind]
        return {item[key]: item for item in found}

    async def _stateless(self, method: str, params: Json, script: AnswerScript) -> Json:
        params, headers = stateless(method, params, self._capabilities)
        params["_meta"].setdefault(versions.LOG_LEVEL_KEY, "debug")
        try:
            result = await self._post(method, params, headers, script)
        except McpError as error:
            if error.code != HEADER_MISMATCH or method != "tools/call":
                raise
            headers |= await self._mirrored_headers(params)
            result = await self._post(method, params, headers, script)
        while result.get("resultType") == "input_required":
            questions = result.get("inputRequests", {})
            answers = {key: script.answer(question) for key, question in questions.items()}
            again = {"inputResponses": answers, "requestState": result.get("requestState")}
            result = await self._post(method, params | again, headers, script)
        return result

    async def _mirrored_headers(self, params: Json) -> Headers:
        """The headers in which a tool wants some of its arguments repeated."""
        tools = await self.list_all("tools/list", "tools")
        headers = {}
        for name, path in mirrored_headers(tools[params["name"]]["inputSchema"]).items():
            value = json.loads(to_json(params.get("arguments")))
            for key in path:
                value = value.get(key) if isinstance(value, dict) else None
            if value is not None:
                headers[name] = _header_value(value)
        return headers

    async def _session_headers(self) -> Headers:
        if self._session is None:
            params = initialize_params("mcp_asgi.testing", self._version, self._capabilities)
            session: Headers = {}
            agreed = (await self._post("initialize", params, session, AnswerScript()))[
                "protocolVersion"
            ]
            if agreed != self._version:
                raise AssertionError(f"The server offers {agreed} in place of {self._version}.")
            session["MCP-Protocol-Version"] = agreed
            await self._send({"method": "notifications/initialized"}, session)
            await self._post("logging/setLevel", {"level": "debug"}, session, AnswerScript())
            self._session = session
        return self._session

    async def _post(
        self, method: str, params: Json, headers: Headers, script: AnswerScript
    ) -> Json:
        """Send one request. A session id that comes back is put in `headers`."""
        last: Json = {"error": {"code": INTERNAL_ERROR, "message": "There was no response."}}
        request = {"id": next(self._ids), "method": method, "params": params}
        async with self._open(request, headers) as response:
            if session := response.headers.get("mcp-session-id"):
                headers["Mcp-Session-Id"] = session
            async for message in _messages(response):
                if "method" not in message:
                    last = message
                elif "id" in message:
                    answer = script.answer(message)
                    await self._send({"id": message["id"], "result": answer}, headers)
                else:
                    script.notifications[message["method"]].append(message.get("params", {}))
        return _result(last, response)

    async def _send(self, message: Json, headers: Headers) -> None:
        async with self._open(message, headers) as response:
            # The handler goes on only while this response is being read.
            replies = [each async for each in _messages(response)]
        if response.status >= 300:
            _result(replies[-1], response)

    def _open(
        self, message: Json, headers: Headers
    ) -> AbstractAsyncContextManager[ChannelResponse]:
        body = to_json({"jsonrpc": "2.0", **message})
        return self._channel(self._path, ACCEPT | headers | self._headers, body)


async def _messages(response: ChannelResponse) -> AsyncIterator[Json]:
    """Yield the messages of a body. One that is not MCP's is reported as an error."""
    kind, rest = response.headers.get("content-type", ""), b""
    async for chunk in response.chunks:
        rest += chunk
        if kind.startswith("text/event-stream"):
            *lines, rest = rest.split(b"\n")
            for line in lines:
                if line.startswith(b"data:") and line[5:].strip():
                    yield json.loads(line[5:])
    if kind.startswith("application/json") and b'"jsonrpc"' in rest:
        yield json.loads(rest)
    elif response.status >= 300:
        text = response.headers.get("location") or rest[:200].decode(errors="replace")
        yield {"error": {"code": INTERNAL_ERROR, "message": f"HTTP {response.status}: {text}"}}


def _result(message: Json, response: ChannelResponse) -> Json:
    if error := message.get("error"):
        details = (error["code"], error["message"], error.get("data"))
        raise McpError(*details, status=response.status, headers=response.headers)
    return message["result"]  # type: ignore[no-any-return]


def _header_value(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value)
    if text.isascii() and text.isprintable() and text == text.strip() and text[:2] != "=?":
        return text
    return f"=?base64?{base64.b64encode(text.encode()).decode()}?="
