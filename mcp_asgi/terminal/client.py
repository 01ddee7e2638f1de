"""List and call with the official SDK's client, so that a developer sees what a client sees."""

import asyncio
import difflib
import logging
import warnings
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple

import click
from mcp import Client
from mcp.shared.exceptions import MCPDeprecationWarning, MCPError

from mcp_asgi.protocol.errors import INVALID_PARAMS, ConfigurationError
from mcp_asgi.protocol.jsonrpc import Json
from mcp_asgi.terminal import display, questions, saving
from mcp_asgi.terminal.arguments import parse_arguments
from mcp_asgi.terminal.stdout import stdout_to_stderr
from mcp_asgi.terminal.tasks import FollowTasks

SUCCEEDED, FAILED, MISUSED, INTERRUPTED = 0, 1, 2, 130

_LISTS = {
    "tools": ("tools", "list_tools"),
    "resources": ("resources", "list_resources"),
    "resourceTemplates": ("resources", "list_resource_templates"),
    "prompts": ("prompts", "list_prompts"),
}


class Connection(NamedTuple):
    transport: Any  # It yields the SDK's pair of streams.
    explain: Callable[[BaseException], str]  # Says why a request failed, and what to try.
    mode: str = "auto"


def list_items(connection: Connection, *, as_json: bool, timeout: float | None) -> int:
    """Print the tools, resources and prompts, and return the exit status."""

    def command() -> int:
        found = _run(connection, timeout, _list_all)
        (display.print_json if as_json else display.listing)(found)
        return SUCCEEDED

    return _exit_status(command)


def call_tool(
    connection: Connection,
    name: str,
    words: Sequence[str],
    *,
    as_json: bool,
    timeout: float | None,
    output: str | None,
) -> int:
    """Call a tool, print or save its result, and return the exit status."""

    def command() -> int:
        if output is not None:
            saving.check(output, as_json)  # Afterwards the result would be lost.
        result = _run(connection, timeout, lambda client: _call(client, name, words))
        failed = bool(result.get("isError"))
        unsaved = result if failed or output is None else saving.save(result, output)
        if as_json:
            display.print_json(result)
        else:
            display.result(unsaved, to_stderr=failed or output == "-")
        return FAILED if failed else SUCCEEDED

    return _exit_status(command)


def _exit_status(command: Callable[[], int]) -> int:
    try:
        return command()
    except click.ClickException as error:
        display.note(f"Error: {error.message}")
        return MISUSED if isinstance(error, click.UsageError) else FAILED
    except KeyboardInterrupt:
        return INTERRUPTED


def _run(
    connection: Connection, timeout: float | None, work: Callable[[Client], Awaitable[Json]]
) -> Json:
    """Connect, do the work, and turn whatever goes wrong into a message."""

    async def connected() -> Json:
        client = Client(
            connection.transport,
            mode=connection.mode,
            elicitation_callback=questions.ask,
            logging_callback=_log,
            log_level="info",
            extensions=[FollowTasks()],
        )
        async with asyncio.timeout(timeout), client:
            return await work(client)

    warnings.simplefilter("ignore", MCPDeprecationWarning)
    logging.getLogger("client").setLevel(logging.ERROR)  # The SDK warns of each unlisted tool.
    try:
        with stdout_to_stderr():
            return asyncio.run(connected())
    except Exception as error:
        problem: BaseException = error
        while isinstance(problem, BaseExceptionGroup):
            problem = problem.exceptions[0]
        if isinstance(problem, click.ClickException):
            raise problem from None
        if isinstance(problem, ConfigurationError):
            raise click.ClickException(str(problem)) from problem
        if isinstance(problem, TimeoutError):
            late = "There was no answer in time. --timeout sets the limit."
            raise click.ClickException(late) from None
        raise click.ClickException(connection.explain(problem)) from problem


async def _log(params: Any) -> None:
    display.note(f"{params.level}: {params.data}")


def _dump(model: Any) -> Json:
    return dict(model.model_dump(mode="json", by_alias=True, exclude_none=True))


async def _list_all(client: Client) -> Json:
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


async def _call(client: Client, name: str, words: Sequence[str]) -> Json:
    """A tool that is not listed is tried too. If a guard hides it, the server then says so."""
    schemas = {tool["name"]: tool["inputSchema"] for tool in await _list(client, "tools")}
    arguments = parse_arguments(words, schemas.get(name))
    try:
        with display.progress(name) as report:
            return _dump(await client.call_tool(name, arguments, progress_callback=report))
    except MCPError as error:
        if name in schemas or error.code != INVALID_PARAMS:
            raise
    nearest = difflib.get_close_matches(name, schemas, 1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    raise click.ClickException(f"The server has no tool {name!r} for this caller.{hint}")
