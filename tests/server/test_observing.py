"""Middleware, the log and OpenTelemetry, with the core awaited (ASGI) and stepped (WSGI)."""

import asyncio
import logging
import subprocess
import sys
from contextvars import ContextVar
from functools import partial

import flask
import pytest
from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import mcp_asgi_flask
from mcp_asgi import Confirm, Context, McpError, Server, ToolError, asgi_app
from mcp_asgi.host import state_of
from mcp_asgi.server import telemetry
from mcp_asgi.testing import AsyncClient, Client
from tests.harness.processes import eventually
from tests.stdio.peers import ERAS, MODERN, Memory

TRACE, PARENT = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"


@pytest.fixture
def mcp():
    mcp = Server("watched")

    @mcp.tool
    def add(a: int, b: int, ctx: Context) -> int:
        ctx.progress(1)
        return a + b

    @mcp.tool
    def crash() -> None:
        raise ValueError("boom")

    @mcp.tool(rerun=True)
    def confirm(ctx: Context, password: str = "") -> bool:
        return ctx.elicit("Sure?", Confirm).yes

    @mcp.tool
    async def wait() -> None:
        await asyncio.sleep(60)

    @mcp.resource("db://{+rest}")
    def rows(rest: str) -> str:
        return "rows"

    return mcp


class Awaited:
    def __init__(self, *args, **options):
        self._client = AsyncClient(*args, **options)

    def __getattr__(self, name):
        return lambda *args, **options: asyncio.run(getattr(self._client, name)(*args, **options))


@pytest.fixture(params=["wsgi", "asgi"])
def connect(request, mcp):
    return partial(Client if request.param == "wsgi" else Awaited, mcp)


# Middleware


def test_hooks_of_both_kinds_nest_and_may_change_the_result(mcp, connect):
    seen = []

    @mcp.middleware
    def outer(ctx):
        seen.append((ctx.method, ctx.name, ctx.user, ctx.arguments))
        result = yield
        seen.append(result["content"][0]["text"])

    @mcp.middleware
    async def inner(ctx):
        await asyncio.sleep(0)
        result = yield
        result["content"][0]["text"] += "!"

    result = connect(user="ann").call("add", a=1, b=2)
    assert (result.text, len(result.progress)) == ("3!", 1)
    assert seen == [("tools/call", "add", "ann", {"a": 1, "b": 2}), "3!"]


@pytest.mark.parametrize("is_async", [False, True])
def test_a_hook_holds_a_context_variable_around_the_handler(mcp, connect, is_async):
    tenant = ContextVar("tenant", default="nobody")
    mcp.tool(lambda: tenant.get(), name="tenant")

    def choose(ctx):
        token = tenant.set("acme")
        yield
        tenant.reset(token)

    async def choose_async(ctx):
        token = tenant.set("acme")
        yield
        tenant.reset(token)

    mcp.middleware(choose_async if is_async else choose)
    assert connect().call("tenant").text == "acme"


@pytest.mark.parametrize("version", ERAS)
def test_a_policy_stops_the_handler(mcp, connect, version):
    @mcp.middleware
    def read_only(ctx):
        if ctx.method == "tools/call":
            raise ToolError("Closed.")
        yield

    result = connect(version=version).call("add", a=1, b=2)
    assert (result.is_error, result.text, result.progress) == (True, "Closed.", [])


def test_a_hook_sees_exceptions_and_cannot_swallow_them(mcp, connect):
    seen = []

    @mcp.middleware
    def audit(ctx):
        try:
            yield
        except Exception as error:
            seen.append(repr(error))

    assert connect().call("crash").text.startswith("Internal error")
    assert connect().call("confirm", answers=[True]).value is True
    assert seen == ["ValueError('boom')"]


@pytest.mark.parametrize(("yields", "words"), [(0, "before its yield"), (2, "yielded twice")])
def test_a_faulty_hook_fails_the_call(mcp, connect, caplog, yields, words):
    @mcp.middleware
    def faulty(ctx):
        for _ in range(yields):
            yield

    assert connect().call("add", a=1, b=2).is_error
    assert words in caplog.text


def test_a_cancelled_call_is_still_audited_and_logged(mcp, caplog):
    caplog.set_level(logging.INFO, "mcp_asgi.calls")
    ended = []

    @mcp.middleware
    async def audit(ctx):
        try:
            yield
        finally:
            await asyncio.sleep(0.01)
            ended.append(ctx.cancelled)

    with Memory(MODERN, mcp) as peer:
        id = peer.send(peer.tool("wait"))
        eventually(lambda: state_of(mcp).watchdog.calls)
        peer.cancel(id)
        assert peer.rest() == []
    assert (ended, caplog.records[-1].mcp_outcome) == ([True], "cancelled")


# Logging


@pytest.fixture
def calls(caplog):
    caplog.set_level(logging.INFO, "mcp_asgi.calls")
    return lambda: [record for record in caplog.records if record.name == "mcp_asgi.calls"]


def test_one_record_for_each_call(connect, calls):
    connect(user={"id": 7}).call("add", a=1, b=2)
    [record] = calls()
    facts = (record.mcp_server, record.mcp_method, record.mcp_name, record.mcp_user)
    assert facts == ("watched", "tools/call", "add", "7")
    assert record.mcp_outcome == "ok" and 0 < record.mcp_duration < 60
    assert not hasattr(record, "mcp_arguments")


def test_outcomes(mcp, connect, calls):
    mcp.tool(lambda: 1, name="closed", guards=[lambda request: None])
    client = connect(user="ann")
    client.call("crash")
    client.call("confirm", answers=[True])
    client.call("closed")
    with pytest.raises(McpError):
        client.call("no\nsuch tool")
    outcomes = [record.mcp_outcome for record in calls()]
    assert outcomes == ["tool_error", "input_required", "ok", "refused", "error"]
    assert "\n" not in calls()[-1].getMessage()


def test_messages_and_streams_at_debug_level(mcp, caplog):
    caplog.set_level(logging.DEBUG, "mcp_asgi")
    with Memory(MODERN, mcp) as peer:
        peer.send(peer.message("subscriptions/listen", notifications={"toolsListChanged": True}))
        peer.rest()
    assert {
        "Received method='subscriptions/listen' id=1",
        "Stream opened",
        "Sent method='notifications/subscriptions/acknowledged' id=UNSET",
        "Stream closed",
    } <= set(caplog.messages)


def test_arguments_are_logged_on_request(mcp, connect, calls):
    state_of(mcp).log_arguments = True
    connect().call("add", a=1, b=2)
    assert calls()[0].mcp_arguments == {"a": 1, "b": 2}
    assert calls()[0].getMessage().endswith("arguments={'a': 1, 'b': 2}")


@pytest.mark.parametrize("version", ERAS)
@pytest.mark.parametrize("host", ["asgi", "flask"])
def test_credentials_reach_no_log_or_span(mcp, caplog, otel, host, version):
    caplog.set_level(logging.DEBUG, "mcp_asgi")
    options = {"version": version, "path": "/mcp?key=hunter2"}
    options["headers"] = {"Authorization": "Bearer hunter2", "Cookie": "session=hunter2"}
    if host == "asgi":  # A guard that gives the key itself as the user.
        client = Awaited(asgi_app(mcp, auth=lambda r: r.headers["authorization"]), **options)
    else:
        app = flask.Flask(__name__)
        app.before_request(lambda: setattr(flask.g, "user", flask.request.args["key"]))
        mcp_asgi_flask.mount(app, mcp, auth=None)
        client = Client(app.test_client(), **options)
    client.call("confirm", password="hunter2", answers=[{"yes": True, "pin": "hunter2"}])
    client.call("add", a="hunter2", b=1)
    client.read("db://ann:hunter2@host/rows?token=hunter2")
    spans = [span.to_json() for span in otel.spans()]
    everything = str([vars(record) for record in caplog.records]) + str(spans)
    assert "Received method='tools/call'" in caplog.text and "db://host/rows" in caplog.text
    assert "hunter2" not in everything and spans


# OpenTelemetry


class Otel:
    def __init__(self):
        exporter, self.reader = InMemorySpanExporter(), InMemoryMetricReader()
        self.spans = exporter.get_finished_spans
        self.tracers, self.meters = TracerProvider(), MeterProvider([self.reader])
        self.tracers.add_span_processor(SimpleSpanProcessor(exporter))

    def points(self, name):
        data = self.reader.get_metrics_data()
        found = data.resource_metrics[0].scope_metrics[0].metrics if data else ()
        return [point for each in found if each.name == name for point in each.data.data_points]

    def level(self, name):
        return sum(point.value for point in self.points(name))


@pytest.fixture
def otel(monkeypatch):
    """Providers for one test. The API's own setters work once in a process."""
    otel = Otel()
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", otel.tracers)
    monkeypatch.setattr(metrics._internal, "_METER_PROVIDER", otel.meters)
    telemetry._instruments.cache_clear()
    yield otel
    telemetry._instruments.cache_clear()


@pytest.mark.parametrize("kind", ["def", "async def"])
def test_a_span_continues_the_clients_trace_into_the_handler(mcp, connect, otel, kind):
    tracer = trace.get_tracer("app")

    def work(ctx: Context) -> None:
        with tracer.start_as_current_span("query"):
            ctx.progress(1)

    async def async_work(ctx: Context) -> None:
        work(ctx)

    mcp.tool(work if kind == "def" else async_work, name="work")
    meta = {"traceparent": f"00-{TRACE}-{PARENT}-01"}
    with tracer.start_as_current_span("POST /mcp"):
        connect().request("tools/call", {"name": "work", "_meta": meta})
    query, span, http = otel.spans()
    assert (span.name, span.kind) == ("tools/call work", trace.SpanKind.SERVER)
    assert (span.context.trace_id, span.parent.span_id) == (int(TRACE, 16), int(PARENT, 16))
    assert [link.context.span_id for link in span.links] == [http.context.span_id]
    assert query.parent.span_id == span.context.span_id
    assert dict(span.attributes) == {
        "mcp.method.name": "tools/call",
        "mcp.protocol.version": MODERN,
        "jsonrpc.request.id": "1",
        "gen_ai.tool.name": "work",
        "gen_ai.operation.name": "execute_tool",
        "network.transport": "tcp",
        "network.protocol.name": "http",
    }


def test_with_a_malformed_traceparent_the_request_is_the_parent(connect, otel):
    with trace.get_tracer("app").start_as_current_span("POST /mcp"):
        connect().request("tools/list", {"_meta": {"traceparent": "junk", "tracestate": 1}})
    span, http = otel.spans()
    assert span.parent.span_id == http.context.span_id


def test_errors_and_made_up_names(connect, otel):
    client = connect()
    client.call("crash")
    for request in (partial(client.call, "made-up"), partial(client.request, "made/up")):
        with pytest.raises(McpError):
            request()
    assert {span.status.status_code for span in otel.spans()} == {trace.StatusCode.ERROR}
    keys = ("mcp.method.name", "gen_ai.tool.name", "error.type", "rpc.response.status_code")
    points = otel.points("mcp.server.operation.duration")
    assert {tuple(map(point.attributes.get, keys)) for point in points} == {
        ("tools/call", "crash", "tool_error", None),
        ("tools/call", "_OTHER", "-32602", "-32602"),
        ("_OTHER", None, "-32601", "-32601"),
    }


def test_calls_in_flight_and_open_streams(mcp, otel):
    def levels():
        return [otel.level(f"mcp.server.{name}") for name in ("active_operations", "open_streams")]

    with Memory(MODERN, mcp) as peer:
        listen = peer.message("subscriptions/listen", notifications={"toolsListChanged": True})
        ids = [peer.send(message) for message in (listen, peer.tool("wait"), peer.tool("wait"))]
        eventually(lambda: levels() == [2, 1])
        for id in ids:
            peer.cancel(id)
        eventually(lambda: levels() == [0, 0])
    assert [point.count for point in otel.points("mcp.server.session.duration")] == [1]


def test_unused_it_is_not_even_imported():
    code = """
import sys
from mcp_asgi import Server
from mcp_asgi.server import logs
from mcp_asgi.testing import Client
Client(Server("quiet")).tools()
assert "opentelemetry" not in sys.modules
import opentelemetry.metrics, opentelemetry.sdk.trace
assert not logs.enabled()
opentelemetry.trace.set_tracer_provider(opentelemetry.sdk.trace.TracerProvider())
assert logs.enabled()
"""
    subprocess.run([sys.executable, "-c", code], check=True)
