"""OpenTelemetry spans and metrics, under the semantic conventions for MCP.

Nothing is imported or measured until the application has set up a provider.
"""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

from mcp_asgi.server.call import Call

_BUCKETS = [0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 30, 60, 120, 300]
_NAME_ATTRIBUTES = {"tools/call": "gen_ai.tool.name", "prompts/get": "gen_ai.prompt.name"}


class _Instruments(NamedTuple):
    tracer: Any
    duration: Any
    calls: Any
    streams: Any


def enabled() -> bool:
    if "opentelemetry.sdk" not in sys.modules:
        return False
    trace, metrics = (sys.modules.get(f"opentelemetry.{name}") for name in ("trace", "metrics"))
    providers = (trace and trace.get_tracer_provider(), metrics and metrics.get_meter_provider())
    return any(type(each).__module__.startswith("opentelemetry.sdk") for each in providers)


@cache
def _instruments() -> _Instruments:
    from opentelemetry import metrics, trace

    meter = metrics.get_meter("mcp_asgi")
    return _Instruments(
        trace.get_tracer("mcp_asgi"),
        meter.create_histogram(
            "mcp.server.operation.duration", "s", explicit_bucket_boundaries_advisory=_BUCKETS
        ),
        meter.create_up_down_counter("mcp.server.active_operations", "{operation}"),
        meter.create_up_down_counter("mcp.server.open_streams", "{stream}"),
    )


def count_stream(change: int) -> None:
    if enabled():
        _instruments().streams.add(change)


@contextmanager
def span(call: Call, name: str | None) -> Iterator[Callable[[str], None]]:
    """Trace a request. The function that this yields marks it as failed, with an error type."""
    from opentelemetry import propagate, trace

    instruments = _instruments()
    labels = {"mcp.method.name": call.method[:100], "mcp.protocol.version": call.version}
    details = {"jsonrpc.request.id": str(call.id)}
    title = labels["mcp.method.name"]
    if name is not None and call.method in _NAME_ATTRIBUTES:
        labels[_NAME_ATTRIBUTES[call.method]] = name[:128]
        title += f" {name[:128]}"
    elif name is not None:
        details["mcp.resource.uri"] = name[:2000]
    if call.method == "tools/call":
        labels["gen_ai.operation.name"] = "execute_tool"

    # The client's trace is the parent. The transport's own span, if any, is a link.
    carrier = {key: value for key, value in call.meta.items() if isinstance(value, str)}
    parent = propagate.extract(carrier) if "traceparent" in carrier else None
    ambient = trace.get_current_span().get_span_context()
    links = [trace.Link(ambient)] if parent is not None and ambient.is_valid else []

    with instruments.tracer.start_as_current_span(
        title, parent, trace.SpanKind.SERVER, labels | details, links, record_exception=False
    ) as current:

        def report(error_type: str) -> None:
            labels["error.type"] = error_type
            if error_type != "tool_error":
                labels["rpc.response.status_code"] = error_type
            current.set_attributes(labels)
            current.set_status(trace.StatusCode.ERROR)

        instruments.calls.add(1)
        try:
            yield report
        finally:
            instruments.calls.add(-1)
            instruments.duration.record(time.monotonic() - call.started, _bounded(labels))


def _bounded(labels: dict[str, str]) -> dict[str, str]:
    """Keep names that a client made up out of metrics, where each would be a new series."""
    made_up = {"-32601": {"mcp.method.name"}, "-32602": set(_NAME_ATTRIBUTES.values())}
    dropped = made_up.get(labels.get("error.type", ""), set())
    return {key: "_OTHER" if key in dropped else value for key, value in labels.items()}
