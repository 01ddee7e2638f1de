from functools import wraps

from starlette.applications import Starlette
from starlette.authentication import AuthCredentials, AuthenticationBackend, SimpleUser, requires
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.authentication import AuthenticationMiddleware
from starlette.middleware.base import BaseHTTPMiddleware
from starlette.middleware.gzip import GZipMiddleware
from starlette.middleware.sessions import SessionMiddleware
from starlette.responses import PlainTextResponse, RedirectResponse
from starlette.routing import Route, Router

from mcp_asgi_starlette import mount
from tests.apps.common import MOUNTS, add_guarded, add_session_tools, mcp


class Backend(AuthenticationBackend):
    async def authenticate(self, connection):
        if name := connection.session.get("user"):
            scopes = ["authenticated", "admin"] if name == "alice" else ["authenticated"]
            return AuthCredentials(scopes), SimpleUser(name)
        return None


async def stamp(request, call_next):
    response = await call_next(request)
    response.headers["X-Middleware"] = "ran"
    return response


async def log_in(request):
    request.session["user"] = request.path_params["name"]
    return PlainTextResponse("page")


def homemade(endpoint):
    @wraps(endpoint)
    def wrapper(request, **arguments):
        if "admin" not in request.auth.scopes:
            return RedirectResponse("/page")
        return endpoint(request, **arguments)

    return wrapper


MIDDLEWARE = [
    Middleware(GZipMiddleware, minimum_size=1),
    Middleware(BaseHTTPMiddleware, dispatch=stamp),
    Middleware(SessionMiddleware, secret_key="test"),
    Middleware(AuthenticationMiddleware, backend=Backend()),
]
PAGES = [Route("/login/{name}", log_in), Route("/page", lambda _: PlainTextResponse("page"))]
GUARDS = {
    "login": requires("authenticated"),
    "admin": requires("admin"),
    "redirecting": requires("admin", redirect="<lambda>"),
    "homemade": homemade,
}


@mcp.tool
def refuse(status: int):
    raise HTTPException(status, "Not today.")


add_session_tools(lambda ctx: ctx.request.session)


def create():
    app = Starlette(routes=PAGES, middleware=MIDDLEWARE)
    for name, guard in GUARDS.items():
        add_guarded(name, guard, guard)
        mount(app, mcp, f"/guarded/{name}", auth=guard)
    for path, server, auth, options in MOUNTS:
        mount(app, server, path, auth=GUARDS["login"] if auth else None, **options)
    mount(app, mcp, "/t/{tenant}/mcp", auth=GUARDS["login"])
    nested = Router()
    mount(nested, mcp, "/mcp", auth=None)
    app.mount("/nested", nested, name="nested")
    return add_reversing(app)


def add_reversing(app):
    @mcp.tool
    def reverse(request) -> str:
        return request.url_for("t_tenant_mcp", tenant="acme").path

    return app


def __getattr__(name):
    """The FastAPI site imports this module, and must not get this site's tools."""
    if name != "app":
        raise AttributeError(name)
    globals()["app"] = create()
    return globals()["app"]
