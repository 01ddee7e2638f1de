"""`flask mcp stdio`: serve a local client, with the app set up."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import click
from flask import Flask, got_request_exception, request
from flask.cli import ScriptInfo, pass_script_info

from mcp_asgi import ConfigurationError, serve_stdio
from mcp_asgi.host import choose_server, named, on_threads, take_over
from mcp_asgi_flask.caller import FlaskCaller

Loader = Callable[[str], Any]


@click.group()
def mcp() -> None:
    """Serve the app's MCP server."""


@mcp.command()
@click.argument("target", required=False)
@click.option("--user", help="Act as this user: the id that the app's user loader takes.")
@click.option("--loader", help="module:function from --user to a user, for a home-made login.")
@click.option("--scope", "scopes", multiple=True, help="Grant an OAuth scope.")
@pass_script_info
def stdio(
    info: ScriptInfo,
    target: str | None,
    user: str | None,
    loader: str | None,
    scopes: tuple[str, ...],
) -> None:
    """Serve on standard input and output. TARGET is module:name, by default the mounted server."""
    take_over()  # Before the app is imported, which may print.
    app = info.load_app()
    routes = (getattr(view, "mcp_route", None) for view in app.view_functions.values())
    try:
        server = choose_server(target, [route[0] for route in routes if route], user is not None)
        load: Any = named(loader) if loader else _app_loader(app)
    except ConfigurationError as error:
        raise click.UsageError(str(error)) from error
    open_request = partial(_request, app, user, load, frozenset(scopes))
    if user is not None:
        _check_user(open_request, user, load is not None or _uses_jwt(app))
    serve_stdio(server, host=on_threads(open_request))


def _app_loader(app: Flask) -> Loader | None:
    return getattr(getattr(app, "login_manager", None), "user_callback", None)


def _uses_jwt(app: Flask) -> bool:
    return "flask-jwt-extended" in app.extensions


def _check_user(open_request: Callable[[], Any], name: str, can_load: bool) -> None:
    if not can_load:
        raise click.UsageError(
            "--user needs Flask-Login, Flask-JWT-Extended, or --loader module:function."
        )
    try:
        with open_request() as caller:
            found = caller.user is not None and getattr(caller.user, "is_authenticated", True)
    except (ValueError, LookupError) as error:
        raise click.UsageError(f"The user loader does not take {name!r}: {error!r}") from error
    if not found:
        raise click.UsageError(f"The user loader has no active user {name!r}.")


@contextmanager
def _request(
    app: Flask, name: str | None, load: Loader | None, scopes: frozenset[str]
) -> Iterator[FlaskCaller]:
    # An app context of its own, or all messages would share the `g` of one that is open.
    with app.app_context():
        headers = _jwt_header(app, name) if name is not None and _uses_jwt(app) else {}
        with app.test_request_context(method="POST", headers=headers):
            caller = FlaskCaller(app, request._get_current_object())  # type: ignore[attr-defined]
            caller.scopes = scopes
            if name is not None and load is not None:
                _log_in(caller, load(name), headers)
            elif headers:
                _verify_jwt()
            try:
                yield caller
            except Exception as problem:
                if caller.failure is not None and caller.failure.is_crash:
                    got_request_exception.send(app, exception=problem)
                raise


def _log_in(caller: FlaskCaller, user: Any, headers: dict[str, str]) -> None:
    if user is not None:
        caller.log_in(user)
        return
    for name in headers:  # The user has been deleted, so the token must go too.
        del caller.request.environ["HTTP_" + name.upper().replace("-", "_")]


def _jwt_header(app: Flask, name: str) -> dict[str, str]:
    """`jwt_required` looks at nothing but the request, so that gets a real token."""
    from flask_jwt_extended import create_access_token

    value = f"{app.config['JWT_HEADER_TYPE']} {create_access_token(name)}"
    return {app.config["JWT_HEADER_NAME"]: value.strip()}


def _verify_jwt() -> None:
    from flask_jwt_extended import verify_jwt_in_request
    from flask_jwt_extended.exceptions import UserLookupError

    with suppress(UserLookupError):  # Then there is no user, and guards refuse.
        verify_jwt_in_request(locations=["headers"])
