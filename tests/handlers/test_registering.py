"""Mistakes fail at once and name their fix. Servers combine."""

import asyncio
import functools
import subprocess
import sys
from typing import Annotated

import flask
import httpx
import pytest
from fastapi import Depends
from flask_login import login_required
from pydantic import BaseModel
from starlette.applications import Starlette
from starlette.testclient import TestClient

import mcp_asgi_flask
import mcp_asgi_starlette
from mcp_asgi import Ask, ConfigurationError, Server, ToolError, asgi_app, mcp_header, wsgi_app
from tests.harness.calls import call, rpc, send, tools
from tests.harness.wire import text


@pytest.fixture
def mcp():
    return Server("test")


class Plain:
    pass


class Nested(BaseModel):
    inner: dict


def needs_request(view):
    @functools.wraps(view)
    def wrapper(request, *args, **kwargs):
        return view(request, *args, **kwargs)

    return wrapper


def fine(a: int = 1) -> int:
    return a


def opaque(it: Plain): ...
def returns_opaque() -> Plain: ...
def starred(*names): ...
def positional(a, /): ...
def unknown(it: Missing): ...  # noqa: F821
def floating(price: Annotated[float, mcp_header("Price")]): ...
def nested_form(it: Annotated[Nested, Ask("?")]): ...
def misquoting(it: Annotated[bool, Ask("Pay {prize}?")], price: int): ...
def generator():
    yield


@pytest.mark.parametrize(
    ("function", "options", "fix"),
    [
        (opaque, {}, "Use plain types"),
        (returns_opaque, {}, "Use plain types"),
        (starred, {}, "Use a list"),
        (positional, {}, "positional-only"),
        (unknown, {}, "TYPE_CHECKING"),
        (floating, {}, "str, int or bool"),
        (nested_form, {}, "'inner' must be text"),
        (misquoting, {}, "{prize}, which is not an argument"),
        (generator, {}, "ctx.progress"),
        (needs_request(fine), {}, "Make `request` come first"),
        (fine, {"name": "two words"}, "letters, digits"),
        (fine, {"readonly": True}, "Did you mean read_only=?"),
        (fine, {"scopes": ["a b"]}, "without spaces"),
        (fine, {"input_schema": {"type": "array"}}, '"type": "object"'),
        (fine, {"input_schema": {"required": 1}}, "is invalid"),
        (fine, {"input_schema": {"$ref": "https://x.example/s"}}, "inside the schema"),
        (fine, {"input_schema": {"$schema": "https://x.example/d"}}, "dialect"),
        (fine, {"input_schema": {"properties": {"b": {}}}}, "no such parameter"),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_a_function_that_cannot_be_a_tool(mcp, function, options, fix):
    with pytest.raises(ConfigurationError) as caught:
        mcp.tool(function, **options)
    assert str(caught.value).startswith(function.__name__ + ": ")
    assert fix in str(caught.value)


@pytest.mark.parametrize(
    ("mistake", "fix"),
    [
        (lambda mcp: mcp.tool(3), "not a function"),
        (lambda mcp: [mcp.tool(fine), mcp.tool(fine)], "'fine' is taken"),
        (lambda mcp: mcp.resource(fine), "@mcp.resource"),
        (lambda mcp: mcp.resource("a://{b}")(fine), "needs a parameter 'b'"),
        (lambda mcp: mcp.resource("a://")(lambda b: b), "needs a default"),
        (lambda mcp: mcp.resource("plain")(fine), "scheme"),
        (lambda mcp: mcp.resource("a://{a}{b}")(fine), "text between"),
        (lambda mcp: mcp.completion("nope")(lambda value: []), "Register that first"),
        (lambda mcp: mcp.completion(lambda prefix: []), "must be one of value"),
        (lambda mcp: mcp.middleware(fine), "must yield"),
        (lambda mcp: mcp.include(mcp), "another server"),
        (lambda mcp: Server("a", backplane="amqp://user:secret@host"), "unknown scheme 'amqp'"),
        (lambda mcp: asgi_app("/mcp", mcp, auth=None), "must be a string"),
        (lambda mcp: asgi_app(object(), auth=None), "Expected a Server"),
        (lambda mcp: asgi_app(mcp, auth=True), "function of the request"),
        (lambda mcp: asgi_app(mcp, auth=None, origins=[]), "allowed_origins"),
        (lambda mcp: asgi_app(mcp, auth=None, allowed_origins="https://a.example"), "a list"),
        (lambda mcp: asgi_app(mcp, auth=None, allowed_origins=["a.example"]), "https://"),
        (lambda mcp: asgi_app(mcp, auth=None, rate_limit="fast"), "600/minute"),
        (lambda mcp: asgi_app(mcp, auth=None, min_version="2025"), "2025-06-18"),
        (lambda mcp: mcp_asgi_flask.mount(mcp, flask.Flask("a"), auth=None), "Flask app"),
        (
            lambda mcp: mcp_asgi_flask.mount(flask.Flask("a"), mcp, auth=lambda r: r.user),
            "decorator",
        ),
        (lambda mcp: mcp_asgi_starlette.mount(Starlette(), mcp, auth=Depends(fine)), "decorator"),
    ],
)
def test_other_mistakes(mcp, mistake, fix):
    with pytest.raises(ConfigurationError) as caught:
        mistake(mcp)
    assert fix in str(caught.value)
    assert "secret" not in str(caught.value)


def test_auth_is_required(mcp):
    with pytest.raises(TypeError, match="auth"):
        wsgi_app(mcp)


def test_a_guard_above_the_decorator_fails_loudly(mcp, caplog):
    mounted_earlier, ran = wsgi_app(mcp, auth=None), []

    @login_required
    @mcp.tool
    def secret():
        ran.append(1)

    with pytest.raises(ConfigurationError, match=r"secret has a decorator above"):
        wsgi_app(mcp, auth=None)
    assert send(mounted_earlier, "tools/call", name="secret")["result"]["isError"]
    assert (ran, "decorator above" in caplog.text) == ([], True)


def test_a_decorator_above_that_hands_the_function_back_is_fine(mcp):
    @flask.Flask("a").get("/")
    @mcp.tool
    def shared():
        return "ok"

    wrapped_elsewhere = login_required(shared)
    assert (text(call(mcp, "shared")), callable(wrapped_elsewhere)) == ("ok", True)


def test_guards_of_another_host_fail_closed(mcp):
    ran = []

    def depending(user: Annotated[int, Depends(fine)]):
        ran.append(1)

    mcp.tool(depending)
    mcp.tool(login_required(lambda: ran.append(1)), name="stacked")
    for name, guard in (("decorator", login_required), ("dependency", Depends(fine))):
        mcp.tool(lambda: ran.append(1), name=name, guards=[guard])
    mcp.tool(lambda: ran.append(1), name="scoped", scopes=["write"])
    assert set(tools(mcp)) == {"depending", "stacked", "scoped"}
    for name in ("depending", "stacked", "decorator", "dependency"):
        assert call(mcp, name)["isError"]
    assert ("scope: write" in call(mcp, "scoped")["message"], ran) == (True, [])


def test_including_a_server_follows_its_changes_and_keeps_its_rules(mcp):
    billing = Server("billing")
    billing.tool(fine)
    billing.resource("bills://{a}")(fine)

    @billing.middleware
    def policy(ctx):
        if ctx.arguments.get("a") == 13:
            raise ToolError("Unlucky.")
        yield

    mcp.include(billing, "billing")
    mcp.include(hidden := Server("hidden"), "hidden", guards=[lambda request: None])
    billing.tool(fine, name="later")
    billing.prompt(lambda topic: topic, name="dun")
    billing.completion(lambda ref: [ref])
    hidden.tool(fine)
    assert list(tools(mcp)) == ["billing_fine", "billing_later"]
    assert text(call(mcp, "billing_fine", a=2)) == "2"
    assert text(call(mcp, "billing_later", a=13)) == "Unlucky."
    assert "Authentication required" in call(mcp, "hidden_fine")["message"]
    assert rpc(mcp, "resources/read", uri="bills://4")["contents"][0]["text"] == "4"
    ref = {"type": "ref/prompt", "name": "billing_dun"}
    completion = rpc(mcp, "completion/complete", ref=ref, argument={"name": "topic", "value": ""})
    assert completion["completion"]["values"] == ["dun"]
    billing.remove_tool("fine")
    assert list(tools(mcp)) == ["billing_later"]


def test_a_question_that_never_settles_is_given_up(mcp):
    counter = iter(range(1000))
    mcp.tool(lambda ctx: ctx.elicit(f"Number {next(counter)}?"), name="restless", rerun=True)
    result, yes = call(mcp, "restless"), {"action": "accept", "content": {"yes": True}}
    while result["resultType"] == "input_required":
        answers = dict.fromkeys(result["inputRequests"], yes)
        state = {"requestState": result["requestState"], "inputResponses": answers}
        result = rpc(mcp, "tools/call", name="restless", **state)
    assert "must read the same" in text(result)


def test_one_app_under_several_loops_and_any_number_of_lifespans(mcp):
    @mcp.tool
    async def nap(ctx) -> str:
        ctx.progress(1)
        await asyncio.sleep(0.06)
        return "rested"

    app = asgi_app(mcp, auth=None)
    params = {"name": "nap", "_meta": {"progressToken": 1}}
    body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}

    async def without_lifespan():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app)) as client:
            return (await client.post("http://test/mcp", json=body)).text

    for _ in range(2):
        assert "rested" in asyncio.run(without_lifespan())
        with TestClient(app) as client:
            assert "rested" in client.post("/mcp", json=body).text
            assert client.get("/other").status_code == 404


def test_importing_brings_in_nothing_optional():
    heavy = "{'django', 'flask', 'starlette', 'mcp', 'redis', 'jsonschema', 'limits', 'click'}"
    script = f"import mcp_asgi, sys; print(sorted({heavy} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"
