"""System checks for settings that would break a mounted endpoint."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import product
from typing import Any, NamedTuple

from django.conf import settings
from django.core import checks
from django.urls import LocalePrefixPattern, Resolver404, URLPattern, URLResolver, get_resolver
from django.utils.module_loading import import_string
from django.utils.regex_helper import normalize

from mcp_asgi import ConfigurationError
from mcp_asgi.host import Endpoint
from mcp_asgi_django.caller import atomic_aliases

_AUTH = "django.contrib.auth.middleware.AuthenticationMiddleware"
_CORS = "corsheaders.middleware.CorsMiddleware"
_SESSION_GUARDS = ("django.contrib.auth.decorators", "django.contrib.admin.views.decorators")
# One of these fits each of Django's path converters.
_EXAMPLE_VALUES = ("00000000-0000-4000-8000-000000000000", "987654321")


class MountedUrl(NamedTuple):
    endpoint: Endpoint
    patterns: list[Any]  # From the root of the URLconf down to the endpoint's own.

    @property
    def path(self) -> str:
        return "/" + "".join(str(each).removeprefix("^") for each in self.patterns)

    @property
    def template(self) -> str:
        """The path with a plain `<name>` for each parameter, also where a regex declares it."""
        parts = (normalize(each.regex.pattern)[0] for each in self.patterns)
        return "/" + "".join(text % {name: f"<{name}>" for name in names} for text, names in parts)

    def example(self) -> str | None:
        """A path that these patterns match, unless their parameters are too particular."""
        parts = [_example(pattern) for pattern in self.patterns]
        return None if None in parts else "/" + "".join(map(str, parts))


def _example(pattern: Any) -> str | None:
    text, names = normalize(pattern.regex.pattern)[0]
    choices = product(_EXAMPLE_VALUES, repeat=len(names))
    paths = (text % dict(zip(names, values, strict=True)) for values in choices)
    return next(filter(pattern.match, paths), None)


def mounts() -> list[MountedUrl]:
    """The endpoints in the URLconf, each at its main path."""
    found: dict[Endpoint, MountedUrl] = {}
    if getattr(settings, "ROOT_URLCONF", None):
        for mount in _walk(get_resolver().url_patterns, []):
            found.setdefault(mount.endpoint, mount)
    return list(found.values())


def _walk(entries: Iterable[Any], above: list[Any]) -> Iterator[MountedUrl]:
    for entry in entries:
        if isinstance(entry, URLResolver):
            yield from _walk(entry.url_patterns, [*above, entry.pattern])
        elif endpoint := getattr(getattr(entry, "callback", None), "mcp_endpoint", None):
            yield MountedUrl(endpoint, [*above, entry.pattern])


def with_checks(endpoint: Endpoint, patterns: list[URLPattern]) -> list[URLPattern]:
    """Have Django's check of these patterns run ours.

    A check that is registered as late as the URLconf's import would miss its turn.
    """
    first: Any = patterns[0]
    usual = first.check
    first.check = lambda: [*usual(), *_check(endpoint)]
    return patterns


def _check(endpoint: Endpoint) -> Iterator[checks.CheckMessage]:
    for mount in mounts():
        if mount.endpoint is endpoint:
            for test in (_registrations, _shadowed, _login, _language, _prepend_www, _cors, _tasks):
                yield from test(mount)


def _registrations(mount: MountedUrl) -> Iterator[checks.CheckMessage]:
    server = mount.endpoint.server
    for id, check in (("mcp.E001", server.check), ("mcp.E003", server.prepare)):
        try:
            check()
        except ConfigurationError as error:
            yield checks.Error(str(error), obj=mount.path, id=id)
    for mistake in server.left_out:
        yield checks.Error(mistake, obj=mount.path, id="mcp.E003")


def _shadowed(main: MountedUrl) -> Iterator[checks.CheckMessage]:
    """A catch-all may take only some routes, such as those that end in a slash."""
    for mount in _walk(get_resolver().url_patterns, []):
        if mount.endpoint is not main.endpoint or (path := mount.example()) is None:
            continue
        with suppress(Resolver404):
            match = get_resolver().resolve(path)
            if getattr(match.func, "mcp_endpoint", None) is not mount.endpoint:
                is_main = mount.patterns == main.patterns
                yield (checks.Error if is_main else checks.Warning)(
                    f"The earlier pattern {match.route!r} takes the requests for {mount.path}.",
                    hint="Put mcp_urls() before it in urlpatterns.",
                    obj=mount.path,
                    id="mcp.E002" if is_main else "mcp.W004",
                )


def _login(mount: MountedUrl) -> Iterator[checks.CheckMessage]:
    guards = mount.endpoint.guards
    if mount.endpoint.login or not guards or middleware_like(_AUTH):
        return
    # Any other guard may be what sets `request.user`.
    if all(getattr(guard, "__module__", None) in _SESSION_GUARDS for guard in guards):
        yield checks.Warning(
            "auth= needs request.user, and AuthenticationMiddleware is not there to set it.",
            hint=f"Add {_AUTH!r} to MIDDLEWARE.",
            obj=mount.path,
            id="mcp.W001",
        )


def _language(mount: MountedUrl) -> Iterator[checks.CheckMessage]:
    if any(
        isinstance(each, LocalePrefixPattern) and each.prefix_default_language
        for each in mount.patterns
    ):
        yield checks.Warning(
            "The MCP endpoint is in i18n_patterns(), whose redirect turns a POST into a GET.",
            hint="Add mcp_urls() to urlpatterns outside i18n_patterns().",
            obj=mount.path,
            id="mcp.W002",
        )


def _prepend_www(mount: MountedUrl) -> Iterator[checks.CheckMessage]:
    if settings.PREPEND_WWW and middleware_like("django.middleware.common.CommonMiddleware"):
        yield checks.Info(
            "PREPEND_WWW answers with a redirect that turns an MCP client's POST into a GET.",
            hint="Give clients the URL that starts with www.",
            obj=mount.path,
            id="mcp.I001",
        )


def _cors(mount: MountedUrl) -> Iterator[checks.CheckMessage]:
    if not middleware_like(_CORS):
        return
    allowed = {name.lower() for name in getattr(settings, "CORS_ALLOW_HEADERS", ())}
    covered = re.match(getattr(settings, "CORS_URLS_REGEX", ""), mount.path)
    if covered and not allowed & {"*", "mcp-protocol-version"}:
        yield checks.Warning(
            "CorsMiddleware answers the MCP endpoint's preflights, without the Mcp-* headers.",
            hint="Leave this path out of CORS_URLS_REGEX, and pass allowed_origins= to mcp_urls().",
            obj=mount.path,
            id="mcp.W003",
        )


def _tasks(mount: MountedUrl) -> Iterator[checks.CheckMessage]:
    server, database = mount.endpoint.server, settings.DATABASES.get("default", {})
    if "sqlite" not in database.get("ENGINE", "") or not server.store.is_default:
        return
    tools: list[Any] = list(server.catalog.items["tools"].values())
    for tool in (each for each in tools if each.options.get("task")):
        if "default" in atomic_aliases(tool.signature.function, tool.signature.reruns):
            yield checks.Warning(
                f"The task {tool.key} runs in a transaction on SQLite, and so competes for one "
                'lock with the record of its status. It may fail with "database is locked".',
                hint="Mark the tool with @transaction.non_atomic_requests. Or pass "
                'Server(store="sqlite:///mcp.sqlite3"), after which users must log in again.',
                obj=mount.path,
                id="mcp.W005",
            )


def middleware_like(wanted: str) -> list[Any]:
    """The classes in MIDDLEWARE that are this one, or a subclass."""
    found = []
    for name in settings.MIDDLEWARE or ():
        with suppress(ImportError):  # Django reports that itself.
            middleware = import_string(name)
            family = getattr(middleware, "__mro__", ())
            if wanted in (f"{cls.__module__}.{cls.__name__}" for cls in family):
                found.append(middleware)
    return found
