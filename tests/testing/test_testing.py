"""`mcp_asgi.testing`, as its users would use it."""

import asyncio
import subprocess
import sys
import threading
from inspect import isawaitable
from typing import Annotated

import flask
import httpx
import pytest
from pydantic import BaseModel
from starlette.applications import Starlette
from starlette.testclient import TestClient

import mcp_asgi_flask
import mcp_asgi_starlette
from mcp_asgi import Confirm, Context, McpError, Server, ToolError, asgi_app, mcp_header
from mcp_asgi.protocol.versions import POLLING, STATELESS, VERSIONS
from mcp_asgi.testing import CANCEL, DECLINE, AsyncClient, Client

mcp = Server("tested", page_size=2)


class Address(BaseModel):
    city: str
    floor: int


@mcp.tool
def add(a: int, b: int, ctx: Context) -> int:
    ctx.progress(1, 2)
    ctx.log("adding", "debug")
    return a + b


@mcp.tool(rerun=True)
async def ship(ctx: Context) -> str:
    address = ctx.elicit("Where to?", Address)
    if not ctx.elicit("Sure?", Confirm).yes:
        raise ToolError("Not sent.")
    return f"{address.city} {ctx.sample('Rhyme').text} {ctx.roots()[0].uri}"


@mcp.tool
def route(region: Annotated[str, mcp_header("Region")]) -> str:
    return region


@mcp.tool
def where(ctx: Context) -> dict:
    return {"thread": threading.get_ident(), "user": ctx.user}


@mcp.tool
async def loop() -> int:
    return id(asyncio.get_running_loop())


@mcp.resource("files://{name}")
def file(name: str) -> bytes:
    return name.encode()


@mcp.prompt
def greet(name: str) -> str:
    return f"Hello, {name}"


@mcp.completion("greet", "name")
def names(value: str) -> list[str]:
    return [value + "n"]


def on_flask():
    app = flask.Flask(__name__)
    mcp_asgi_flask.mount(app, mcp, auth=None)
    return app


def starlette_app():
    app = Starlette()
    mcp_asgi_starlette.mount(app, mcp, auth=None)
    return app


CLIENTS = {
    "sync": lambda **options: Client(mcp, **options),
    "async": lambda **options: AsyncClient(mcp, **options),
    "flask": lambda **options: Client(on_flask().test_client(), **options),
    "starlette": lambda **options: Client(TestClient(starlette_app()), **options),
    "asgi app": lambda **options: AsyncClient(starlette_app(), **options),
}


def done(value):
    return asyncio.run(value) if isawaitable(value) else value


@pytest.fixture(params=[STATELESS, POLLING])
def version(request):
    return request.param


@pytest.fixture(params=CLIENTS)
def client(request, version):
    return CLIENTS[request.param](version=version)


def test_a_call_with_its_progress_and_logs(client):
    result = done(client.call("add", {"a": 1}, b=2))
    assert (result.value, result.text, result.is_error) == (3, "3", False)
    assert [(each["progress"], each["total"]) for each in result.progress] == [(1, 2)]
    assert [each["data"] for each in result.logs] == ["adding"]


def test_each_kind_of_question(client):
    answers = [Address(city="Oslo", floor=1), True, lambda asked: "snow", ["file:///work"]]
    result = done(client.call("ship", answers=answers))
    assert result.value == "Oslo snow file:///work"
    assert [each.get("message") for each in result.questions[:2]] == ["Where to?", "Sure?"]


def test_a_question_with_no_answer_fails_the_test(client):
    with pytest.raises(AssertionError, match=r"Where to\?.* has run out"):
        done(client.call("ship"))


def test_lists_resources_and_prompts(client):
    assert set(done(client.tools())) == {"add", "ship", "route", "where", "loop"}
    assert list(done(client.resources())) == ["files://{name}"]
    assert list(done(client.prompts())) == ["greet"]
    assert done(client.read("files://å")).value == "å".encode()
    assert done(client.prompt("greet", name="Ann")).text == "Hello, Ann"
    assert done(client.complete("greet", "name", "An")) == ["Ann"]
    assert done(client.call("route", region="Tromsø")).value == "Tromsø"
    with pytest.raises(McpError, match="Unknown tool"):
        done(client.call("nothing"))


@pytest.mark.parametrize("version", VERSIONS)
def test_every_version(version):
    assert Client(mcp, version=version).call("add", a=1, b=2).text == "3"


@pytest.mark.parametrize("returned", [{"result": 3}, [{"result": 3}], {}, 3, "3", [], False])
def test_the_value_is_what_the_handler_returned(version, returned):
    server = Server("values")
    server.tool(name="give")(lambda: returned)
    assert Client(server, version=version).call("give").value == returned


@pytest.mark.parametrize(("answer", "word"), [(DECLINE, "declined"), (CANCEL, "dismissed")])
def test_refusing_to_answer(version, answer, word):
    result = Client(mcp, version=version).call("ship", answers=[answer])
    assert result.is_error
    with pytest.raises(AssertionError, match=word):
        _ = result.value


def test_an_answer_that_nobody_asked_for_fails_the_test():
    with pytest.raises(AssertionError, match="never asked"):
        Client(mcp).call("add", a=1, b=2, answers=[True])


def test_handlers_share_the_thread_or_the_loop_of_the_test():
    expected = {"thread": threading.get_ident(), "user": "ann"}
    assert Client(mcp, user="ann").call("where").value == expected

    async def test():
        assert (await AsyncClient(mcp).call("loop")).value == id(asyncio.get_running_loop())

    asyncio.run(test())


def test_headers_and_refusals_through_httpx(version):
    app = asgi_app(mcp, auth=lambda request: request.headers.get("x-user"))

    async def test():
        transport = httpx.ASGITransport(app)
        async with httpx.AsyncClient(transport=transport, base_url="http://testserver") as http:
            client = AsyncClient(http, version=version, headers={"X-User": "ann"})
            assert (await client.call("where")).value["user"] == "ann"
            with pytest.raises(McpError) as refusal:
                await AsyncClient(http, version=version).call("where")
            assert refusal.value.status == 401

    asyncio.run(test())


def test_mistakes_are_named():
    with pytest.raises(McpError, match="HTTP 404"):
        Client(on_flask().test_client(), "/elsewhere").tools()
    with pytest.raises(TypeError, match=r"use mcp_asgi\.testing\.Client"):
        AsyncClient(on_flask().test_client())
    with pytest.raises(TypeError, match="Log in with the test client"):
        Client(on_flask().test_client(), user="ann")


DJANGO_TESTS = """
import django
from django.conf import settings

settings.configure(
    SECRET_KEY="test",
    ROOT_URLCONF=__name__,
    INSTALLED_APPS=[f"django.contrib.{name}" for name in ("auth", "contenttypes", "sessions")],
    MIDDLEWARE=[
        "django.contrib.sessions.middleware.SessionMiddleware",
        "django.contrib.auth.middleware.AuthenticationMiddleware",
    ],
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "db",
                           "TEST": {"NAME": "test-db"}, "ATOMIC_REQUESTS": True}},
)
django.setup()

from django.contrib.auth.decorators import login_required
from django.contrib.auth.models import Group, User
from django.test import TestCase
from django.test.runner import DiscoverRunner
from mcp_asgi import Confirm, Context, McpError, Server
from mcp_asgi.testing import AsyncClient, Client
from mcp_asgi_django import mcp_urls

mcp = Server("shop")
urlpatterns = mcp_urls(mcp, auth=login_required)
VERSIONS = ("2026-07-28", "2025-11-25")

@mcp.tool(rerun=True)
def join(ctx: Context) -> str:
    ctx.progress(1)
    ctx.elicit("Sure?", Confirm)
    Group.objects.get_or_create(name=ctx.user.username)
    return ctx.user.username

@mcp.tool
async def users() -> int:
    return await User.objects.acount()

@mcp.middleware
async def audit(ctx):
    assert ctx.user.username
    yield

class Tests(TestCase):
    def test_sync(self):
        for version in VERSIONS:
            client = Client(self.client, version=version)
            self.client.logout()
            with self.assertRaises(McpError) as refusal:
                client.tools()
            self.assertEqual(refusal.exception.status, 401)
            for name in ("ann", "bob"):
                self.client.force_login(User.objects.get_or_create(username=name)[0])
                self.assertEqual(client.call("join", answers=[True]).value, name)
            self.assertEqual((client.call("users").value, Group.objects.count()), (2, 2))

    async def test_async(self):
        await self.async_client.aforce_login(await User.objects.acreate(username="eve"))
        for version in VERSIONS:
            client = AsyncClient(self.async_client, version=version)
            self.assertEqual((await client.call("join", answers=[True])).value, "eve")
            self.assertEqual((await client.call("users")).value, 1)

raise SystemExit(DiscoverRunner(interactive=False).run_tests(["__main__"]))
"""


def test_on_djangos_clients_inside_a_test_transaction(tmp_path):
    (tmp_path / "suite.py").write_text(DJANGO_TESTS)
    command = [sys.executable, "suite.py"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=50)
    assert run.returncode == 0 and "Ran 2 tests" in run.stderr, run.stderr
