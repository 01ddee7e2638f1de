"""One request's FastAPI dependencies, which the mount, the guards and the handler share."""

from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from functools import lru_cache
from inspect import Parameter, Signature
from typing import Any

from fastapi import BackgroundTasks, Request, Response
from fastapi.dependencies.utils import solve_dependencies
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute

from mcp_asgi.host import Json

# Where FastAPI looks for the stack on which a dependency that yields is left open.
_STACKS = ("fastapi_inner_astack", "fastapi_function_astack")


class Dependencies:
    """FastAPI's own solver fills the cache. A `route` here is anything that has a `dependant`."""

    def __init__(self, request: Request, response: Response, tasks: BackgroundTasks) -> None:
        self.request, self.response, self.tasks = request, response, tasks
        self.stack = AsyncExitStack()
        self._cache: dict[Any, Any] = {}

    @classmethod
    def before_route(cls, request: Request) -> Dependencies:
        """For what runs before FastAPI has made the response that dependencies add headers to."""
        response = Response()
        del response.headers["content-length"]
        return cls(request, response, BackgroundTasks())

    def take_over(self, earlier: Dependencies) -> None:
        """Share what was solved before the route."""
        self.stack, self._cache = earlier.stack, earlier._cache
        self.tasks.tasks += earlier.tasks.tasks

    async def solve(self, route: Any) -> Json:
        """Solve dependencies that stay open until the view ends."""
        return await self._solve(route, self.stack, self._cache)

    @asynccontextmanager
    async def around_handler(self, route: Any) -> AsyncIterator[Json]:
        """Add a handler's own. They close with it, and so can turn its exception into another."""
        async with Closing(AsyncExitStack()) as stack:
            yield await self._solve(route, stack, dict(self._cache))

    async def close(self) -> None:
        self._cache.clear()
        await self.stack.aclose()

    async def _solve(self, route: Any, stack: AsyncExitStack, cache: dict[Any, Any]) -> Json:
        scope = self.request.scope
        usual = {key: scope[key] for key in _STACKS}
        scope.update(dict.fromkeys(_STACKS, stack))
        try:
            solved = await solve_dependencies(
                request=self.request,
                dependant=route.dependant,
                body=await self.request.json() if route.body_field else None,
                background_tasks=self.tasks,
                response=self.response,
                dependency_overrides_provider=scope["app"],
                dependency_cache=cache,
                async_exit_stack=stack,
                embed_body_fields=route._embed_body_fields,
            )
        finally:
            scope.update(usual)
        if solved.errors:
            raise RequestValidationError(solved.errors)
        return solved.values


class Closing:
    """Like `async with stack`, but a dependency that swallows an exception does not undo it."""

    def __init__(self, stack: AsyncExitStack) -> None:
        self._stack = stack

    async def __aenter__(self) -> AsyncExitStack:
        return self._stack

    async def __aexit__(self, *exc_info: Any) -> None:
        await self._stack.__aexit__(*exc_info)


def declare(function: Any, parameters: Sequence[Parameter]) -> Any:
    function.__signature__ = Signature(parameters)
    return function


def route_with(parameters: Sequence[Parameter]) -> APIRoute:
    """A route that nothing leads to. FastAPI reads the parameters, as it would an endpoint's."""
    return APIRoute("/", declare(lambda **_: None, parameters), response_model=None)


class _GuardKey:
    """Makes a guard a cache key, although one with a list of scopes cannot be hashed."""

    def __init__(self, guard: Any) -> None:
        self.guard = guard

    def __hash__(self) -> int:
        return id(self.guard)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _GuardKey) and other.guard is self.guard


def guard_route(guard: Any) -> APIRoute:
    return _guard_route(_GuardKey(guard))


@lru_cache(4096)
def _guard_route(key: _GuardKey) -> APIRoute:
    return route_with([Parameter("guard", Parameter.KEYWORD_ONLY, default=key.guard)])
