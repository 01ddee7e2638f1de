"""The commands and their options."""

import click

from mcp_asgi.cli import targets
from mcp_asgi.transports.stdio import serve_stdio, take_over


@click.group()
def cli() -> None:
    """Serve, try and examine MCP servers."""


@cli.command()
@click.argument("target")
def stdio(target: str) -> None:
    """Serve TARGET on standard input and output."""
    take_over()  # Before the import, which may print.
    serve_stdio(targets.load(target))


@cli.command()
@click.argument("url", required=False)
@click.option("--header", "headers", multiple=True)
@click.option("--config")
def bridge(url: str | None, headers: tuple[str, ...], config: str | None) -> None:
    """Be a local stdio server for remote ones."""
    from mcp_asgi import gateway

    pairs = {name.strip(): value.strip() for name, _, value in (h.partition(":") for h in headers)}
    serve_stdio(gateway.bridge(url, headers=pairs, config=config))
