"""Find the server that a command line names."""

import inspect
import os
import sys
from contextlib import suppress
from functools import reduce
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any, TypeGuard
from urllib.parse import urlsplit

import click

from mcp_asgi.handlers.introspection import signature_of
from mcp_asgi.http.asgi_wrapper import AsgiApp
from mcp_asgi.protocol.errors import ConfigurationError
from mcp_asgi.protocol.jsonrpc import Json
from mcp_asgi.server.server import Server, as_server


def is_url(target: str) -> bool:
    return "://" in target


def is_legacy_sse(url: str) -> bool:
    return urlsplit(url).path.rstrip("/").endswith("/sse")


def url(target: str) -> str:
    with suppress(ValueError):
        parts = urlsplit(target)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return target
    raise click.UsageError("Expected a URL such as https://shop.example/mcp.")


def own_command(*arguments: str) -> Json:
    return {"command": sys.executable, "args": ["-m", "mcp_asgi", *arguments]}


def split(target: str) -> tuple[str, str]:
    """Return the module or file, and the attribute, which is `mcp` if none is given."""
    location, colon, attribute = target.rpartition(":")
    return (location, attribute) if colon and not target.endswith(".py") else (target, "mcp")


def load(target: str) -> Server:
    """Import a server from `package.module:name` or `path/file.py:name`."""
    if not isinstance(found := load_any(target), Server):
        raise click.UsageError(f"{target} is an ASGI app. Name the server that it mounts.")
    return found


def load_any(target: str) -> Server | AsgiApp:
    """Import a server, or an ASGI app."""
    location, attribute = split(target)
    module = _import(location)
    try:
        found: Any = reduce(getattr, attribute.split("."), module)
    except AttributeError:
        servers = [name for name, value in vars(module).items() if isinstance(value, Server)]
        servers += ["app"] if _is_asgi_app(getattr(module, "app", None)) else []
        hint = f" Did you mean {location}:{servers[0]}?" if servers else ""
        raise click.UsageError(f"{location} has no {attribute!r}.{hint}") from None
    if _is_asgi_app(found):
        return found
    try:
        return as_server(found)
    except ConfigurationError:
        if hasattr(found, "instructions"):  # It is a server, and the error is about its set-up.
            raise
        hint = " Use `flask mcp`." if hasattr(found, "wsgi_app") else ""
        problem = f"{target} is a {type(found).__name__}, not a server or an ASGI app."
        raise click.UsageError(problem + hint) from None


def _is_asgi_app(found: Any) -> TypeGuard[AsgiApp]:
    try:
        signature_of(found).bind("scope", "receive", "send")
    except TypeError, ValueError:
        return False
    return not inspect.isclass(found)


def _import(location: str) -> ModuleType:
    folder, name = os.getcwd(), location
    if location.endswith(".py"):
        if not Path(location).is_file():
            raise click.UsageError(f"There is no file {location}.")
        folder, name = str(Path(location).resolve().parent), Path(location).stem
    elif not all(part.isidentifier() for part in location.split(".")):
        raise click.UsageError(f"Expected module:name or file.py:name, not {location!r}.")
    sys.path.insert(0, folder)
    try:
        return import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise  # One of the module's own imports, for which the traceback helps.
        raise click.UsageError(f"There is no module {name!r} in or below {folder}.") from None
    except Exception as error:
        if type(error).__name__ not in ("AppRegistryNotReady", "ImproperlyConfigured"):
            raise
        raise click.UsageError(
            f"{name} needs Django set up. Use `manage.py mcp`, or its URL."
        ) from None
