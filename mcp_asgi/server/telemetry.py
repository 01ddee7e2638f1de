"""OpenTelemetry spans and metrics, under the semantic conventions for MCP.

Nothing is imported or measured until the application has set up a provider.
"""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any, NamedTuple

lazy from opentelemetry import metrics, propagate, trace

from mcp_asgi.handlers.call import Call

MAX_SERIES_NAMES = 1000

_BUCKETS = [0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 30, 60, 120, 300]
_NAME_ATTRIBUTES = {"tools/call": "gen_ai.tool.name", "prompts/get": "gen_ai.prompt.name"}
_CHOSEN_BY_CLIENT = ("mcp.method.name", *_NAME_ATTRIBUTES.values())
_PROVIDERS = (
    ("opentelemetry.trace", "get_tracer_provider"),
    ("opentelemetry.metrics", "get_meter_provider"),
)
_HTTP = {"network.transport": "tcp", "network.protocol.name": "http"}

_network: ContextVar[dict[str, str]] = ContextVar("mcp_asgi.network")
_series_names = {*_NAME_ATTRIBUTES, "resources/read"}


class _Instruments(NamedTuple):
    tracer: Any
    duration: Any
    session_duration: Any
    calls: Any
    streams: Any


def enabled() -> bool:
    """Whether a provider has replaced one of the API's own, which do nothing."""
    if "opentelemetry" not in sys.modules:
        return False
    for module, getter in _PROVIDERS:
        get = getattr(sys.modules.get(module), getter, None)
        if get is not None and not type(get()).__module__.startswith(module):
            return True
    return False


@cache
def _instruments() -> _Instruments:
    meter = metrics.get_meter("mcp_asgi")

    def seconds(name: str, description: str) -> Any:
        return meter.create_histogram(
            name, "s", description, explicit_bucket_boundaries_advisory=_BUCKETS
        )

    return _Instruments(
        trace.get_tracer("mcp_asgi"),
        seconds("mcp.server.operation.duration", "Time from a request to its result."),
        seconds("mcp.server.session.duration", "Time for which a client stayed connected."),
        meter.create_up_down_counter("mcp.server.active_operations", "{operation}"),
        meter.create_up_down_counter("mcp.server.open_streams", "{stream}"),
    )


@contextmanager
def counting_stream() -> Iterator[None]:
    """A stream that opened before there was a provider must not be taken off its count."""
    add = _instruments().streams.add if enabled() else lambda change: None
    add(1)
    try:
        yield
    finally:
        add(-1)


@contextmanager
def on_network(network: str) -> Iterator[None]:
    """Label the requests of a connection that are served outside its context."""
    token = _network.set({"network.transport": network})
    try:
        yield
    finally:
        _network.reset(token)


@contextmanager
def connected(network: str | None) -> Iterator[None]:
    """Around a connection that is not HTTP: label its requests, and time it."""
    labels = {"network.transport": network} if network else {}
    token, started = _network.set(labels), time.monotonic()
    try:
        yield
    except Exception as error:
        labels = labels | {"error.type": type(error).__qualname__}
        raise
    finally:
        _network.reset(token)
        if enabled():
            _instruments().session_duration.record(time.monotonic() - started, labels)


@contextmanager
def span(call: Call, name: str | None) -> Iterator[Callable[[str, int | None], None]]:
    """Trace a request. What this yields marks it as failed, with a type and a JSON-RPC code."""
    instruments = _instruments()
    title, labels, details = _describe(call, name)
    parent, links = _parent(call)
    # Exceptions and their messages stay out of spans, as they may quote arguments.
    with instruments.tracer.start_as_current_span(
        title,
        parent,
        trace.SpanKind.SERVER,
        labels | details,
        links,
        record_exception=False,
        set_status_on_exception=False,
    ) as current:

        def fail(error_type: str, code: int | None) -> None:
            labels["error.type"] = error_type
            if code is not None:
                labels["rpc.response.status_code"] = str(code)
            current.set_attributes(labels)
            current.set_status(trace.StatusCode.ERROR)

        instruments.calls.add(1)
        try:
            yield fail
        finally:
            instruments.calls.add(-1)
            instruments.duration.record(time.monotonic() - call.started, _bounded(call, labels))


def _describe(call: Call, name: str | None) -> tuple[str, dict[str, str], dict[str, str]]:
    """Return the span's name, the attributes that metrics have too, and those of the span alone."""
    title = call.method[:100]
    labels = {"mcp.method.name": title, "mcp.protocol.version": call.version} | _network.get(_HTTP)
    details = {"jsonrpc.request.id": str(call.id)}
    if name is not None and call.method in _NAME_ATTRIBUTES:
        labels[_NAME_ATTRIBUTES[call.method]] = name[:128]
        title += f" {name[:128]}"
    elif name is not None and call.method.startswith("resources/"):
        details["mcp.resource.uri"] = name[:2000]
    if call.method == "tools/call":
        labels["gen_ai.operation.name"] = "execute_tool"
    return title, labels, details


def _parent(call: Call) -> tuple[Any, list[Any]]:
    """The client's trace is the parent. The HTTP request's own span, if any, is then a link."""
    carrier = {key: value for key, value in call.meta.items() if isinstance(value, str)}
    parent = propagate.extract(carrier) if carrier else None
    if parent is None or not trace.get_current_span(parent).get_span_context().is_valid:
        return None, []
    ambient = trace.get_current_span().get_span_context()
    return parent, [trace.Link(ambient)] if ambient.is_valid else []


def _bounded(call: Call, labels: dict[str, str]) -> dict[str, str]:
    """Keep names that a client made up out of metrics, where each would be a new series.

    A name has proved real once a request with it has got a result. A forwarder answers an
    unknown name with a result too, so there it must be a success.
    """
    names = {key: labels[key] for key in _CHOSEN_BY_CLIENT if key in labels}
    failure = "rpc.response.status_code" if call.check_target is None else "error.type"
    if failure not in labels and len(_series_names) < MAX_SERIES_NAMES:
        _series_names.update(names.values())
    made_up = (key for key, name in names.items() if name not in _series_names)
    return labels | dict.fromkeys(made_up, "_OTHER")
