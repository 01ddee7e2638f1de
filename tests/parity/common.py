"""The body that every site runs, and the journal in which it and the middleware take notes."""

import json
import os
import time
from contextlib import contextmanager
from pathlib import Path

import sentry_sdk
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from sentry_sdk.transport import Transport
from sqlalchemy import create_engine, text

from mcp_asgi import Context, Server, ToolError, ToolResult, recent_activity

FOLDER = Path(os.environ["SITE_FOLDER"])
PORT = os.environ["SITE_POSTGRES"]
DATABASE_URL = f"postgresql+psycopg://postgres@127.0.0.1:{PORT}/postgres"
LOCKS_HELD = "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND objid = :number"

mcp = Server("parity", store=f"sqlite:///{FOLDER}/store.sqlite3")
tracer = TracerProvider().get_tracer("site")
observer = create_engine(DATABASE_URL, isolation_level="AUTOCOMMIT")


def note(mark, what, value=True):
    with open(FOLDER / "journal", "a") as journal:
        journal.write(f"{mark} {json.dumps([what, value])}\n")


class JournalTransport(Transport):
    def capture_envelope(self, envelope):
        if event := envelope.get_event():
            error = event.get("exception", {"values": [{"value": event.get("logentry")}]})
            report = {"error": error["values"][-1]["value"], "user": event["user"]["id"]}
            note(event["tags"]["mark"], "sentry", report)
            note(event["tags"]["mark"], "unhandled", error["values"][-1].get("mechanism"))


def start_sentry(integration):
    sentry_sdk.init(
        "http://key@127.0.0.1:9/1",
        transport=JournalTransport,
        auto_enabling_integrations=False,
        integrations=integration,
    )


def lock_number(mark):
    return int(mark, 16) % 2**31


@contextmanager
def traced(mark, tenant):
    """What every site's outermost middleware does."""
    sentry_sdk.set_user({"id": tenant})
    sentry_sdk.set_tag("mark", mark)
    try:
        with tracer.start_as_current_span("request"):
            yield
    finally:
        note(mark, "left")


@contextmanager
def locked(mark):
    with observer.connect() as connection:
        number = {"number": lock_number(mark)}
        connection.execute(text("SELECT pg_advisory_lock(:number)"), number)
        try:
            yield
        finally:
            connection.execute(text("SELECT pg_advisory_unlock(:number)"), number)


def insert(session, what):
    session.execute(text("INSERT INTO ledger VALUES (:what)"), {"what": what})


def wait_for(condition):
    deadline = time.monotonic() + 5
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.01)


def body(site, mark, ending, ctx=None):
    """Write, report progress, look around, write again, and end. A view has no `ctx`."""
    site.write(f"{mark} before")
    if ctx is not None:
        ctx.progress(1)
        time.sleep(0.01)  # Time for middleware that takes the event for the view's end.
    with observer.connect() as connection:
        locks = connection.scalar(text(LOCKS_HELD), {"number": lock_number(mark)})
    surroundings = {"locked": locks == 1, "traced": trace.get_current_span().is_recording()}
    note(mark, "saw", surroundings | {"tenant": site.tenant()})
    site.write(f"{mark} after")
    if ending == "crash":
        raise RuntimeError("crash")
    if ending == "failed commit":
        site.write(f"{mark} after")  # The table's unique constraint is checked at the commit.
        return "done"
    # These two never read `ctx.cancelled`, since that would count as stopping early.
    if ending == "outlasts timeout":
        wait_for(lambda: ctx._call.timed_out)
        return "done"
    if ending == "outlasts client":
        wait_for(lambda: ctx._call.timed_out or ctx._call.timeout is None)
        note(mark, "waits")
        wait_for(ctx._call.is_abandoned)
        return "done"
    if ending == "refusal":
        site.refuse()
    return "done" if ending == "success" else end_as_only_a_tool_can(ending, ctx)


def end_as_only_a_tool_can(ending, ctx):
    if ending == "tool error":
        raise ToolError("No.")
    if ending == "error result":
        return ToolResult("No.", is_error=True)
    if ending == "question":
        return "done" if ctx.elicit("Sure?") else "never"
    for _ in range(500):  # It is cancelled, by its timeout.
        if ending == "cancellation":
            ctx.log("waiting", "debug")
        elif ctx.cancelled:
            break
        time.sleep(0.01)
    return "never"


@mcp.tool
def last_outcome() -> str:
    return recent_activity(mcp, limit=1)[0].outcome


def add_tools(site, to_thread):
    """`to_thread` is how an async view of this host calls blocking code."""

    def run(mark: str, ending: str, ctx: Context):
        return body(site, mark, ending, ctx)

    async def run_async(mark: str, ending: str, ctx: Context):
        return await to_thread(body, site, mark, ending, ctx)

    for tool in (run, run_async):
        # Not rerun=True, whose transaction on Django would hide what the middleware does.
        mcp.tool(tool, idempotent=True)
    mcp.tool(run, name="run_briefly", timeout=0.1)
