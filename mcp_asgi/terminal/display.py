"""What the commands print for people. A server's text is never read as markup or escapes."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import click
from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn
from rich.table import Table
from rich.text import Text

from mcp_asgi.protocol.jsonrpc import Json

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")

_errors = Console(stderr=True)
_bar = Progress(
    TextColumn("{task.description}", markup=False),
    BarColumn(),
    TaskProgressColumn(),
    console=_errors,
    transient=True,
    redirect_stdout=False,
    disable=not _errors.is_terminal,
)


def plain(text: object) -> str:
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], str(text))


def note(text: str) -> None:
    _errors.print(Text(plain(text)), soft_wrap=True)


def print_json(value: Any) -> None:
    click.echo(json.dumps(value, indent=2))


def listing(found: Json) -> None:
    resources = found["resources"] + found["resourceTemplates"]
    _table("Tool", "Arguments", found["tools"], lambda tool: _parameters(tool["inputSchema"]))
    _table("Resource", "URI", resources, lambda each: each.get("uri") or each["uriTemplate"])
    _table("Prompt", "Arguments", found["prompts"], _prompt_arguments)
    if not any(found.values()):
        note("The server offers nothing to this caller.")


def _table(kind: str, heading: str, items: list[Json], detail: Callable[[Json], str]) -> None:
    table = Table(box=box.SIMPLE_HEAD)
    for name in (kind, heading, "Description"):
        table.add_column(name, overflow="fold")
    for item in items:
        summary = item.get("description", "").strip().partition("\n")[0]
        table.add_row(*(Text(plain(cell)) for cell in (item["name"], detail(item), summary)))
    if items:
        console = Console()
        with console.capture() as captured:
            console.print(table)
        click.echo(captured.get(), nl=False)  # Unlike rich, it can write accents in any locale.


def _parameters(schema: Json) -> str:
    required = schema.get("required", ())
    fields = schema.get("properties", {}).items()
    return "\n".join(f"{name}{'?' * (name not in required)}: {_kind(f)}" for name, f in fields)


def _kind(field: Any) -> str:
    if not isinstance(field, dict):
        return "any"
    if "base64" in field.get("properties", ()):
        return "@file"
    kinds = field.get("enum") or [*map(_kind, field.get("anyOf", ()))] or field.get("type", "any")
    return kinds if isinstance(kinds, str) else " | ".join(map(str, kinds))


def _prompt_arguments(prompt: Json) -> str:
    arguments = prompt.get("arguments", ())
    return "\n".join(each["name"] + "?" * (not each.get("required")) for each in arguments)


def result(found: Json, to_stderr: bool) -> None:
    for text in texts(found):
        click.echo(plain(text.replace("\r\n", "\n")), err=to_stderr)


def texts(found: Json) -> list[str]:
    if not found.get("content") and "structuredContent" in found:
        return [json.dumps(found["structuredContent"], indent=2, ensure_ascii=False)]
    return [_block(block) for block in found.get("content", ())]


def _block(block: Json) -> str:
    inner = block.get("resource", block)
    about = inner.get("uri") or inner.get("mimeType", "")
    advice = "--output saves it" if "blob" in inner or "data" in inner else "--json shows it"
    return str(inner.get("text", f"[{block['type']} {about}: {advice}]"))


@contextmanager
def progress(name: str) -> Iterator[Any]:
    """Yield a callback that moves a bar, or that writes lines where there is no terminal."""
    task = _bar.add_task(plain(name), total=None)

    async def report(done: float, total: float | None, message: str | None) -> None:
        _bar.update(task, completed=done, total=total, description=plain(message or name))
        _bar.start()  # Only now, since a bar would draw over a debugger's prompt.
        if _bar.disable:
            note(f"{done:g}{f'/{total:g}' if total else ''} {message or ''}".strip())

    try:
        yield report
    finally:
        hide_progress()
        _bar.remove_task(task)


def hide_progress() -> None:
    """Take the bar away until the next report."""
    _bar.stop()
