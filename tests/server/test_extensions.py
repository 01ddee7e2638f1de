import json
from contextlib import contextmanager
from typing import Annotated

import httpx
import pytest
from fastapi import Depends, FastAPI, HTTPException, Request
from flask import Flask, abort, request
from starlette.applications import Starlette
from starlette.responses import Response

import mcp_asgi_flask
import mcp_asgi_starlette
from mcp_asgi import Ask, ConfigurationError, Context, Extension, Server, asgi_app, wsgi_app
from mcp_asgi.host import Reply, Route
from tests.harness.in_process import on_a_loop, on_threads
from tests.harness.wire import CAPABILITIES, MODERN, RpcError, Wire, accept, text

KEY = {"Authorization": "Bearer ada"}
ERAS = [MODERN, "2025-11-25", "2025-03-26", "sse"]


class Counter(Extension):
    id = "com.example/counter"

    def capability(self):
        return {"step": 1}

    def methods(self):
        return {"counter/next": self.next, "counter/support": self.support}

    def interceptor(self):
        return self.intercept

    def routes(self):
        return [
            Route("open", "/open", self.echo, public=True),
            Route("closed", "/closed", self.echo, methods=("POST",)),
        ]

    def register(self, server):
        server.tool(lambda: "own", name="own")

    def next(self, level: int, cursor: tuple[int, ...] = ()):  # The core has these as strings.
        return {"next": level + 1 + sum(cursor)}

    async def support(self, ctx: Context):
        return ctx.extensions

    def intercept(self, ctx):
        if "shortcut" in ctx.params:
            return {"content": [{"type": "text", "text": "Intercepted"}]}
        return {"resultType": "ticket"} if "later" in ctx.params else None

    def echo(self, request, body):
        return Reply(200, {"Content-Type": "text/plain"}, request.query.encode() + body)


def new_server():
    mcp = Server("extended")
    Counter().install(mcp)

    @mcp.tool
    def asks(sure: Annotated[bool, Ask("Sure?")], ctx: Context) -> str:
        return ctx.params["novel"]

    return mcp


def on_flask(mcp):
    def guard(view):
        return lambda: view() if "Authorization" in request.headers else abort(401)

    mcp_asgi_flask.mount(app := Flask("extended"), mcp, auth=guard)
    return on_threads(app)


def on_starlette(mcp):
    def guard(view):
        async def guarded(request):
            return await view(request) if "authorization" in request.headers else Response("", 401)

        return guarded

    mcp_asgi_starlette.mount(app := Starlette(), mcp, auth=guard)
    return on_a_loop(app)


def on_fastapi(mcp):
    def guard(request: Request):
        if "authorization" not in request.headers:
            raise HTTPException(401)

    mcp_asgi_starlette.mount(app := FastAPI(), mcp, auth=Depends(guard))
    return on_a_loop(app)


def has_key(request):
    return request.headers.get("authorization")


def on_asgi(mcp):
    return on_a_loop(asgi_app(mcp, auth=has_key))


def on_wsgi(mcp):
    return on_threads(wsgi_app(mcp, auth=has_key))


@pytest.fixture(scope="module", params=[on_asgi, on_wsgi, on_flask, on_starlette, on_fastapi])
def url(request):
    with request.param(new_server()) as worker:
        yield worker.url + "/mcp"


@pytest.fixture(scope="module")
def asgi_url():
    mcp = new_server()
    mcp.tool(lambda: "secret", name="guarded", guards=[lambda request: None])
    with on_asgi(mcp) as worker:
        yield worker.url + "/mcp"


@contextmanager
def connected(url, era, extensions=None):
    with Wire(url, era, KEY, capabilities=CAPABILITIES | {"extensions": extensions}) as wire:
        yield wire.connect()


def test_a_method_has_its_own_parameter_types(url):
    with connected(url, MODERN) as client:
        assert client.request("counter/next", level=4, cursor=[10])["next"] == 15
        with pytest.raises(RpcError, match=r"-32602.*level"):
            client.request("counter/next", level="four")


def test_routes_are_behind_the_login_unless_public(url):
    public = httpx.get(url + "/open?a", headers={"Origin": "https://other.example"})
    assert (public.text, public.headers["Access-Control-Allow-Origin"]) == ("a", "*")
    assert httpx.post(url + "/closed", content="b").status_code == 401
    assert httpx.post(url + "/closed?a", content="b", headers=KEY).text == "ab"
    assert httpx.get(url + "/closed", headers=KEY).headers["Allow"] == "POST"
    foreign = KEY | {"Origin": "https://other.example"}
    assert httpx.post(url + "/closed", headers=foreign).status_code == 403


@pytest.mark.parametrize("era", ERAS)
def test_both_sides_learn_of_each_others_extensions(asgi_url, era):
    declared = {"io.modelcontextprotocol/ui": {"mimeTypes": ["text/html;profile=mcp-app"]}}
    with connected(asgi_url, era, declared) as client:
        introduction = client.server or client.request("server/discover")
        assert introduction["capabilities"]["extensions"] == {Counter.id: {"step": 1}}
        assert client.request("counter/support").items() >= declared.items()


def test_extensions_that_do_not_fit_in_a_session_id_count_as_unsupported(asgi_url):
    declared = {"a/huge": {"data": "x" * 5000}, "a/large": {"data": "x" * 980}, "a/small": {}}
    with connected(asgi_url, "2025-11-25", declared) as client:
        assert client.request("counter/support").keys() == {"a/large", "a/small"}
        assert len(client.session) < 1500


@pytest.mark.parametrize("era", ERAS)
def test_an_interceptor_answers_after_the_guards(asgi_url, era):
    with connected(asgi_url, era) as client:
        assert text(client.call("own")) == "own"
        assert text(client.request("tools/call", name="own", shortcut=1)) == "Intercepted"
        assert client.request("tools/call", name="own", later=1)["resultType"] == "ticket"
        assert text(client.request("tools/call", name="guarded", shortcut=1)).endswith("denied.")


@pytest.mark.parametrize("era", ERAS)
def test_unknown_parameters_outlast_a_question(asgi_url, era):
    with connected(asgi_url, era) as client:
        result = client.request("tools/call", [accept(value=True)], name="asks", novel="kept")
        assert text(result) == "kept"


def test_each_message_of_a_batch_has_its_own_parameters(asgi_url):
    batch = [
        {"jsonrpc": "2.0", "id": n, "method": "counter/next", "params": {"level": n}}
        for n in (1, 5)
    ]
    headers = KEY | {"Content-Type": "application/json"}
    replies = httpx.post(asgi_url, content=json.dumps(batch), headers=headers).json()
    assert [reply["result"]["next"] for reply in replies] == [2, 6]


def test_a_public_route_that_crashes_is_logged_by_its_name(caplog):
    class Broken(Extension):
        def routes(self):
            return [Route("broken", "/broken", lambda request, body: 1 / 0, public=True)]

    Broken().install(mcp := Server("a"))
    with on_wsgi(mcp) as worker:
        assert httpx.get(worker.url + "/mcp/broken").status_code == 500
    assert "'the route broken' failed" in caplog.text


def test_mistakes_are_named():
    class Thief(Extension):
        def methods(self):
            return {"tools/call": Counter().next}

    with pytest.raises(ConfigurationError, match="'tools/call' exists already"):
        Thief().install(Server("a"))

    class Squatter(Extension):
        def routes(self):
            return [Route("mine", "/sse", Counter().echo)]

    Squatter().install(squatted := Server("a"))
    with pytest.raises(ConfigurationError, match="'/mcp/sse' is taken"):
        asgi_app(squatted, auth=None)
    with pytest.raises(ConfigurationError, match="is installed already"):
        Counter().install(new_server())
    with pytest.raises(ConfigurationError, match="on the server that includes it"):
        Server("outer").include(new_server())
    Server("outer").include(inner := Server("inner"))
    with pytest.raises(ConfigurationError, match="on the server that includes 'inner'"):
        Counter().install(inner)
    asgi_app(mounted := Server("a"), auth=None)
    with pytest.raises(ConfigurationError, match="before the server is mounted"):
        Counter().install(mounted)
