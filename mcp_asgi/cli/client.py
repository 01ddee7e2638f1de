"""`list` and `call`, on the official SDK's client. A module runs in a child, over stdio."""

import asyncio
import difflib
import json
import logging
import os
import sys
import warnings
from collections.abc import Awaitable, Callable, Sequence
from contextlib import redirect_stdout, suppress
from functools import partial
from typing import Any

import click
import httpx2
from mcp import Client, StdioServerParameters
from mcp.shared.exceptions import MCPDeprecationWarning
from mcp_types import ElicitResult

from mcp_asgi.cli import display, targets
from mcp_asgi.gateway.errors import root_cause
from mcp_asgi.gateway.url import open_streams
from mcp_asgi.protocol.jsonrpc import Json

_LISTS = {
    "tools": ("tools", "list_tools"),
    "resources": ("resources", "list_resources"),
    "resourceTemplates": ("resources", "list_resource_templates"),
    "prompts": ("prompts", "list_prompts"),
}


def run(
    target: str,
    headers: dict[str, str],
    timeout: float | None,
    work: Callable[[Client], Awaitable[Json]],
) -> Json:
    """Connect, do the work, and turn whatever goes wrong into a message."""
    statuses: list[int] = []

    async def connected() -> Json:
        async with asyncio.timeout(timeout), _connect(target, headers, statuses) as client:
            return await work(client)

    if headers and not targets.is_url(target):
        raise click.UsageError("--header goes with a URL, which starts with http:// or https://.")
    warnings.simplefilter("ignore", MCPDeprecationWarning)
    logging.basicConfig(handlers=[display.WarningHandler()])
    try:
        return asyncio.run(connected())
    except Exception as error:
        problem = root_cause(error)
        if isinstance(problem, click.ClickException):
            raise problem from None
        raise click.ClickException(display.plain(_reason(problem, statuses))) from problem


def _reason(problem: BaseException, statuses: list[int]) -> str:
    if isinstance(problem, TimeoutError):
        return "There was no answer in time. --timeout sets the limit."
    reason = str(problem) or type(problem).__name__
    if isinstance(problem, httpx2.TransportError):
        return f"Cannot reach the server: {reason}"
    if isinstance(problem, httpx2.HTTPStatusError):  # Its text has the URL, which may hold a key.
        reason = "The server refused"
    if statuses and statuses[-1] == 401:
        return "The server wants a login (401). Pass --header 'Authorization: Bearer <token>'."
    if statuses and statuses[-1] >= 300:
        return f"{reason} (HTTP {statuses[-1]}). `mcp-asgi check` may tell why."
    return reason


def _connect(target: str, headers: dict[str, str], statuses: list[int]) -> Client:
    """Return a client that has not connected yet. HTTP statuses are appended to `statuses`."""
    client = partial(Client, elicitation_callback=_ask, logging_callback=_log, log_level="info")
    if not targets.is_url(target):
        command = targets.own_command("stdio", target)
        return client(StdioServerParameters(**command, env=dict(os.environ)))
    legacy = targets.is_legacy_sse(targets.url(target))

    async def record_status(response: httpx2.Response) -> None:
        if legacy or response.request.method == "POST":
            statuses.append(response.status_code)

    http = httpx2.AsyncClient(headers=headers, timeout=httpx2.Timeout(None, connect=30))
    http.event_hooks["response"].append(record_status)
    streams = open_streams(target, http, legacy_sse=legacy)
    return client(streams, mode="legacy" if legacy else "auto")


def _dump(model: Any) -> Json:
    return dict(model.model_dump(mode="json", by_alias=True, exclude_none=True))


async def list_all(client: Client) -> Json:
    return {kind: await _list(client, kind) for kind in _LISTS}


async def _list(client: Client, kind: str) -> list[Json]:
    capability, method = _LISTS[kind]
    found: list[Json] = []
    cursors: list[str | None] = [None]
    while getattr(client.server_capabilities, capability) is not None:
        page = _dump(await getattr(client, method)(cursor=cursors[-1]))
        found += page[kind]
        if page.get("nextCursor") in cursors:
            break
        cursors.append(page["nextCursor"])
    return found


async def call(client: Client, name: str, words: Sequence[str]) -> Json:
    schemas = {tool["name"]: tool["inputSchema"] for tool in await _list(client, "tools")}
    if name not in schemas:
        nearest = difflib.get_close_matches(name, schemas, 1)
        hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
        raise click.ClickException(f"The server lists no tool {name!r}.{hint}")
    arguments = _parse_arguments(words, schemas[name].get("properties", {}))
    with display.progress(name) as report:
        return _dump(await client.call_tool(name, arguments, progress_callback=report))


def _parse_arguments(words: Sequence[str], fields: Json) -> Json:
    arguments: Json = {}
    for word in words:
        name, equals, text = word.partition("=")
        if word.lstrip().startswith("{"):
            try:
                arguments |= json.loads(word)
            except ValueError as error:
                raise click.UsageError(f"The arguments are not valid JSON: {error}") from None
        elif equals:
            arguments[name] = _parse_value(text, fields.get(name, {}))
        else:
            raise click.UsageError(f"Expected name=value or a JSON object, not {word!r}.")
    return arguments


def _parse_value(text: str, schema: Json) -> Any:
    """Keep a string wherever the schema allows one, so that `zip=01234` keeps its zero."""
    kinds = [each.get("type", ()) for each in schema.get("anyOf", [schema])]
    if not any("string" in kind for kind in kinds):
        with suppress(ValueError):
            return json.loads(text)
    return text


async def _log(params: Any) -> None:
    display.note(f"{params.level}: {params.data}")


async def _ask(context: Any, params: Any) -> ElicitResult:
    """Put a question to the person at the terminal. Without input, it is cancelled."""
    question = _dump(params)
    # Even with err=True, click's prompts write a little to standard output.
    with display.paused(), redirect_stdout(sys.stderr), suppress(click.Abort):
        display.note(f"{question['message']} {question.get('url', '')}".strip())
        if "url" in question:
            return ElicitResult(action="accept" if click.confirm("Done?") else "decline")
        form = question["requestedSchema"]
        given = {
            name: _prompt_field(name, field, name in form.get("required", ()))
            for name, field in form.get("properties", {}).items()
        }
        content = {name: value for name, value in given.items() if value is not None}
        return ElicitResult(action="accept", content=content)
    return ElicitResult(action="cancel")


def _prompt_field(name: str, field: Json, required: bool) -> Any:
    choices = f" ({', '.join(map(str, field['enum']))})" if "enum" in field else ""
    label = display.plain(field.get("title", name) + choices)
    if field.get("type") == "boolean":
        return click.confirm(label, bool(field.get("default")))
    text = click.prompt(label, None if required else "", show_default=False)
    return _parse_value(text, field) if text else None
