"""`manage.py mcp stdio`: serve a local client, with the project set up."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from django.apps import apps
from django.conf import settings
from django.contrib.auth import get_user_model
from django.contrib.sessions.backends.signed_cookies import SessionStore
from django.core import signals
from django.core.handlers.wsgi import WSGIRequest
from django.core.management import BaseCommand, CommandError, CommandParser
from django.utils.functional import SimpleLazyObject

from mcp_asgi import ConfigurationError, serve_stdio
from mcp_asgi.host import choose_server, on_threads, take_over
from mcp_asgi_django.caller import DjangoCaller
from mcp_asgi_django.checks import mounts


class Command(BaseCommand):
    help = "Serve an MCP server on standard input and output."
    requires_system_checks = ()  # They import the URLconf, which may print.

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("transport", choices=["stdio"])
        parser.add_argument("target", nargs="?", help="module:name. By default, the mounted one.")
        parser.add_argument("--user", help="Act as the user who logs in with this name.")
        parser.add_argument("--scope", action="append", default=[], help="Grant an OAuth scope.")
        # Else an optional positional argument cannot come after an option.
        parser.parse_args = parser.parse_intermixed_args  # type: ignore[method-assign]

    def handle(self, *, target: str | None, user: str | None, scope: list[str], **_: Any) -> None:
        take_over()
        try:
            endpoints = [mount.endpoint for mount in mounts()]
            server = choose_server(target, endpoints, user is not None)
        except ConfigurationError as error:
            raise CommandError(error) from error
        pk = None if user is None else _find(user).pk
        session = SessionStore()  # It lasts as long as the connection, and is never saved.
        serve_stdio(server, host=on_threads(partial(_request, pk, frozenset(scope), session)))


def _find(name: str) -> Any:
    if not apps.is_installed("django.contrib.auth"):
        raise CommandError("--user needs django.contrib.auth in INSTALLED_APPS.")
    model: Any = get_user_model()
    try:
        user = model._default_manager.get_by_natural_key(name)
    except model.DoesNotExist:
        raise CommandError(f"No user has the {model.USERNAME_FIELD} {name!r}.") from None
    if not user.is_active:
        raise CommandError(f"The user {name!r} is not active.")
    return user


def _load(pk: Any) -> Any:
    """The user as they are now: a permission that is taken away counts from the next message."""
    from django.contrib.auth.models import AnonymousUser

    user = None if pk is None else get_user_model()._default_manager.filter(pk=pk).first()
    return user if user is not None and user.is_active else AnonymousUser()


@contextmanager
def _request(pk: Any, scopes: frozenset[str], session: Any) -> Iterator[DjangoCaller]:
    hosts = (host.lstrip(".") for host in settings.ALLOWED_HOSTS if host != "*")
    environ = {
        "REQUEST_METHOD": "POST",
        "HTTP_HOST": next(hosts, "localhost"),
        "REMOTE_ADDR": "127.0.0.1",
        "SERVER_PORT": "80",
        "wsgi.url_scheme": "http",
        "wsgi.input": io.BytesIO(),
    }
    # These two signals are what recycles database connections.
    signals.request_started.send(Command, environ=environ)
    caller = DjangoCaller(WSGIRequest(environ), {})
    try:
        caller.request.session, caller.scopes = session, scopes
        if apps.is_installed("django.contrib.auth"):
            caller.log_in(SimpleLazyObject(lambda: _load(pk)))
        yield caller
    except Exception:
        if caller.failure is not None and caller.failure.is_crash:
            signals.got_request_exception.send(None, request=caller.request)
        raise
    finally:
        signals.request_finished.send(Command)
