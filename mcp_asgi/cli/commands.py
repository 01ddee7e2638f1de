"""The commands and their options. Each imports what it needs, so that `stdio` starts quickly."""

import json
import re
import sys
from collections.abc import Callable, Iterable
from typing import Any

import click
lazy import uvicorn

from mcp_asgi.cli import targets
from mcp_asgi.http.asgi import asgi_app
from mcp_asgi.protocol.errors import ConfigurationError
from mcp_asgi.stdio.pipes import serve_stdio, take_over
from mcp_asgi.terminal.commands import require_extra
lazy from mcp_asgi import gateway
lazy from mcp_asgi.cli import display
lazy from mcp_asgi.cli.check import examine
lazy from mcp_asgi.cli.connections import connect
lazy from mcp_asgi.cli.entries import entry
lazy from mcp_asgi.terminal.client import call_tool, list_items

_LOOPBACK = ("127.0.0.1", "::1", "localhost")
_HEADER = re.compile(r"([\w!#$%&'*+.^`|~-]+):[ \t]*([ -~]*?)[ \t]*", re.ASCII)


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except ConfigurationError as error:
            raise click.ClickException(str(error)) from error


def _read_headers(context: object, option: object, lines: Iterable[str]) -> dict[str, str]:
    matches = [_HEADER.fullmatch(line) for line in lines]
    if not all(matches):  # The message leaves the value out, as it is probably a credential.
        raise click.BadParameter("write each as 'Name: value', in ASCII and on one line.")
    return {match[1]: match[2] for match in matches if match}


_headers = click.option(
    "--header",
    "-H",
    "headers",
    multiple=True,
    callback=_read_headers,
    help="Send 'Name: value' with each request. May be repeated.",
)
_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
_path = click.option("--path", help="Where an ASGI app has the endpoint, if not at /mcp.")


def _timeout(default: float | None) -> Callable[[Callable[..., None]], Callable[..., None]]:
    kind = click.FloatRange(0, min_open=True)
    return click.option("--timeout", type=kind, default=default, help="Seconds to wait.")


@click.group(cls=_Commands)
@click.version_option(package_name="mcp-asgi")
def cli() -> None:
    """Serve, try and examine MCP servers.

    A TARGET is package.module:name or file.py:name. For `list`, `call` and `config` it may
    also be a URL, and for `list` and `call` an ASGI app that has a server mounted.
    """


@cli.command()
@click.argument("target")
def stdio(target: str) -> None:
    """Serve TARGET on standard input and output."""
    take_over()  # Before the import, which may print.
    serve_stdio(targets.load(target))


@cli.command()
@click.argument("target")
@click.option("--host", default="127.0.0.1", show_default=True)
@click.option("--port", default=8000, type=click.IntRange(1, 65535), show_default=True)
@click.option("--path", default="/mcp", show_default=True)
@click.option("--allow-origin", "origins", multiple=True, help="Let pages on this origin call.")
def serve(target: str, host: str, port: int, path: str, origins: tuple[str, ...]) -> None:
    """Serve TARGET over HTTP, with no login."""
    app = asgi_app(targets.load(target), path, auth=None, allowed_origins=origins)
    if host not in _LOOPBACK:
        click.echo(f"Warning: there is no login. Whoever reaches {host} can call.", err=True)
    address = f"[{host}]" if ":" in host else host
    click.echo(f"Serving {target} at http://{address}:{port}/{path.strip('/')}", err=True)
    uvicorn.run(app, host=host, port=port, access_log=False, lifespan="off")


@cli.command()
@click.argument("url", required=False)
@_headers
@click.option("--config", type=click.Path(exists=True, dir_okay=False), help="An mcpServers file.")
def bridge(url: str | None, headers: dict[str, str], config: str | None) -> None:
    """Be a local stdio server for a remote one, or for all those in a file."""
    take_over()
    serve_stdio(gateway.bridge(url, headers=headers, config=config))


@cli.command("list")
@click.argument("target")
@_headers
@_path
@_timeout(30)
@_json
def list_(target: str, headers: dict[str, str], path: str | None, **options: Any) -> None:
    """Show the tools, resources and prompts of TARGET."""
    require_extra()

    sys.exit(list_items(connect(target, headers, path), **options))


@cli.command()
@click.argument("target")
@click.argument("tool")
@click.argument("arguments", nargs=-1)
@_headers
@_path
@_timeout(None)
@_json
@click.option("--output", "-o", help="Save the result's file or text to this file or folder.")
def call(
    target: str,
    tool: str,
    arguments: tuple[str, ...],
    headers: dict[str, str],
    path: str | None,
    **options: Any,
) -> None:
    """Call a TOOL with name=value or name=@file ARGUMENTS, or with one JSON object."""
    require_extra()

    sys.exit(call_tool(connect(target, headers, path), tool, arguments, **options))


@cli.command()
@click.argument("target", nargs=-1, required=True)
@_headers
@click.option("--name", help="The entry's name.")
@click.option("--bridge", "bridged", is_flag=True, help="For a client that has only stdio.")
def config(
    target: tuple[str, ...], headers: dict[str, str], name: str | None, bridged: bool
) -> None:
    """Print the mcpServers entry for TARGET, or for a command given after `--`."""
    found_name, found = entry(target, headers, bridged)
    _print_json({"mcpServers": {name or found_name: found}})


@cli.command()
@click.argument("url")
@_headers
@_timeout(5)
@_json
def check(url: str, headers: dict[str, str], timeout: float, as_json: bool) -> None:
    """Examine the deployment at URL, without calling any tool. Exit with 1 if it has a fault."""
    findings = [each._asdict() for each in examine(targets.url(url), headers, timeout)]
    (_print_json if as_json else display.findings)(findings)
    sys.exit(1 if any(each["status"] == "fail" for each in findings) else 0)


def _print_json(value: Any) -> None:
    click.echo(json.dumps(value, indent=2))
