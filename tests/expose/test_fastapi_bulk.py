from typing import Annotated

import pytest
from fastapi import APIRouter, Depends, FastAPI, Form, HTTPException, Request, UploadFile
from fastapi.security import APIKeyHeader
from starlette.applications import Starlette
from starlette.authentication import AuthCredentials, AuthenticationBackend, SimpleUser, requires
from starlette.middleware import Middleware
from starlette.middleware.authentication import AuthenticationMiddleware
from starlette.middleware.base import BaseHTTPMiddleware
from starlette.responses import JSONResponse
from starlette.routing import Mount, Route
from starlette.testclient import TestClient

from mcp_asgi import Server
from mcp_asgi.testing import Client
from mcp_asgi_starlette import expose, mount
from tests.expose.test_flask_bulk import NOTE, error, schemas

checks = []


def current_user(key: Annotated[str, Depends(APIKeyHeader(name="X-User"))]):
    return key


def staff(user: Annotated[str, Depends(current_user)]):
    checks.append(user)
    if user != "ada":
        raise HTTPException(403, "Staff only.")


def by_path(request: Request, user: Annotated[str, Depends(current_user)]):
    if not request.url.path.startswith("/api/"):
        raise HTTPException(403)


def charge(user: Annotated[str, Depends(current_user)]):
    checks.append("charged")


items = APIRouter(prefix="/items", tags=["items"])


@items.get("/", dependencies=[Depends(by_path), Depends(charge)])
def read_items(skip: int = 0) -> list[str]:
    return [f"{n:0999}" for n in range(skip, 150)]


@items.delete("/{id}", dependencies=[Depends(staff)])
def delete(id: int): ...


@items.put("/{id}", operation_id="renameItem", dependencies=[Depends(staff)])
def rename(id: int, name: str): ...


@items.post("/{id}/files")
async def attach(id: int, files: list[UploadFile], note: Annotated[str, Form()]):
    return [note, *[[each.filename, (await each.read()).decode()] for each in files]]


@items.get("/hidden", include_in_schema=False)
def hidden(): ...


def make(api=None, **options):
    app, server = FastAPI(), Server("shop")
    app.include_router(items, prefix="/api")
    app.post("/login/access-token")(lambda: "SECRET")
    app.get("/health", name="health")(lambda: "ok")
    mount(app, server, "/mcp", auth=Depends(current_user))
    expose(app, server, api or app, **options)
    return lambda user="ada": Client(TestClient(app), headers={"X-User": user})


def test_an_app_or_a_router():
    own = {"read_items", "items_delete", "renameItem", "attach"}
    assert schemas(make()()).keys() == own | {"health"}
    assert schemas(make(items)()).keys() == schemas(make(include=["items"])()).keys() == own


def test_output_schemas_only_if_asked():
    for options, has_one in (({}, False), ({"output_schema": True}, True)):
        [tool] = make(include="read_items", **options)().tools().values()
        assert ("outputSchema" in tool) == has_one


def test_dependencies_hide_tools_and_run_once_for_a_list():
    visit = make(items)
    checks.clear()
    assert schemas(visit("bob")).keys() == {"read_items", "attach"}
    assert error(visit("bob").call("items_delete", id=1)) == "Staff only."
    assert checks == ["bob", "bob"]


def test_uploads():
    client = make()()
    sent = client.call("attach", id=1, note="a", files=[NOTE, {"name": "b", "base64": "Yg=="}])
    assert sent.value == ["a", ["note.txt", "hello"], ["b", "b"]]
    assert "- files[0]: Send the file" in error(client.call("attach", id=1, note="a", files=["/a"]))


def test_a_long_list_is_continued_by_the_views_own_argument():
    result = make()().call("read_items", skip=10)
    assert len(result.raw["structuredContent"]["result"]) == 99
    assert result.text.endswith("rows 1 to 99 of 140. For the rest, call again with skip=109.")


@pytest.mark.parametrize(
    ("parameter", "value", "query"),
    [
        ({"style": "deepObject"}, {"a": [1, 2], "b": [{"c": 3}]}, "p[a]=1&p[a]=2&p[b][0][c]=3"),
        ({}, {"a": 1, "b": True}, "a=1&b=true"),
        ({"explode": False}, {"a": 1, "b": 2}, "p=a,1,b,2"),
        ({"style": "pipeDelimited"}, [1, 2], "p=1|2"),
        ({"style": "spaceDelimited"}, [1, 2], "p=1 2"),
        ({"content": {"application/json": {}}}, [1, 2], "p=[1,2]"),
    ],
)
def test_query_styles(parameter, value, query):
    app, server = FastAPI(), Server("shop")

    @app.get("/", openapi_extra={"parameters": [{"name": "p", "in": "query"} | parameter]})
    def find(request: Request):
        return "&".join(f"{key}={text}" for key, text in request.query_params.multi_items())

    expose(app, server, find)
    mount(app, server, "/mcp", auth=None)
    assert Client(TestClient(app)).call("find", p=value).value == query


def test_a_body_that_is_a_file():
    app, server = FastAPI(), Server("shop")

    @app.put("/logo", openapi_extra={"requestBody": {"content": {"image/*": {}}}})
    async def set_logo(request: Request):
        return [request.headers["content-type"], (await request.body()).hex()]

    expose(app, server, set_logo)
    mount(app, server, "/mcp", auth=None)
    file = {"name": "a.png", "base64": "/w=="}
    assert Client(TestClient(app)).call("set_logo", file=file).value == ["image/png", "ff"]


def test_starlette(caplog):
    class ByHeader(AuthenticationBackend):
        async def authenticate(self, connection):
            return AuthCredentials([connection.headers["x-user"]]), SimpleUser("a")

    @requires("ada")
    async def stock(request):
        return JSONResponse(dict(request.query_params))

    walled = Mount("/in", routes=[Route("/a", stock)], middleware=[Middleware(BaseHTTPMiddleware)])
    login = Middleware(AuthenticationMiddleware, ByHeader())
    app, server = (
        Starlette(routes=[Route("/stock", stock), walled], middleware=[login]),
        Server("a"),
    )
    expose(app, server, app)
    mount(app, server, "/mcp", auth=None)
    ada, bob = (Client(TestClient(app), headers={"X-User": name}) for name in ("ada", "bob"))
    [name] = schemas(ada)
    note = "Not among the known arguments, so perhaps ignored: 'size'."
    assert ada.call(name, size=1).value == {"size": "1", "_notes": [note]}
    assert not schemas(bob)
    assert "GET /in/a is left out: the middleware at '/in'" in caplog.text


def test_in_nested_routers_a_call_reaches_only_its_own_route(monkeypatch):
    app, server, api = FastAPI(), Server("shop"), APIRouter()
    secret, users = APIRouter(prefix="/users"), APIRouter(prefix="/users")
    secret.get("/admin")(lambda: "SECRET")

    @users.get("/{name}")
    def read_user(name: str):
        return name

    api.include_router(secret)
    api.include_router(users)
    app.include_router(api, prefix="/v1")
    expose(app, server, users)
    mount(app, server, "/mcp", auth=None)
    client = Client(TestClient(app))
    assert "Not found" in error(client.call("read_user", name="admin"))
    # FastAPI's own choice is used. Without it, each call would search all the routes.
    monkeypatch.delattr("mcp_asgi_starlette.exposing.routes.flatten")
    assert client.call("read_user", name="ada").value == "ada"
