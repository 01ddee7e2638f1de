"""`flask mcp`: list the tools, call one, or serve a local client, with the app set up."""

import sys
from collections.abc import Callable
from typing import Any

import click
from flask import Flask
from flask.cli import ScriptInfo

from mcp_asgi import ConfigurationError, Server, serve_stdio
from mcp_asgi.host import (
    Endpoint,
    MessageRunner,
    call_in_app,
    choose_server,
    in_requests,
    list_in_app,
    load_named,
    principal_from_options,
    split_target,
    stdout_to_stderr,
    take_over,
    try_principal,
)
from mcp_asgi_flask.mounting import mount
from mcp_asgi_flask.opener import FlaskOpener

_CALLER_OPTIONS = (
    click.option("--user", help="Act as this user: the id that the app's user loader takes."),
    click.option("--loader", help="module:function from --user to a user, for a home-made login."),
    click.option("--scope", "scopes", multiple=True, help="Grant an OAuth scope."),
    click.option("--host", help="The host name that hooks see, such as a tenant's."),
    click.option("--param", "params", multiple=True, help="NAME=VALUE in the mount's path."),
)
_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
_timeout = click.option("--timeout", type=float, help="Seconds to wait.")


def _caller_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_CALLER_OPTIONS):
        command = option(command)
    return command


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except ConfigurationError as error:
            raise click.UsageError(str(error)) from error


@click.group(cls=_Commands)
def mcp() -> None:
    """Try or serve the app's MCP server. A TARGET is module:name, by default the mounted one."""


@mcp.command("list")
@click.argument("target", required=False)
@_caller_options
@_json
@_timeout
def list_(target: str | None, as_json: bool, timeout: float | None, **caller: Any) -> None:
    """Show the tools, resources and prompts that the user has."""
    sys.exit(list_in_app(*_open(target, **caller), as_json=as_json, timeout=timeout))


@mcp.command()
@click.argument("words", nargs=-1, metavar="[TARGET] TOOL [ARGUMENTS]...")
@_caller_options
@_json
@_timeout
@click.option("--output", "-o", help="Save the result's file or text to this file or folder.")
def call(
    words: tuple[str, ...], as_json: bool, timeout: float | None, output: str | None, **caller: Any
) -> None:
    """Call a TOOL with name=value or name=@file ARGUMENTS, or with one JSON object."""
    target, rest = split_target(words)
    server, runner = _open(target, **caller)
    sys.exit(call_in_app(server, runner, rest, as_json=as_json, timeout=timeout, output=output))


@mcp.command()
@click.argument("target", required=False)
@_caller_options
def stdio(target: str | None, **caller: Any) -> None:
    """Serve on standard input and output."""
    take_over()  # This comes before the app is imported, because that may print.
    server, runner = _open(target, **caller)
    serve_stdio(server, host=runner)


@stdout_to_stderr()
def _open(
    target: str | None,
    user: str | None,
    loader: str | None,
    scopes: tuple[str, ...],
    host: str | None,
    params: tuple[str, ...],
) -> tuple[Server, MessageRunner]:
    """Return the server, and what runs each of its messages in a request for the user."""
    app = click.get_current_context().ensure_object(ScriptInfo).load_app()
    server = choose_server(target, _mounts(app))
    opener = FlaskOpener(app, load_user=load_named(loader) if loader else None)
    if user is not None and not opener.can_load_users:
        raise ConfigurationError(
            "--user needs Flask-Login, Flask-JWT-Extended, or --loader module:function."
        )
    _ensure_mounted(app, server, params)
    principal = principal_from_options(
        server, _mounts(app), user=user, scopes=scopes, host=host, params=params
    )
    try_principal(opener, principal)
    return server, in_requests(opener, principal)


def _mounts(app: Flask) -> dict[Endpoint, str]:
    """The app's endpoints, each with its main path."""
    found: dict[Endpoint, str] = {}
    for name, view in app.view_functions.items():
        if route := getattr(view, "mcp_route", None):
            found.setdefault(route[0], next(app.url_map.iter_rules(name)).rule)
    return found


def _ensure_mounted(app: Flask, server: Server, params: tuple[str, ...]) -> None:
    """Flask serves only its routes. One that is added here is on no network."""
    if not any(endpoint.mcp is server for endpoint in _mounts(app)):
        names = dict.fromkeys(param.partition("=")[0] for param in params)
        path = "/mcp-stdio" + "".join(f"/<{name}>" for name in names if name.isidentifier())
        mount(app, server, path, auth=None, name="mcp_stdio")
