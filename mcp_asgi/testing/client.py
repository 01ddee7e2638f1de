"""`AsyncClient`, and `Client`, which is the same over channels that never suspend."""

import base64
import json
from collections.abc import Callable, Coroutine, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

from mcp_asgi.protocol import versions
from mcp_asgi.protocol.jsonrpc import Json
from mcp_asgi.testing.answers import Script
from mcp_asgi.testing.channels import channel_for
from mcp_asgi.testing.wire import CAPABILITIES, Wire

P = ParamSpec("P")
T = TypeVar("T")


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
    """A handler's own {"result": …} is repeated whole in the text. A wrapper is left out there."""
    with suppress(ValueError):
        if json.loads(text) == data:
            return False
    return isinstance(data, dict) and list(data) == ["result"]


class _Base:
    _is_async: bool

    def __init__(
        self,
        target: Any,
        path: str = "/mcp",
        *,
        version: str = versions.STATELESS,
        user: Any = None,
        headers: Mapping[str, str] | None = None,
        capabilities: Json = CAPABILITIES,
    ) -> None:
        """`target` is a server, or a test client for an app that has one mounted at `path`."""
        channel = channel_for(target, path, user, self._is_async)
        self._wire = Wire(channel, path, version, dict(headers or {}), capabilities)

    async def _request(self, method: str, params: Json, answers: Iterable[Any] = ()) -> Result:
        script = Script(answers)
        raw = await self._wire.request(method, params, script)
        if not raw.get("isError"):  # Else the error is what the test should get to see.
            script.check_used()
        progress, logs = (
            script.heard["notifications/progress"],
            script.heard["notifications/message"],
        )
        return Result(raw, progress, logs, script.asked)


class AsyncClient(_Base):
    """For async tests. A JSON-RPC error or a refusal raises `McpError`, with the HTTP status."""

    _is_async = True

    async def call(
        self, name: str, arguments: Json | None = None, /, answers: Iterable[Any] = (), **more: Any
    ) -> Result:
        """Call a tool. Its questions get `answers`, in order."""
        params = {"name": name, "arguments": (arguments or {}) | more}
        return await self._request("tools/call", params, answers)

    async def prompt(
        self, name: str, arguments: Json | None = None, /, answers: Iterable[Any] = (), **more: Any
    ) -> Result:
        params = {"name": name, "arguments": (arguments or {}) | more}
        return await self._request("prompts/get", params, answers)

    async def read(self, uri: str, answers: Iterable[Any] = ()) -> Result:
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
        return await self._wire.listed("tools/list", "tools")

    async def prompts(self) -> dict[str, Json]:
        """The prompts, by name."""
        return await self._wire.listed("prompts/list", "prompts")

    async def resources(self) -> dict[str, Json]:
        """The resources and the templates, by URI."""
        listed = self._wire.listed
        fixed = await listed("resources/list", "resources", "uri")
        return fixed | await listed("resources/templates/list", "resourceTemplates", "uriTemplate")

    async def request(
        self, method: str, params: Json | None = None, answers: Iterable[Any] = ()
    ) -> Result:
        """Send any request that has an end."""
        return await self._request(method, params or {}, answers)


def _plain(
    method: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[Any, P], T]:
    @wraps(method)
    def run(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        try:
            method(self, *args, **kwargs).send(None)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]
        raise RuntimeError("A synchronous channel suspended.")

    return run


class Client(_Base):
    """For sync tests, with the methods of `AsyncClient`. `def` handlers run on your thread."""

    _is_async = False

    call = _plain(AsyncClient.call)
    prompt = _plain(AsyncClient.prompt)
    read = _plain(AsyncClient.read)
    complete = _plain(AsyncClient.complete)
    tools = _plain(AsyncClient.tools)
    prompts = _plain(AsyncClient.prompts)
    resources = _plain(AsyncClient.resources)
    request = _plain(AsyncClient.request)
