"""A server at a URL: its options, its routes and its streams."""

import os
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from itertools import chain
from typing import Any, TypedDict

from mcp_asgi.handlers.caller import NO_USER_LOADER
from mcp_asgi.handlers.guards import Guard
from mcp_asgi.handlers.items import as_tuple
from mcp_asgi.http import origins
from mcp_asgi.http.exchange import Exchange
from mcp_asgi.http.login import TokenLogin
from mcp_asgi.http.open_streams import streams
from mcp_asgi.pages.rendering import Templates, can_render
from mcp_asgi.pages.site import Pages, PageSettings
from mcp_asgi.protocol.errors import ConfigurationError
from mcp_asgi.protocol.versions import OLDEST, STATELESS, VERSIONS
from mcp_asgi.server.routes import HttpRequest, Route
from mcp_asgi.server.server import AnyServer, as_server, state_of
from mcp_asgi.server.streams import StandingStream
lazy from mcp_asgi.http.ratelimit import RateLimit  # Slow to import.


class MountOptions(TypedDict, total=False):
    """What every mount function takes.

    Attributes:
        name: The route's name. By default it is made from the path: "mcp" for "/mcp".
        allowed_origins: Web pages on these origins may call, as in "https://app.example".
        identify: A function from the request to the user, or to their id, for home-made logins.
        max_body_size: In bytes. The default is 16 MiB.
        rate_limit: Requests per caller, as in "600/minute".
        min_version: The oldest protocol version to serve.
        legacy_sse: False turns off the HTTP+SSE transport.
        max_streams: Standing streams per process. The default is 10,000.
        stream_lifetime: Seconds until a client must authenticate again. The default is 900.
        audit: Whether to record each call in the store. By default only `SiteLogin` does.
        pages: False turns off the home page and Try it, on a mount without `SiteLogin`.
        try_it: Whether the Try it page is on. By default it is in the host's debug mode.
        templates: A folder of templates that replace the pages' own.
    """

    name: str
    allowed_origins: Sequence[str]
    identify: Callable[[Any], object]
    max_body_size: int
    rate_limit: str
    min_version: str
    legacy_sse: bool
    max_streams: int
    stream_lifetime: float
    audit: bool
    pages: bool
    try_it: bool
    templates: str | os.PathLike[str]


Auth = Guard | TokenLogin | Sequence[Guard | TokenLogin] | None


class Mount:
    def __init__(self, server: AnyServer, path: str, auth: Auth, options: MountOptions) -> None:
        if unknown_names := options.keys() - MountOptions.__optional_keys__:
            unknown = min(unknown_names)
            known = ", ".join(MountOptions.__annotations__)
            raise ConfigurationError(f"{unknown}= is not an option of a mount. These are: {known}.")
        if not isinstance(path, str):
            raise ConfigurationError(f"The path must be a string such as '/mcp', not {path!r}.")
        self.mcp = as_server(server)
        self.server = state_of(self.mcp)
        self.server.mounted = True
        self.server.check()
        self.path = ("/" + path.strip("/")).rstrip("/")
        self.name = options.get("name") or "_".join(re.findall(r"(\w+)(?![\w:])", path)) or "mcp"
        self.guards = [each for each in as_tuple(auth) if not isinstance(each, TokenLogin)]
        self.login = next((each for each in as_tuple(auth) if isinstance(each, TokenLogin)), None)
        if len(self.guards) + bool(self.login) < len(as_tuple(auth)):
            raise ConfigurationError("auth= takes one OAuth or SiteLogin at most.")
        if self.login is not None and not self.login.has_act_as:
            self.server.lacks_act_as = True
            for tool in self.server.catalog.items["tools"].values():
                self.server.check_login(tool)
        self.pages = self._set_up_pages(options)
        self._extension_routes = self._collect_routes()
        # Whether `log_in` has any work to do. An adapter may skip the call if it has not.
        self.needs_log_in = bool(self.login) or any(r.public for r in self.server.routes)
        self._is_guarded = bool(self.guards or self.login)
        oldest = options.get("min_version", OLDEST)
        if oldest not in VERSIONS:
            raise ConfigurationError(f"min_version= must be one of {', '.join(VERSIONS)}.")
        self.versions = tuple(version for version in VERSIONS if version >= oldest)
        self.max_body_size = options.get("max_body_size", 16 * 2**20)
        self._legacy_sse = options.get("legacy_sse", True) and oldest < STATELESS
        self._origins = origins.checked(options.get("allowed_origins", ()))
        self._origins += self.login.origins if self.login else ()
        self._identify = options.get("identify")
        self._max_streams = options.get("max_streams", 10_000)
        self._lifetime = options.get("stream_lifetime", 900)
        self._rate_limit = None
        if "rate_limit" in options:
            self._rate_limit = RateLimit(options["rate_limit"], self.server, self.path)

    def _set_up_pages(self, options: MountOptions) -> Pages | None:
        templates = Templates(options.get("templates"))
        audit = options.get("audit")
        settings = PageSettings(
            self.server,
            self.guards,
            self.base,
            templates,
            options.get("try_it"),
            audit is not False,
        )
        self.login = self.login and self.login.for_mount(settings)
        self.has_site_login = self.login is not None and self.login.pages is not None
        self.audits = self.has_site_login if audit is None else audit
        if self.login is not None:
            return self.login.pages
        return Pages(settings) if options.get("pages", True) and can_render() else None

    def _collect_routes(self) -> dict[str, Route]:
        found: dict[str, Route] = {}
        own = [each.routes() for each in (self.login, self.pages) if each is not None]
        for route in chain(self.server.routes, *own):
            if route.name in ("", "sse", "messages", *found):
                raise ConfigurationError(f"The route name {route.name!r} is taken.")
            found[route.name] = route
        return found

    def routes(self) -> list[tuple[str, str, str]]:
        """The path, the `route` for its exchanges, and the name of each route to add."""
        found = [(self.path or "/", "", self.name)]
        if self.path:
            found.append((self.path + "/", "", f"{self.name}_slash"))
        for route in ("sse", "messages") if self._legacy_sse else ():
            found.append((f"{self.path}/{route}", route, f"{self.name}_{route}"))
            found.append((f"{self.path}/{route}/", route, f"{self.name}_{route}_slash"))
        for name, added in self._extension_routes.items():
            path = added.path + self.path if added.at_root else self.path + added.path
            if all(path != taken for taken, _, _ in found):
                found.append((path, name, f"{self.name}_{name}"))
            elif not added.at_root:  # At the root, a well-known URL's two forms are the same.
                raise ConfigurationError(f"The path {path!r} is taken. Give the route another.")
        return found

    def is_page(self, route: str) -> bool:
        """Whether a route is for browsers. A guard's refusal then goes to them as it is."""
        return route in self._extension_routes and self._extension_routes[route].page

    def guards_for(self, route: str) -> Sequence[Guard]:
        """The host's guards that the adapter must put around a route."""
        return self.pages.guards if self.pages and self.is_page(route) else self.guards

    def require_load_user(self) -> None:
        """An adapter calls this if its host has no way of its own to load a user."""
        if self.login is not None and self.login.needs_host_users:
            raise ConfigurationError(NO_USER_LOADER)

    def base(self, request: HttpRequest) -> str:
        """Return the endpoint's path as this request reached it. It never starts with "//"."""
        if (added := self._extension_routes.get(request.route)) is None:
            return _base_path(request.path, "/" + request.route)
        if added.at_root:
            return _base_path(request.path.replace(added.path, "", 1), "")
        return _base_path(request.path, added.path)

    def open_stream(self, exchange: Exchange, for_call: bool = False) -> StandingStream:
        lifetime = self._lifetime
        if not for_call:  # A call that has started may finish after its token expires.
            lifetime = min(lifetime, max(1, exchange.expires_at - time.time()))
        return streams.open(exchange, lifetime, self._max_streams, for_call)

    @contextmanager
    def opening_stream(self, exchange: Exchange) -> Iterator[StandingStream]:
        stream = self.open_stream(exchange)
        try:
            yield stream
        except BaseException:
            streams.release(stream)
            raise


@lru_cache(256)
def _base_path(path: str, suffix: str) -> str:
    path = path.rstrip("/").removesuffix(suffix.rstrip("/"))
    return "/" + path.lstrip("/") if path else ""
