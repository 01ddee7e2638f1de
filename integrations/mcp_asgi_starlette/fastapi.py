"""FastAPI's dependencies, on the mount and on single handlers."""

import inspect
import logging
from collections.abc import Awaitable, Callable, Sequence
from functools import lru_cache
from inspect import Parameter
from typing import Any, TypeVar

from fastapi import BackgroundTasks, Request, Response, params
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from starlette.datastructures import MutableHeaders

from mcp_asgi.asgi import Receive, Scope, Send
from mcp_asgi.protocol.errors import McpError
from mcp_asgi.protocol.jsonrpc import Json
from mcp_asgi.runtime.job import Job
from mcp_asgi.server.signature import Signature
from mcp_asgi.transports.endpoint import METHODS, Endpoint
from mcp_asgi_starlette.caller import StarletteCaller
from mcp_asgi_starlette.exchange import EXCHANGE, StarletteExchange, guarded_response, guarded_view

logger = logging.getLogger("mcp_asgi")

T = TypeVar("T")

_WORK = "mcp_asgi.work"
_KEYWORD = Parameter.KEYWORD_ONLY
_OWN = [
    Parameter("mcp_request", _KEYWORD, annotation=Request),
    Parameter("mcp_response", _KEYWORD, annotation=Response),
    Parameter("mcp_tasks", _KEYWORD, annotation=BackgroundTasks),
]


def add_routes(router: Any, endpoint: Endpoint) -> None:
    """Add API routes, as only those get the dependencies of the app and of its routers."""
    dependencies = [guard for guard in endpoint.guards if isinstance(guard, params.Depends)]
    guarded = guarded_view(endpoint, [each for each in endpoint.guards if each not in dependencies])

    async def view(
        mcp_request: Request, mcp_response: Response, mcp_tasks: BackgroundTasks, **found: Any
    ) -> Any:
        exchange = mcp_request.scope[EXCHANGE]
        caller = exchange.caller
        caller.tasks, caller.headers = mcp_tasks, mcp_response.headers
        exchange.added_headers = mcp_response.headers.raw
        users = (value for value in found.values() if value is not None and value is not True)
        if caller.given_user is None:
            caller.given_user = next(users, None)
        outcome = guarded(mcp_request)
        return await outcome if inspect.isawaitable(outcome) else outcome

    _declare(view, [Parameter(f"auth{n}", _KEYWORD, default=d) for n, d in enumerate(dependencies)])
    for path, route, name in endpoint.routes():
        router.add_api_route(
            path,
            view,
            methods=METHODS,
            name=name,
            operation_id=name,
            include_in_schema=False,
            response_model=None,
            route_class_override=_route_class(router.route_class, endpoint, route),
        )


def _declare(function: Any, parameters: Sequence[Parameter]) -> None:
    # FastAPI fills one parameter of each of these types, so the handler's own get a copy of ours.
    function.__signature__ = inspect.Signature([*_OWN, *parameters])


def _route_class(base: Any, endpoint: Endpoint, route: str) -> type:
    class McpRoute(base):  # type: ignore[misc]
        async def handle(self, scope: Scope, receive: Receive, send: Send) -> None:
            caller = FastApiCaller(Request(scope, receive, send))
            exchange = scope[EXCHANGE] = StarletteExchange(caller, route, scope, receive, send)
            exchange.postponed = []
            try:
                await super().handle(scope, receive, send)
                for reply in exchange.postponed:
                    await exchange.send_reply(reply)
            finally:
                scope.pop(EXCHANGE).close()

        def get_route_handler(self) -> Callable[[Request], Awaitable[Response]]:
            with_dependencies = super().get_route_handler()

            async def handler(request: Request) -> Response:
                return await guarded_response(endpoint, request, with_dependencies)

            return handler

    return McpRoute


class FastApiCaller(StarletteCaller):
    tasks: BackgroundTasks
    headers: MutableHeaders

    async def check(self, guard: Any, job: Job) -> None:
        if isinstance(guard, params.Depends):
            await self._solve(_guard_route(self._app, _Identity(guard)), _nothing)
        else:
            await super().check(guard, job)

    def around(self, signature: Signature, work: Callable[[Json], Awaitable[T]]) -> Awaitable[T]:
        if not signature.dependencies:
            return work({})

        def with_own(found: Json) -> Awaitable[T]:
            for parameter in filter(_is_own, signature.dependencies):
                is_tasks = not issubclass(parameter.annotation, Response)
                found[parameter.name] = self.tasks if is_tasks else self._response
            return work(found)

        return self._solve(_handler_route(self._app, signature), with_own)

    @property
    def _app(self) -> Any:
        return self.request.scope["app"]

    async def _solve(self, route: APIRoute, work: Callable[[Json], Awaitable[T]]) -> T:
        """Do the work as the endpoint of an unlisted route, inside its dependencies."""
        results: list[T] = []

        async def endpoint(response: Response, tasks: BackgroundTasks, found: Json) -> None:
            self._response = response
            self._take_headers(response)  # Now, in case the handler starts a stream.
            results.append(await work(found))
            self._take_headers(response)
            self.tasks.tasks.extend(tasks.tasks)
            tasks.tasks.clear()

        async def receive() -> Scope:
            return {"type": "http.request", "body": getattr(self.request, "_body", b"")}

        # With no exception handlers, a refusal reaches us and not a response.
        own = {"method": "POST", "starlette.exception_handlers": ({}, {}), _WORK: endpoint}
        self.request.scope.setdefault("state", {})
        await route.handle(self.request.scope | own, receive, _nothing)
        return results[0]

    def _take_headers(self, response: Response) -> None:
        if response.headers.raw and self.answered:
            names = ", ".join(response.headers)
            logger.warning("Too late to send %s: the response has started.", names)
        self.headers.raw.extend(response.headers.raw)
        response.headers.raw.clear()

    async def explain(self, outcome: object) -> McpError | None:
        if isinstance(outcome, RequestValidationError):  # A dependency wants a header, say.
            problems = [f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in outcome.errors()]
            note = "A dependency reads the HTTP request, not the arguments, and it found"
            return self.http_error(400, f"{note} {'; '.join(problems)}", {})
        return await super().explain(outcome)


async def _nothing(_: object) -> None:
    pass


def _is_own(parameter: Parameter) -> bool:
    kind = parameter.annotation
    plain = isinstance(kind, type) and parameter.default is Parameter.empty
    return plain and issubclass(kind, Response | BackgroundTasks.__base__)


class _Identity:
    """Makes a guard a cache key, although one with a list of scopes cannot be hashed."""

    def __init__(self, guard: Any) -> None:
        self.guard = guard

    def __hash__(self) -> int:
        return id(self.guard)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other.guard is self.guard


@lru_cache(4096)
def _guard_route(app: Any, key: _Identity) -> APIRoute:
    return _route(app, [Parameter("guard", _KEYWORD, default=key.guard)])


@lru_cache(4096)
def _handler_route(app: Any, signature: Signature) -> APIRoute:
    return _route(app, [each for each in signature.dependencies if not _is_own(each)])


def _route(app: Any, parameters: Sequence[Parameter]) -> APIRoute:
    async def endpoint(
        mcp_request: Request, mcp_response: Response, mcp_tasks: BackgroundTasks, **found: Any
    ) -> Response:
        await mcp_request.scope[_WORK](mcp_response, mcp_tasks, found)
        return Response()

    _declare(endpoint, parameters)
    return APIRoute(
        "/", endpoint, methods=["POST"], response_model=None, dependency_overrides_provider=app
    )
