"""Flask apps with hooks, classes and WSGI middleware of their own."""

import threading

import pytest
from flask import Flask, Response, abort, has_app_context, make_response

from mcp_asgi import Context, Server, ToolError
from mcp_asgi.testing import DECLINE, Client
from mcp_asgi_flask import mount


@pytest.fixture
def app():
    return Flask(__name__)


@pytest.fixture
def mcp(app):
    mcp = Server("test")
    mount(app, mcp, auth=None)
    return mcp


def test_a_hook_may_keep_its_own_things_in_meta_across_a_question(app, mcp):
    @mcp.middleware
    def stash(ctx):
        assert "mine" not in ctx.meta
        ctx.meta["mine"] = object()
        yield

    @mcp.tool(rerun=True)
    def ask(ctx: Context) -> bool:
        return ctx.elicit("Sure?").yes and "mine" in ctx.meta

    assert (
        Client(app.test_client(), version="2025-11-25").call("ask", answers=[{"yes": True}]).value
    )


def test_a_guard_may_make_a_response_of_the_apps_own_class(app, mcp):
    app.response_class = type("Own", (Response,), {})
    mcp.tool(lambda: "in", name="enter", guards=[lambda view: lambda: make_response(view())])
    assert Client(app.test_client()).call("enter").text == "in"


@pytest.mark.parametrize("order", ["before the mount", "after the mount"])
@pytest.mark.parametrize("fails", [False, True])
def test_wsgi_middleware_is_around_the_handler_even_if_it_is_a_generator(app, order, fails):
    mcp, local = Server("test"), threading.local()

    def with_tenant(inner):
        def middleware(environ, start_response):
            local.tenant = "acme"
            try:
                yield from inner(environ, start_response)
            finally:
                del local.tenant

        return middleware

    @mcp.tool
    def tenant(ctx: Context) -> str:
        ctx.progress(1)
        if fails:
            raise ToolError(local.tenant)
        return local.tenant

    if order == "before the mount":
        app.wsgi_app = with_tenant(app.wsgi_app)
    mount(app, mcp, auth=None)
    if order == "after the mount":
        app.wsgi_app = with_tenant(app.wsgi_app)
    result = Client(app.test_client()).call("tenant")
    assert (result.text, result.is_error, len(result.progress)) == ("acme", fails, 1)


@pytest.mark.parametrize("order", ["before the mount", "after the mount"])
@pytest.mark.parametrize(
    ("ending", "status", "error"),
    [("abort", 403, type(None)), ("tool error", 422, ToolError), ("question", 422, Exception)],
)
def test_every_kind_of_hook_sees_a_failure(app, order, ending, status, error):
    mcp, seen = Server("test"), {}

    def middleware(environ, start_response):
        def note_status(line, *rest):
            seen["middleware"] = int(line[:3])
            return start_response(line, *rest)

        body = inner(environ, note_status)
        seen["cleaned up"] = True  # Not in a `finally`, since Flask answers a crash with a 500.
        return body

    @mcp.tool(rerun=True)
    def fail(ctx: Context) -> None:
        if ending == "tool error":
            raise ToolError("No.")
        abort(403) if ending == "abort" else ctx.elicit("Sure?")

    app.errorhandler(Exception)(lambda problem: seen.update(handler=problem.code) or problem)
    app.after_request(lambda response: seen.update(after=response.status_code) or response)
    torn_down = []
    app.teardown_request(torn_down.append)
    app.teardown_appcontext(torn_down.append)
    if order == "after the mount":
        mount(app, mcp, auth=None)
    inner, app.wsgi_app = app.wsgi_app, middleware
    if order == "before the mount":
        mount(app, mcp, auth=None)
    client = Client(app.test_client())
    client.tools()
    torn_down.clear()
    seen.clear()
    assert client.call("fail", answers=[DECLINE] * (ending == "question")).is_error
    assert seen == {"handler": status, "after": status, "middleware": status, "cleaned up": True}
    assert [isinstance(each, error) for each in torn_down] == [True] * (
        4 if ending == "question" else 2
    )
    assert not has_app_context()
