"""The same plain endpoints in a Starlette app and in a FastAPI one, which has API routes too."""

import asyncio
import itertools
from functools import partial
from typing import Annotated, Literal

from fastapi import APIRouter, BackgroundTasks, Cookie, Depends, FastAPI, Form, Header, Query
from pydantic import BaseModel
from starlette.applications import Starlette
from starlette.authentication import AuthCredentials, AuthenticationBackend, SimpleUser, requires
from starlette.endpoints import HTTPEndpoint
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.authentication import AuthenticationMiddleware
from starlette.middleware.base import BaseHTTPMiddleware
from starlette.middleware.gzip import GZipMiddleware
from starlette.middleware.sessions import SessionMiddleware
from starlette.requests import Request
from starlette.responses import (
    HTMLResponse,
    JSONResponse,
    PlainTextResponse,
    RedirectResponse,
    Response,
    StreamingResponse,
)
from starlette.routing import Mount, Route

from mcp_asgi import Server
from mcp_asgi_starlette import expose, mount
from tests.expose.common import PAGES, Bearer, as_key, asgi_prefix, expose_plain, oauth, without_end


class FromSession(AuthenticationBackend):
    async def authenticate(self, connection):
        name = connection.session.get("user")
        return (AuthCredentials(["authenticated"]), SimpleUser(name)) if name else None


async def staff_only(request, call_next):
    if request.url.path.endswith("/staff") and request.user.display_name != "ada":
        return PlainTextResponse("Staff only.", 403)
    return await call_next(request)


def rewriting(app):
    async def middleware(scope, receive, send):
        if scope.get("path") == "/items/every":
            scope = scope | {"path": "/items/all"}
        await app(scope, receive, send)

    return middleware


async def log_in(request):
    request.session["user"] = request.path_params["name"]
    return Response()


@requires("authenticated", redirect="enter")
async def whoami(request):
    """Say who is calling."""
    return JSONResponse({"user": request.user.username, "path": request.url.path})


async def credentials(request):
    sent = [request.headers.get("Authorization"), request.cookies.get("key")]
    return JSONResponse({"user": request.user.username, "sent": sent})


def own_credentials(request) -> list:
    return [request.headers.get("Authorization"), request.cookies]


def item(request):
    return JSONResponse(request.path_params | {"query": request.scope["query_string"].decode()})


async def secret(request):
    return PlainTextResponse("SECRET")


async def download(request):
    return JSONResponse(request.path_params)


async def staff(request):
    return PlainTextResponse("Welcome.")


async def remember(request):
    word = request.session["word"] = request.path_params["word"]
    response = Response()
    response.set_cookie("flavour", word)
    return response


async def recall(request):
    return JSONResponse({"word": request.session.get("word")})


async def boom(request):
    raise RuntimeError("SECRET")


async def missing(request):
    raise HTTPException(404, "No such order.")


class Order(HTTPEndpoint):
    async def get(self, request):
        return JSONResponse(request.path_params)


async def invoice(request):
    return JSONResponse(request.path_params)


async def pair(request):
    return JSONResponse(request.path_params)


async def page(request):
    status, content_type, body, headers = PAGES[request.path_params["kind"]]
    return Response(body, status, headers | {"Content-Type": content_type})


async def posted(request):
    return await page(request)


async def endless(request):
    async def silence():
        yield await asyncio.Event().wait()

    kind = request.path_params["kind"]
    status, content_type, chunks = without_end(kind)
    response = StreamingResponse(silence() if kind == "silent" else chunks, status)
    response.headers["Content-Type"] = content_type
    response.set_cookie("flavour", kind)
    return response


async def stream(request):
    async def lines():
        count = request.path_params["lines"]
        for n in range(count) if count else itertools.count():
            yield f"{n}\n"

    return StreamingResponse(lines(), media_type="text/csv")


async def echo(request):
    body = (await request.body()).decode()
    return JSONResponse(request.path_params | {"query": request.url.query, "body": body})


async def signup(request):
    valid = "@" in (await request.form())["email"]
    return RedirectResponse("/thanks", 303) if valid else HTMLResponse("<form></form>")


def site(kind):
    routes = [
        Route("/log-in/{name}", log_in),
        Route("/enter", secret, name="enter"),
        Route("/whoami", whoami),
        Route("/credentials", credentials),
        Route("/items/all", secret),
        Route("/items/{name}", item),
        Route("/items/{name}/secret", secret),
        Route("/files/{file:path}", download),
        Route("/staff", staff),
        Route("/remember/{word}", remember, methods=["POST"]),
        Route("/recall", recall),
        Route("/boom", boom),
        Route("/missing", missing),
        Mount("/t/{tenant}/orders", routes=[Route("/{number:int}", Order)]),
        Route("/t/{org}/invoices/{number:int}", invoice),
        Route("/posted/{kind}", posted, methods=["POST"]),
        Route("/endless/{kind}", endless),
        Route("/pair/{tenant}-{code}", pair),
        Route("/page/{kind}", page),
        Route("/stream/{lines:int}", stream),
        Route("/echo/{id:int}", echo, methods=["POST"]),
        Route("/signup", signup, methods=["POST"]),
    ]
    middleware = [
        Middleware(GZipMiddleware, minimum_size=1),
        Middleware(SessionMiddleware, secret_key="views"),
        Middleware(AuthenticationMiddleware, backend=FromSession()),
        Middleware(BaseHTTPMiddleware, dispatch=staff_only),
        Middleware(rewriting),
    ]
    app, mcp = kind(debug=True, routes=routes, middleware=middleware), Server("views")
    views = globals() | {"order": Order}
    expose_plain(partial(expose, app, mcp), views, requires("authenticated"))
    mcp.tool(own_credentials)
    mount(app, mcp, "/acting/mcp", auth=oauth(SimpleUser, as_key))
    mount(app, mcp, "/mcp", auth=None)
    mount(app, mcp, "/t/{tenant}/mcp", auth=None, name="tenant")
    mount(app, mcp, "/token/mcp", auth=Bearer(SimpleUser, has_act_as=kind is FastAPI))
    return app, mcp


class Part(BaseModel):
    name: str
    parts: list[Part] = []


class Thing(BaseModel):
    id: int
    tenant: str = "none"
    part: Part | None = None


events = []


def key(x_key: Annotated[str, Header()], pass_: Annotated[str | None, Cookie()] = None):
    if x_key != "open":
        raise HTTPException(403, "Wrong key.")
    yield x_key
    events.append("closed")


things = APIRouter(prefix="/things")


@things.get("/mine")
def my_things():
    return "SECRET"


@things.get("/{name}", include_in_schema=False)
def find_things(name: str, limit: Annotated[int, Query(le=10, description="At most.")] = 5):
    """Find things by name."""
    return {"name": name, "limit": limit}


@things.put("/{id}")
async def put_thing(id: int, thing: Thing, tasks: BackgroundTasks) -> Thing:
    tasks.add_task(events.append, f"put {id}")
    return thing


@things.post("/")
async def total(numbers: list[int]) -> list[int]:
    return [sum(numbers)]


@things.post("/form")
async def by_form(name: Annotated[str, Form()], request: Request):
    return [name, request.headers["x-key"]]


def transaction(commits: bool):
    yield
    if not commits:
        raise RuntimeError("SECRET")


@things.post("/save", dependencies=[Depends(transaction)])
def save(tasks: BackgroundTasks, mails: bool):
    tasks.add_task(lambda: 1 / mails)
    return "Saved."


class Filters(BaseModel):
    sizes: list[int] = []
    colour: Literal["red", "blue"] = "red"


def moving(app):
    async def middleware(scope, receive, send):
        scope["path"] = scope["path"].replace("/bins/every", "/bins/all")
        await app(scope, receive, send)

    return middleware


inner = FastAPI(middleware=[Middleware(moving)], routes=[Route("/bins/all", secret)])


@inner.get("/bins/{name}")
def get_bin(name: str):
    return name


@inner.get("/shelves/{shelf}")
def shelf(shelf: Literal["top", "low"], filters: Annotated[Filters, Query()], request: Request):
    return [shelf, filters.sizes, filters.colour, request.url.path]


api, api_mcp = site(FastAPI)
api.mount("/inner", inner)
api.include_router(things, prefix="/v1", dependencies=[Depends(key)])
expose(api, api_mcp, find_things, put_thing, save, shelf, get_bin, "total", "/v1/things/form")
api_mcp.tool(lambda: events, name="events")


def nested(app):
    """The site at the root, and again inside another app."""
    bare, mcp = Starlette(routes=[Route("/whoami", whoami)]), Server("bare")
    expose(bare, mcp, whoami)
    mount(bare, mcp, "/mcp", auth=None)
    logins = [
        Middleware(SessionMiddleware, secret_key="views"),
        Middleware(AuthenticationMiddleware, backend=FromSession()),
    ]
    outer = Starlette(
        routes=[Mount("/outer/bare", bare, middleware=logins), Mount("/outer/{region}", app)]
    )

    async def either(scope, receive, send):
        if (b"x-proxied", b"yes") in scope.get("headers", ()):
            scope["root_path"] = "/proxy"  # As `FastAPI(root_path=...)` does: not in the path.
        await (outer if scope.get("path", "").startswith("/outer") else app)(scope, receive, send)

    return asgi_prefix(either)


starlette, fastapi = nested(site(Starlette)[0]), nested(api)
