"""Put a tool's question to the person at the terminal."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import click
from mcp_types import ElicitResult

from mcp_asgi.protocol.jsonrpc import Json
from mcp_asgi.terminal import display
from mcp_asgi.terminal.arguments import parse_value


async def ask(context: Any, params: Any) -> ElicitResult:
    """Ctrl-C, or the end of the input, cancels the question."""
    question = params.model_dump(mode="json", by_alias=True, exclude_none=True)
    display.hide_progress()
    with _interruptible(), suppress(click.Abort):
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


@contextmanager
def _interruptible() -> Iterator[None]:
    """asyncio's handler of Ctrl-C waits for the loop, which a prompt blocks."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)


def _prompt_field(name: str, field: Json, required: bool) -> Any:
    label = display.plain(field.get("title", name))
    if field.get("type") == "boolean":
        return click.confirm(label, bool(field.get("default")))
    if choices := _choices(field.get("items", field)):
        label += display.plain(f" ({', '.join(map(str, choices))})")
    if "default" in field:
        label += display.plain(f" [{field['default']}]")
    return click.prompt(
        label,
        None if required else "",
        show_default=False,
        value_proc=lambda text: _checked(text, field) if text else None,
    )


def _choices(field: Json) -> list[Any]:
    titled = field.get("oneOf") or field.get("anyOf") or ()
    return field.get("enum") or [each["const"] for each in titled if "const" in each]


def _checked(text: str, field: Json) -> Any:
    """Raise click's error for a typing mistake, so that it asks again."""
    if field.get("type") == "array":
        listed = parse_value(text, field)
        parts = listed if isinstance(listed, list) else [each.strip() for each in text.split(",")]
        return [_checked(each, field.get("items", {})) for each in parts]
    if field.get("type") in ("integer", "number"):
        return click.INT(text) if field["type"] == "integer" else click.FLOAT(text)
    if (choices := _choices(field)) and text not in choices:
        raise click.BadParameter("choose one of those in brackets.")
    return text
