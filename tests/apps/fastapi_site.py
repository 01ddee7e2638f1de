import inspect
from functools import wraps
from typing import Annotated

from fastapi import (
    APIRouter,
    BackgroundTasks,
    Depends,
    FastAPI,
    Header,
    HTTPException,
    Request,
    Response,
    Security,
)
from fastapi.responses import RedirectResponse
from fastapi.security import SecurityScopes

from mcp_asgi import Context, ToolError
from mcp_asgi_starlette import mount
from tests.apps.common import MOUNTS, add_guarded, mcp, note
from tests.apps.starlette_site import MIDDLEWARE, PAGES, add_reversing


class NotAdmin(Exception):
    pass


def current_user(request: Request):
    if "user" not in request.session:
        raise HTTPException(401, "Log in.", {"WWW-Authenticate": 'Bearer realm="site"'})
    return request.user


async def admin(user: Annotated[object, Depends(current_user)]):
    if user.username != "alice":
        raise HTTPException(403, "Administrators only.")
    return user


def scoped(needed: SecurityScopes, request: Request, user=Depends(current_user)):
    if not set(needed.scopes) <= set(request.auth.scopes):
        raise HTTPException(403)
    return user


def redirecting(request: Request):
    if "admin" not in request.auth.scopes:
        raise NotAdmin


def as_parameter(dependency):
    """Give a handler one more parameter, as if it had been written `user=Depends(...)`."""

    def decorator(function):
        async def with_user_async(*args, user, **arguments):
            return await function(*args, **arguments)

        def with_user(*args, user, **arguments):
            return function(*args, **arguments)

        is_async = inspect.iscoroutinefunction(function)
        wrapper = wraps(function)(with_user_async if is_async else with_user)
        user = inspect.Parameter("user", inspect.Parameter.KEYWORD_ONLY, default=dependency)
        parameters = inspect.signature(function).parameters.values()
        wrapper.__signature__ = inspect.Signature([*parameters, user])
        return wrapper

    return decorator


def database(x_tag: Annotated[str, Header()], response: Response):
    response.set_cookie("from_dependency", x_tag)
    note(f"{x_tag} opened")
    try:
        yield x_tag
        note(f"{x_tag} committed")
    finally:
        note(f"{x_tag} closed")


def flavour():
    return "real"


@mcp.tool
def with_database(
    db: Annotated[str, Depends(database)],
    ctx: Context,
    response: Response,
    tasks: BackgroundTasks,
    taste: str = Depends(flavour),
    fail: bool = False,
) -> str:
    ctx.progress(1)
    note(f"{db} used")
    if fail:
        raise ToolError("Failed.")
    response.set_cookie("from_tool", db)
    tasks.add_task(note, f"{db} background")
    return taste


def site_wide(request: Request, response: Response):
    response.set_cookie("site_wide", "ran")
    if request.url.path.startswith("/private"):
        current_user(request)


GUARDS = {
    "login": Depends(current_user),
    "admin": Depends(admin),
    "security": Security(scoped, scopes=["admin"]),
    "redirecting": Depends(redirecting),
}
app = FastAPI(routes=list(PAGES), middleware=MIDDLEWARE, dependencies=[Depends(site_wide)])
app.dependency_overrides[flavour] = lambda: "overridden"
app.add_exception_handler(NotAdmin, lambda request, error: RedirectResponse("/page"))

for name, guard in GUARDS.items():
    add_guarded(name, guard, as_parameter(guard))
    mount(app, mcp, f"/guarded/{name}", auth=guard)
for path, server, auth, options in MOUNTS:
    mount(app, server, path, auth=GUARDS["login"] if auth else None, **options)
mount(app, mcp, "/t/{tenant}/mcp", auth=GUARDS["login"])
mount(app, mcp, "/private/mcp", auth=None, allowed_origins=["https://app.example"])
mount(app, mcp, "/with-database", auth=Depends(database), identify=lambda request: "anyone")
nested = APIRouter()
mount(nested, mcp, "/mcp", auth=None, name="nested")
app.include_router(nested, prefix="/nested")
app.include_router(nested, prefix="/members", dependencies=[Depends(admin)])
add_reversing(app)
