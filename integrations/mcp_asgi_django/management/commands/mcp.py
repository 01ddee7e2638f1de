"""`manage.py mcp`: list the tools, call one, or serve a local client, with the project set up."""

import sys
from typing import Any

from django.apps import apps
from django.contrib.auth import get_user_model
from django.contrib.sessions.backends.signed_cookies import SessionStore
from django.core.management import BaseCommand, CommandError, CommandParser

from mcp_asgi import ConfigurationError, Server, serve_stdio
from mcp_asgi.host import (
    MessageRunner,
    call_in_app,
    choose_server,
    in_requests,
    list_in_app,
    principal_from_options,
    split_target,
    stdout_to_stderr,
    take_over,
    try_principal,
)
from mcp_asgi_django.checks import mounts
from mcp_asgi_django.opener import DjangoOpener


class Command(BaseCommand):
    help = "List an MCP server's tools, call one, or serve on standard input and output."
    requires_system_checks = ()  # They import the URLconf, which may print.

    def add_arguments(self, parser: CommandParser) -> None:
        add = parser.add_argument
        add("action", choices=["list", "call", "stdio"])
        add(
            "words",
            nargs="*",
            metavar="WORD",
            help="The server as module:name, by default the mounted one. For call, then the "
            "tool, and its arguments as name=value, name=@file or a JSON object.",
        )
        add("--user", help="Act as the user who logs in with this name.")
        add("--scope", action="append", default=[], help="Grant an OAuth scope.")
        add("--host", help="The host name that middleware sees, such as a tenant's.")
        add("--param", action="append", default=[], help="NAME=VALUE in the mount's path.")
        add("--json", action="store_true", help="Print JSON.")
        add("--timeout", type=float, help="Seconds to wait.")
        add("--output", "-o", help="Save the call's file or text to this file or folder.")
        # Otherwise an optional positional argument cannot come after an option.
        parser.parse_args = parser.parse_intermixed_args  # type: ignore[method-assign]

    def handle(self, *, action: str, words: list[str], **options: Any) -> None:
        try:
            status = _run(action, words, options)
        except ConfigurationError as error:
            raise CommandError(error, returncode=2) from error
        if status:
            sys.exit(status)


def _run(action: str, words: list[str], options: dict[str, Any]) -> int:
    shown = {"as_json": options["json"], "timeout": options["timeout"]}
    if action == "call":
        target, call = split_target(words)
        return call_in_app(*_open(target, options), call, output=options["output"], **shown)
    if len(words) > 1 or options["output"]:
        raise ConfigurationError("A tool, its arguments and --output go with `mcp call`.")
    target = words[0] if words else None
    if action == "list":
        return list_in_app(*_open(target, options), **shown)
    take_over()
    server, runner = _open(target, options)
    serve_stdio(server, host=runner)
    return 0


@stdout_to_stderr()
def _open(target: str | None, options: dict[str, Any]) -> tuple[Server, MessageRunner]:
    """Return the server, and what runs each of its messages in a request for the user."""
    user, scopes, host, params = (options[name] for name in ("user", "scope", "host", "param"))
    if user is not None and not apps.is_installed("django.contrib.auth"):
        raise ConfigurationError("--user needs django.contrib.auth in INSTALLED_APPS.")
    paths = {mount.endpoint: mount.template for mount in mounts()}
    server = choose_server(target, paths)
    named = principal_from_options(
        server, paths, user=user, scopes=scopes, host=host, params=params
    )
    # The name is looked up inside a request, as each tenant may have users of its own.
    principal = try_principal(DjangoOpener(load_user=_load_by_name), named)
    opener = DjangoOpener(session=SessionStore())  # This session lasts as long as the process.
    return server, in_requests(opener, principal)


def _load_by_name(name: str) -> object:
    model: Any = get_user_model()
    return model._default_manager.get_by_natural_key(name)
