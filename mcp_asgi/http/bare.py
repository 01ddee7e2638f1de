"""What `asgi_app` and `wsgi_app` need in place of a framework: routes, a request and guards."""

import inspect
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from http.cookies import CookieError, SimpleCookie
from typing import Any
from urllib.parse import parse_qsl

from mcp_asgi.handlers.caller import Caller
from mcp_asgi.http.endpoint import Endpoint
from mcp_asgi.http.exchange import Exchange
from mcp_asgi.protocol.errors import ConfigurationError
from mcp_asgi.protocol.replies import TEXT, Reply
from mcp_asgi.runtime.job import Job


class Request:
    """A request to `asgi_app` or `wsgi_app`. It has `scope` on one and `environ` on the other."""

    scope: Any = None
    environ: Any = None
    user: Any = None

    def __init__(self, path_params: Mapping[str, str]) -> None:
        self.path_params = path_params
        self.method = self.path = self._query = ""
        self._headers: Any = {}

    def fill(self, exchange: Exchange) -> None:
        self.method, self.path = exchange.method, exchange.path
        self._query, self._headers = exchange.query, exchange.headers

    @property
    def headers(self) -> Mapping[str, str]:
        """The headers, by names in any case."""
        return _AnyCase(self._headers)

    @property
    def query_params(self) -> dict[str, str]:
        return dict(parse_qsl(self._query, keep_blank_values=True))

    @property
    def cookies(self) -> dict[str, str]:
        jar = SimpleCookie()
        for pair in self.headers.get("cookie", "").split(";"):
            with suppress(CookieError):  # One bad cookie must not hide the others.
                jar.load(pair)
        return {name: morsel.value for name, morsel in jar.items()}


class _AnyCase(Mapping[str, str]):
    def __init__(self, headers: Any) -> None:
        self._headers = headers

    def __getitem__(self, name: str) -> str:
        if (value := self._headers.get(name.lower())) is None:
            raise KeyError(name)
        return str(value)

    def __iter__(self) -> Iterator[str]:
        yield from self._headers

    def __len__(self) -> int:
        return sum(1 for _ in self)


class BareCaller(Caller):
    """Here a guard is a function from the request to a user, or to None for a refusal."""

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self.path_params = request.path_params

    def log_in(self, user: Any) -> None:
        self.given_user = self.request.user = user

    def set_headers(self, headers: Mapping[str, str | None]) -> None:
        merged = {**self.request.headers, **headers}
        self.request._headers = {name: value for name, value in merged.items() if value is not None}

    async def check(self, guard: Any, job: Job) -> None:
        user = await job.run(guard, self.request)
        if inspect.isroutine(user) or inspect.isgenerator(user) or inspect.isasyncgen(user):
            raise ConfigurationError(
                f"{guard!r} is a decorator or a generator. Here a guard returns a user."
            )
        if not user:
            raise self.http_error(401 if self.given_user is None else 403, None, {})
        if self.given_user is None and user is not True:
            self.log_in(user)


class Router:
    """Matches an endpoint's routes. In a path, `{name}` stands for one segment."""

    not_found = Reply(404, TEXT, b"Not Found")

    def __init__(self, endpoint: Endpoint) -> None:
        for guard in endpoint.guards:
            if not callable(guard):
                raise ConfigurationError(f"auth={guard!r} must be a function of the request.")
        endpoint.require_load_user()
        self.endpoint = endpoint
        endpoint.server.bare_routers[endpoint.path] = self
        routes = {path: route for path, route, _ in endpoint.routes()}
        self._fixed = {path: route for path, route in routes.items() if "{" not in path}
        self._patterns = [
            (re.compile(re.sub(r"\\{(\w+)\\}", r"(?P<\1>[^/]+)", re.escape(path))), route)
            for path, route in routes.items()
            if "{" in path
        ]

    def match(self, path: str) -> tuple[str, dict[str, str]] | None:
        if (route := self._fixed.get(path or "/")) is not None:
            return route, {}
        for pattern, route in self._patterns:
            if match := pattern.fullmatch(path):
                return route, match.groupdict()
        return None


async def serve_bare(endpoint: Endpoint, exchange: Exchange) -> Reply:
    caller = exchange.caller
    caller.request.fill(exchange)
    if reply := endpoint.check_origin(exchange) or await endpoint.log_in(exchange):
        return reply
    try:
        for guard in endpoint.guards_for(exchange.route):
            await caller.check(guard, Job(caller))
    except Exception as problem:
        return await endpoint.refuse(exchange, problem)
    reply = await endpoint.handle(exchange)
    if (
        caller.failure is not None or caller.deliveries
    ):  # There is no host, and so no commit to await.
        await caller.finish()
    return reply
