"""The endpoint as FastAPI routes, with dependencies on the mount and on single handlers."""

import copy
import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from functools import lru_cache, partial
from inspect import Parameter
from types import SimpleNamespace
from typing import Any

from fastapi import APIRouter, BackgroundTasks, Request, Response, params, routing
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute

from mcp_asgi import McpError
from mcp_asgi.host import (
    METHODS,
    Endpoint,
    Handler,
    Job,
    Json,
    OpenedRequest,
    Receive,
    Scope,
    Send,
    Unfinished,
    explain,
    opened_request,
)
from mcp_asgi_starlette.caller import StarletteCaller
from mcp_asgi_starlette.dependencies import Closing, Dependencies, declare, guard_route, route_with
from mcp_asgi_starlette.exchange import exchange_of, guarded_response, guarded_view, serve_route
from mcp_asgi_starlette.opener import StarletteOpener, log_in, run_view
from mcp_asgi_starlette.wrapper import install


def add_routes(router: Any, endpoint: Endpoint) -> None:
    """Add API routes, as only those get the dependencies of the app and of its routers."""
    for path, route, name in endpoint.routes():
        router.add_api_route(
            path,
            _view(endpoint, endpoint.guards_for(route)),
            methods=METHODS,
            name=name,
            operation_id=name,
            include_in_schema=False,
            response_model=None,
            route_class_override=_route_class(router.route_class, endpoint, route),
        )


def _view(endpoint: Endpoint, guards: Sequence[Any]) -> Any:
    dependencies = [guard for guard in guards if isinstance(guard, params.Depends)]
    guarded = guarded_view(endpoint, [each for each in guards if each not in dependencies])

    async def view(mcp_request: Request, **found: Any) -> Any:
        outcome = guarded(mcp_request)
        return await outcome if inspect.isawaitable(outcome) else outcome

    keyword = Parameter.KEYWORD_ONLY
    named = [Parameter(f"auth{n}", keyword, default=each) for n, each in enumerate(dependencies)]
    return declare(view, [Parameter("mcp_request", keyword, annotation=Request), *named])


def install_at_startup(router: APIRouter, endpoint: Endpoint) -> None:
    """A router does not know its app, but its lifespan is told."""

    @asynccontextmanager
    async def lifespan(app: Any) -> AsyncIterator[None]:
        install(app)
        endpoint.server.new_opener = partial(StarletteOpener, app)
        yield

    router.include_router(APIRouter(lifespan=lifespan))


def _route_class(base: Any, endpoint: Endpoint, route: str) -> type:
    class McpRoute(base):  # type: ignore[misc]
        def handle(self, scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
            if opened_request(scope):
                return super().handle(scope, receive, send)  # type: ignore[no-any-return]
            caller = FastApiCaller(Request(scope, receive, send))
            return serve_route(super().handle, caller, route, scope, receive, send)

        def get_route_handler(self) -> Callable[[Request], Awaitable[Response]]:
            # FastAPI keeps its cache of dependencies to itself. So its handler gets an endpoint
            # that has none, and that endpoint solves the route's real ones into a cache of ours.
            included = _as_included(self)
            dependant = included.dependant
            included.dependant = _solving_endpoint(included, endpoint).dependant
            try:
                solving = super().get_route_handler()
            finally:
                included.dependant = dependant

            async def handler(request: Request) -> Response:
                if opened_request(request.scope):
                    return await solving(request)  # type: ignore[no-any-return]
                if not endpoint.has_site_login:
                    return await guarded_response(endpoint, solving, request)
                # `load_user` runs before the route's dependencies, and shares its own with them.
                dependencies = Dependencies.before_route(request)
                exchange_of(request.scope).caller.dependencies = dependencies
                async with Closing(dependencies.stack):
                    return await guarded_response(endpoint, solving, request)

            return handler

    return McpRoute


def _as_included(route: Any) -> Any:
    """The route with the dependencies of the routers above it, which newer FastAPI keeps apart.

    Should this miss, FastAPI solves them all itself, so no guard is ever skipped.
    """
    variable = getattr(routing, "_effective_route_context_var", None)
    context = variable and variable.get()
    return context if context is not None and context.original_route is route else route


def _solving_endpoint(route: Any, mounted: Endpoint) -> APIRoute:
    fields = ("dependant", "body_field", "_embed_body_fields")
    real = SimpleNamespace(**{name: getattr(route, name) for name in fields})

    async def endpoint(request: Request, response: Response, tasks: BackgroundTasks) -> Any:
        dependencies = Dependencies(request, response, tasks)
        if opened := opened_request(request.scope):
            return await _serve_opened(opened, mounted, real, dependencies)
        caller = exchange_of(request.scope).caller
        if caller.dependencies is not None:
            dependencies.take_over(caller.dependencies)
        caller.dependencies, caller.mount = dependencies, real
        async with Closing(caller.dependencies.stack):
            if real.dependant.dependencies:
                await caller.solve_mount()
            return await real.dependant.call(mcp_request=request)

    return APIRoute("/", endpoint, response_model=None)


async def _serve_opened(
    opened: OpenedRequest[Any], endpoint: Endpoint, route: Any, dependencies: Dependencies
) -> Response:
    """Run the work inside the dependencies of the app and its routers, which have no names.

    The named ones are the mount's `auth=`. They guard the URL, and want credentials.
    """
    caller = FastApiCaller(dependencies.request)
    caller.dependencies, caller.mount = dependencies, copy.copy(route)
    dependant = caller.mount.dependant = copy.copy(route.dependant)
    dependant.dependencies = [each for each in dependant.dependencies if each.name is None]
    async with Closing(dependencies.stack):
        await log_in(opened, caller, endpoint)
        await caller.solve_mount()
        return await run_view(opened, caller, endpoint)


class FastApiCaller(StarletteCaller):
    dependencies: Dependencies | None = None
    mount: Any  # The route that the request has come by.
    _mount_user: Any = None

    @property
    def host_user(self) -> Any:
        found = self.given_user is None and self._mount_user is not None
        return self._mount_user if found else super().host_user

    async def solve_mount(self) -> None:
        values = await self._dependencies.solve(self.mount)
        results = (value for name, value in values.items() if name.startswith("auth"))
        self._mount_user = next(
            (each for each in results if each is not None and each is not True), None
        )

    @property
    def _dependencies(self) -> Dependencies:
        if self.dependencies is None:
            raise RuntimeError("This version of FastAPI solves dependencies in an unknown way.")
        return self.dependencies

    def response_headers(self) -> Sequence[tuple[str, str]]:
        own = () if self.dependencies is None else self.dependencies.response.headers.items()
        return [*super().response_headers(), *own]

    async def check(self, guard: Any, job: Job) -> None:
        if isinstance(guard, params.Depends):
            await self._dependencies.solve(guard_route(guard))
        else:
            await super().check(guard, job)

    async def solve_dependencies(self, handler: Handler) -> Json:
        return (
            await self._dependencies.solve(_handler_route(handler)) if handler.dependencies else {}
        )

    def around[T](self, handler: Handler, work: Callable[[Json], Awaitable[T]]) -> Awaitable[T]:
        return self._with_dependencies(handler, work) if handler.dependencies else work({})

    async def _with_dependencies[T](
        self, handler: Handler, work: Callable[[Json], Awaitable[T]]
    ) -> T:
        route = _handler_route(handler)
        self.holds_events = self.holds_events or route.dependant.response_param_name is not None
        with suppress(Unfinished):
            async with self._dependencies.around_handler(route) as values:
                result = await work(values)
                if isinstance(result, dict) and result.get("isError"):
                    raise Unfinished("The tool returned an error.")  # For them to roll back on.
        return result

    @asynccontextmanager
    async def second_request(self) -> AsyncIterator[None]:
        """Close the mount's dependencies first, since the view will open its own.

        Waiting for a second connection while the first is held would, in a burst, empty the pool.
        """
        await self._dependencies.close()
        try:
            yield
        finally:
            if self.runs_more:
                await self._reopen()

    async def _reopen(self) -> None:
        try:
            await self.solve_mount()
        except Exception as problem:  # The view has run, and may have changed this very login.
            await explain(self, problem, "a guard")

    async def explain(self, outcome: object) -> McpError | None:
        if isinstance(outcome, RequestValidationError):  # A dependency wants a header, say.
            problems = [f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in outcome.errors()]
            note = "A dependency reads the HTTP request, not the arguments, and it found"
            return self.http_error(400, f"{note} {'; '.join(problems)}", {})
        return await super().explain(outcome)


@lru_cache(4096)
def _handler_route(handler: Handler) -> APIRoute:
    return route_with(handler.dependencies)
