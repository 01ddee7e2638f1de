"""`manage.py mcp stdio`: serve a local client, with the project set up."""

from typing import Any

from django.apps import apps
from django.contrib.auth import get_user_model
from django.contrib.sessions.backends.signed_cookies import SessionStore
from django.core.management import BaseCommand, CommandError, CommandParser

from mcp_asgi import ConfigurationError, serve_stdio
from mcp_asgi.host import (
    choose_server,
    in_requests,
    principal_from_options,
    take_over,
    try_principal,
)
from mcp_asgi_django.checks import mounts
from mcp_asgi_django.opener import DjangoOpener


class Command(BaseCommand):
    help = "Serve an MCP server on standard input and output."
    requires_system_checks = ()  # They import the URLconf, which may print.

    def add_arguments(self, parser: CommandParser) -> None:
        add = parser.add_argument
        add("transport", choices=["stdio"])
        add("target", nargs="?", help="module:name. By default, the mounted one.")
        add("--user", help="Act as the user who logs in with this name.")
        add("--scope", action="append", default=[], help="Grant an OAuth scope.")
        add("--host", help="The host name that middleware sees, such as a tenant's.")
        add("--param", action="append", default=[], help="NAME=VALUE in the mount's path.")
        # Otherwise an optional positional argument cannot come after an option.
        parser.parse_args = parser.parse_intermixed_args  # type: ignore[method-assign]

    def handle(
        self,
        *,
        target: str | None,
        user: str | None,
        scope: list[str],
        host: str | None,
        param: list[str],
        **_: Any,
    ) -> None:
        take_over()
        if user is not None and not apps.is_installed("django.contrib.auth"):
            raise CommandError("--user needs django.contrib.auth in INSTALLED_APPS.")
        try:
            paths = {mount.endpoint: mount.template for mount in mounts()}
            server = choose_server(target, paths)
            named = principal_from_options(
                server, paths, user=user, scopes=scope, host=host, params=param
            )
            # The name is looked up inside a request, as each tenant may have users of its own.
            principal = try_principal(DjangoOpener(load_user=_load_by_name), named)
        except ConfigurationError as error:
            raise CommandError(error) from error
        opener = DjangoOpener(session=SessionStore())  # This session lasts as long as the process.
        serve_stdio(server, host=in_requests(opener, principal))


def _load_by_name(name: str) -> object:
    model: Any = get_user_model()
    return model._default_manager.get_by_natural_key(name)
