"""`AsyncClient`, and `Client`, which is the same over channels that never suspend."""

import base64
import json
from collections.abc import Callable, Coroutine, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import wraps
from typing import Any, Concatenate

from mcp_asgi.protocol import versions
from mcp_asgi.protocol.jsonrpc import Json
from mcp_asgi.server.extension import in_test_client
from mcp_asgi.testing.answers import AnswerScript
from mcp_asgi.testing.channels import ClientTarget, channel_for
from mcp_asgi.testing.wire import CAPABILITIES, ProtocolClient


@dataclass
class Result:
    """A request's result, and what the server sent on the way to it."""

    raw: Json
    progress: list[Json]
    logs: list[Json]
    questions: list[Json]

    @property
    def is_error(self) -> bool:
        return bool(self.raw.get("isError"))

    @property
    def content(self) -> list[Json]:
        """A tool's blocks, a resource's contents, or the blocks of a prompt's messages."""
        in_messages = [message["content"] for message in self.raw.get("messages", ())]
        return self.raw.get("content") or self.raw.get("contents") or in_messages

    @property
    def text(self) -> str:
        return "\n".join(block["text"] for block in self.content if "text" in block)

    @property
    def value(self) -> Any:
        """What the handler returned, as JSON data, text or bytes. It fails on a tool error."""
        if self.is_error:
            raise AssertionError(f"The tool failed: {self.text}")
        if (data := self.raw.get("structuredContent")) is not None:
            return data["result"] if _is_wrapper(data, self.text) else data
        if len(self.content) == 1 and "blob" in self.content[0]:
            return base64.b64decode(self.content[0]["blob"])
        return self.text


def _is_wrapper(data: Any, text: str) -> bool:
    """Tell our {"result": …} wrapper from a handler's own dict, which the text repeats whole."""
    with suppress(ValueError):
        if json.loads(text) == data:
            return False
    return isinstance(data, dict) and list(data) == ["result"]


class _BaseClient:
    _is_async: bool

    def __init__(
        self,
        target: ClientTarget,
        path: str = "/mcp",
        *,
        version: str = versions.STATELESS,
        user: object = None,
        headers: Mapping[str, str] | None = None,
        capabilities: Json = CAPABILITIES,
    ) -> None:
        """`target` is a server, or a test client for an app that has one mounted at `path`."""
        channel = channel_for(target, path, user, self._is_async)
        self._protocol = ProtocolClient(channel, path, version, dict(headers or {}), capabilities)

    async def _request(self, method: str, params: Json, answers: Iterable[object] = ()) -> Result:
        script = AnswerScript(answers)
        outside = in_test_client.set(True)
        try:
            raw = await self._protocol.request(method, params, script)
        finally:
            in_test_client.reset(outside)
        if not raw.get("isError"):  # Unused answers must not hide a tool's error.
            script.check_used()
        progress = script.notifications["notifications/progress"]
        logs = script.notifications["notifications/message"]
        return Result(raw, progress, logs, script.asked)


class AsyncClient(_BaseClient):
    """For async tests. A JSON-RPC error or a refusal raises `McpError`, with the HTTP status."""

    _is_async = True

    async def call(
        self,
        name: str,
        arguments: Mapping[str, object] | None = None,
        /,
        answers: Iterable[object] = (),
        **keywords: object,
    ) -> Result:
        """Call a tool. Its questions get `answers`, in order."""
        params = {"name": name, "arguments": {**(arguments or {}), **keywords}}
        return await self._request("tools/call", params, answers)

    async def prompt(
        self,
        name: str,
        arguments: Mapping[str, object] | None = None,
        /,
        answers: Iterable[object] = (),
        **keywords: object,
    ) -> Result:
        """Get a prompt's messages."""
        params = {"name": name, "arguments": {**(arguments or {}), **keywords}}
        return await self._request("prompts/get", params, answers)

    async def read(self, uri: str, answers: Iterable[object] = ()) -> Result:
        """Read a resource."""
        return await self._request("resources/read", {"uri": uri}, answers)

    async def complete(
        self, ref: str, argument: str, value: str = "", /, **others: str
    ) -> list[str]:
        """Return the suggestions for an argument of a prompt or a URI template."""
        kind, key = ("resource", "uri") if ":" in ref else ("prompt", "name")
        params = {
            "ref": {"type": f"ref/{kind}", key: ref},
            "argument": {"name": argument, "value": value},
            "context": {"arguments": others},
        }
        result = await self._request("completion/complete", params)
        return list(result.raw["completion"]["values"])

    async def tools(self) -> dict[str, Json]:
        """The tools, by name."""
        return await self._protocol.list_all("tools/list", "tools")

    async def prompts(self) -> dict[str, Json]:
        """The prompts, by name."""
        return await self._protocol.list_all("prompts/list", "prompts")

    async def resources(self) -> dict[str, Json]:
        """The resources and the templates, by URI."""
        list_all = self._protocol.list_all
        fixed = await list_all("resources/list", "resources", "uri")
        return fixed | await list_all(
            "resources/templates/list", "resourceTemplates", "uriTemplate"
        )

    async def request(
        self, method: str, params: Json | None = None, answers: Iterable[object] = ()
    ) -> Result:
        """Send any request, except one that opens a standing stream."""
        return await self._request(method, params or {}, answers)


def _sync[**P, T](
    method: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[Any, P], T]:
    """Make a sync method of an async one. Its channel never suspends, so one step runs it."""

    @wraps(method)
    def run(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        try:
            method(self, *args, **kwargs).send(None)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]
        raise RuntimeError("A synchronous channel suspended.")

    return run


class Client(_BaseClient):
    """For sync tests, with the methods of `AsyncClient`. `def` handlers run on your thread."""

    _is_async = False

    call = _sync(AsyncClient.call)
    prompt = _sync(AsyncClient.prompt)
    read = _sync(AsyncClient.read)
    complete = _sync(AsyncClient.complete)
    tools = _sync(AsyncClient.tools)
    prompts = _sync(AsyncClient.prompts)
    resources = _sync(AsyncClient.resources)
    request = _sync(AsyncClient.request)
