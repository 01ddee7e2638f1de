"""What `check` prints."""

import click

from mcp_asgi.protocol.jsonrpc import Json
from mcp_asgi.terminal.display import plain

_COLOURS = {"ok": "green", "skip": "blue", "warn": "yellow", "fail": "red"}


def findings(found: list[Json]) -> None:
    for each in found:
        status = click.style(f"{each['status'].upper():4}", fg=_COLOURS[each["status"]])
        click.echo(f"{status}  {each['topic']:11} {_line(each['detail'])}")
        if each["fix"]:
            click.echo(f"{'':6}{'fix':11} {each['fix']}")


def _line(text: str) -> str:
    return plain(text).replace("\n", "\\n")
