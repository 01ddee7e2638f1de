"""`flask mcp stdio`: serve a local client, with the app set up."""

import click
from flask import Flask
from flask.cli import ScriptInfo, pass_script_info

from mcp_asgi import ConfigurationError, Server, serve_stdio
from mcp_asgi.host import (
    Endpoint,
    choose_server,
    in_requests,
    load_named,
    principal_from_options,
    take_over,
    try_principal,
)
from mcp_asgi_flask.mounting import mount
from mcp_asgi_flask.opener import FlaskOpener


@click.group()
def mcp() -> None:
    """Serve the app's MCP server."""


@mcp.command()
@click.argument("target", required=False)
@click.option("--user", help="Act as this user: the id that the app's user loader takes.")
@click.option("--loader", help="module:function from --user to a user, for a home-made login.")
@click.option("--scope", "scopes", multiple=True, help="Grant an OAuth scope.")
@click.option("--host", help="The host name that hooks see, such as a tenant's.")
@click.option("--param", "params", multiple=True, help="NAME=VALUE in the mount's path.")
@pass_script_info
def stdio(
    info: ScriptInfo,
    target: str | None,
    user: str | None,
    loader: str | None,
    scopes: tuple[str, ...],
    host: str | None,
    params: tuple[str, ...],
) -> None:
    """Serve on standard input and output. TARGET is module:name, by default the mounted server."""
    take_over()  # This comes before the app is imported, because that may print.
    app = info.load_app()
    try:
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
    except ConfigurationError as error:
        raise click.UsageError(str(error)) from error
    serve_stdio(server, host=in_requests(opener, principal))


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
