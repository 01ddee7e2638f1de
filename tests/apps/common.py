"""The part of the test sites that is the same on every host."""

import asyncio
import datetime
import enum
import json
import os
import threading
import time
import uuid
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Literal, NotRequired, TypedDict

from pydantic import BaseModel, Field

from mcp_asgi import (
    Ask,
    AskModel,
    AskRoots,
    Audio,
    Confirm,
    Context,
    Declined,
    NotFound,
    ResourceLink,
    Root,
    Server,
    ToolError,
    ToolResult,
    mcp_header,
)
from mcp_asgi.runtime import timers

FOLDER = Path(os.environ["SITE_FOLDER"])
BACKPLANE = os.environ.get("SITE_BACKPLANE")
vars(timers).update(json.loads(os.environ.get("SITE_TIMERS", "{}")))

mcp = Server("site", backplane=BACKPLANE, instructions="Be kind.")
strict = Server("strict", backplane=BACKPLANE, question_timeout=1, max_calls=3, page_size=2)

slow = Server("slow", backplane=BACKPLANE)


@slow.middleware
async def hold_up(ctx):
    await asyncio.sleep((timers.patience + 1) * (ctx.method == "tools/call"))
    yield


# The path, the server, whether it needs a login, and the options.
MOUNTS = [
    ("/mcp", mcp, True, {"allowed_origins": ["https://app.example"]}),
    ("/open", mcp, False, {}),
    ("/strict", strict, False, {"max_body_size": 1000, "stream_lifetime": 1}),
    ("/slow", slow, False, {}),
    ("/few", mcp, False, {"max_streams": 2}),
    ("/new", mcp, False, {"min_version": "2026-07-28"}),
    ("/recent", mcp, False, {"min_version": "2025-06-18", "legacy_sse": False}),
    ("/limited", mcp, True, {"rate_limit": "5/hour"}),
    ("/keyed", mcp, False, {"identify": lambda request: request.headers.get("X-Key")}),
]
local = threading.local()


def note(line):
    """Record that something ran, where a test can see it."""
    with open(FOLDER / "journal", "a") as journal:
        journal.write(line + "\n")


def name_of(user):
    return user if isinstance(user, str) else getattr(user, "username", "")


def describe(ctx):
    return {
        "user": name_of(ctx.user),
        "tag": ctx.request.headers.get("X-Tag"),
        "path": dict(ctx.path_params),
        "pid": os.getpid(),
    }


@mcp.tool
def whoami(ctx: Context, wait: float = 0) -> dict:
    time.sleep(wait)
    return describe(ctx)


@mcp.tool
async def whoami_async(ctx: Context, wait: float = 0) -> dict:
    await asyncio.sleep(wait)
    return describe(ctx)


@slow.tool
@strict.tool
@mcp.tool
async def add(a: int, b: int = 1) -> int:
    return a + b


@mcp.tool
def echo(text: str) -> str:
    return text


class Address(BaseModel):
    city: str
    floor: int = Field(0, ge=0)


class Speed(enum.Enum):
    slow = "slow"
    fast = "fast"


class Parcel(TypedDict):
    weight: float
    label: NotRequired[str]


@mcp.tool
def ship(to: Address, parcels: list[Parcel] = (), speed: Speed = Speed.slow) -> str:
    return f"{to.city} {to.floor} {[parcel['weight'] for parcel in parcels]} {speed.name}"


@mcp.tool
def purge(tag: str, dry_run: bool = False) -> bool:
    note(tag)
    return dry_run


mcp.tool(purge, name="purge_leniently", ignore_extra=True)


@dataclass
class Receipt:
    total: Decimal
    id: uuid.UUID
    day: datetime.date
    speed: Speed


@mcp.tool
def receipt() -> Receipt:
    return Receipt(Decimal("1.10"), uuid.UUID(int=1), datetime.date(2026, 1, 2), Speed.fast)


@mcp.tool
def untyped(kind: str):
    return {
        "list": [1, 2],
        "number": 3,
        "dict": {"a": Decimal("1.5")},
        "none": None,
        "object": object(),
        "surrogate": "a\ud800",
        "nested surrogate": {"a": "\ud800"},
        "bytes": {"a": b"\xff"},
        "breaks": "a\u2028b\u2029c\x85d\re\nf\x0bg",
        "blocks": [Audio(b"a", "audio/wav"), ResourceLink("orders://1", "order")],
        "whole": ToolResult("Seven", {"n": 7}, meta={"example.com/k": 1}),
    }[kind]


@mcp.tool
def not_a_number() -> float:
    return float("nan")


@mcp.tool
def wrong_type() -> Address:
    return {"town": "secret"}


@mcp.tool
async def fail(how: str, ctx: Context) -> int:
    ctx.progress(1)
    raise {
        "expected": ToolError("Out of stock."),
        "unexpected": RuntimeError("postgres://user:secret@db"),
        "exit": SystemExit("postgres://user:secret@db"),
        "cancelled": asyncio.CancelledError("postgres://user:secret@db"),
    }[how]


@mcp.tool
def routed(
    region: Annotated[str, mcp_header("Region")],
    shard: Annotated[int | None, mcp_header("Shard")] = None,
) -> str:
    return region


def opened(gate):
    return (FOLDER / gate).exists()


@strict.tool
@mcp.tool
def gated(gate: str, ctx: Context, quiet: bool = False) -> str:
    """Report progress, wait until the test opens the gate, and report again."""
    note(f"{gate} started")
    try:
        if not quiet:
            ctx.progress(1, 2, "before")
        for _ in range(3000):
            if opened(gate) or ctx.cancelled:
                break
            time.sleep(0.01)
        ctx.progress(2, 2, "after")
        note(f"{gate} finished")
    except BaseException:
        note(f"{gate} stopped")
        raise
    return gate


@strict.tool
@mcp.tool
async def gated_async(gate: str, ctx: Context, quiet: bool = False) -> str:
    note(f"{gate} started")
    try:
        if not quiet:
            ctx.progress(1, 2, "before")
        for _ in range(3000):
            if opened(gate):
                break
            if ctx.cancelled:
                # Another thread sets the flag just before it cancels the task. Only a handler
                # that Flask runs on a loop of its own gets past this wait.
                await asyncio.sleep(0.2)
                note(f"{gate} cancelled")
            await asyncio.sleep(0.01)
        ctx.progress(2, 2, "after")
        note(f"{gate} finished")
    except BaseException:
        note(f"{gate} stopped")
        raise
    return gate


mcp.tool(gated, name="hurried", timeout=0.2)
mcp.tool(gated_async, name="hurried_async", timeout=0.2)


@mcp.tool
def chatter(ctx: Context, count: int = 1, size: int = 1, pause: float = 0, tag: str = "") -> str:
    try:
        for number in range(count):
            ctx.progress(number + 1, count, "x" * size)
            time.sleep(pause)
    finally:
        if tag:
            note(f"{tag} ended")
    ctx.log("quiet", "debug")
    ctx.log({"loud": "a\u2028b"}, "error")
    return "said"


@mcp.tool
def flood(tag: str, ctx: Context) -> str:
    for _ in range(1000):
        ctx.log("x" * 2**20)
    note(f"{tag} done")
    return "flooded"


@mcp.tool
def depth(value: list) -> int:
    return 1 + (depth(value[0]) if value else 0)


@mcp.tool
def same_thread(ctx: Context) -> dict:
    before = threading.get_ident(), getattr(local, "tag", None)
    ctx.progress(1)
    after = threading.get_ident(), getattr(local, "tag", None)
    return {"same": before == after, "tag": after[1], "loop": bool(asyncio._get_running_loop())}


class Person(BaseModel):
    name: str
    age: int | None = None


@strict.tool
@mcp.tool
def refund(tag: str, sure: Annotated[Confirm, Ask("Refund {tag}?")], ctx: Context) -> dict:
    note(tag)
    return describe(ctx) | {"sure": sure.yes}


@mcp.tool(rerun=True)
async def survey(ctx: Context) -> str:
    ctx.progress(1)
    try:
        person = ctx.elicit("Who?", Person)
    except Declined as declined:
        return declined.action
    except Exception:
        return "swallowed"
    ctx.progress(2)
    return f"{person.name} {ctx.elicit(f'Is {person.name} sure?', bool)}"


@mcp.tool
def all_at_once(
    person: Annotated[Person, Ask("Who?")],
    greeting: Annotated[str, AskModel("Greet", temperature=0)],
    roots: Annotated[list[Root], AskRoots()],
) -> str:
    return f"{greeting} {person.name} {roots[0].uri}"


@mcp.tool
def connect(account: str, _: Annotated[None, Ask("Log in", url="https://bank.example/{account}")]):
    return "connected"


@mcp.tool(rerun=True)
def quoted_price(gate: str, ctx: Context) -> int:
    price = 999 if opened(gate) else 5
    return price if ctx.elicit(f"Pay {price}?", bool) else 0


@mcp.tool
def touch(uri: str) -> None:
    mcp.notify_resource_updated(uri)


@mcp.tool
async def touch_async(uri: str) -> None:
    mcp.notify_resource_updated(uri)


@mcp.tool
def toggle(name: str, on: bool) -> None:
    mcp.tool(echo, name=name) if on else mcp.remove_tool(name)


@mcp.resource("orders://{order_id}")
async def order(order_id: int) -> Address:
    if order_id == 0:
        raise NotFound("No such order.")
    return Address(city=f"City {order_id}")


@mcp.resource("files://{name}")
@mcp.resource("tree://{+name}/raw{?lines}")
def file(name: str, lines: int = 0) -> str:
    return f"{name} {lines}"


@mcp.resource("logo://", mime_type="image/png", cache_ttl=60, cache_scope="public")
def logo() -> bytes:
    return b"\x89PNG"


@mcp.prompt
def review(topic: str, words: int = 10, tone: Literal["kind", "keen", "blunt"] = "kind"):
    return f"Review {topic} in {words + 0} words"


@mcp.completion("review", "topic")
def topics(value: str, arguments: dict, ctx: Context):
    return [f"{value}{n}{arguments.get('tone', '')}" for n in range(150)]


def add_guarded(name, guard, stacked=None):
    """Offer one of everything behind a guard. `stacked` wraps handlers as the host would."""

    def handler(request, tag: str) -> str:
        note(tag)
        return "in"

    async def handler_async(request, tag: str) -> str:
        note(tag)
        return "in"

    def completer(value: str):
        note(value)
        return ["in"]

    for function, suffix in ((handler, ""), (handler_async, "_async")):
        mcp.tool(function, name=f"listed_{name}{suffix}", guards=[guard])
        if stacked:
            mcp.tool(stacked(function), name=f"stacked_{name}{suffix}")
    mcp.prompt(handler, name=f"listed_{name}", guards=[guard])
    mcp.resource(f"listed-{name}://{{tag}}", guards=[guard])(handler)
    mcp.completion(f"listed_{name}")(completer)
    if stacked:
        mcp.prompt(stacked(handler), name=f"stacked_{name}")
        mcp.resource(f"stacked-{name}://{{tag}}")(stacked(handler))


def add_session_tools(session_of):
    def remember(value: str, ctx: Context) -> None:
        ctx.progress(1)
        session_of(ctx)["kept"] = value

    async def remember_async(value: str, ctx: Context) -> None:
        remember(value, ctx)

    def remember_early(value: str, ctx: Context) -> None:
        session_of(ctx)["kept"] = value
        ctx.progress(1)

    def remember_twice(value: str, ctx: Context) -> None:
        remember_early("first thoughts", ctx)
        session_of(ctx)["kept"] = value

    def recall(ctx: Context) -> str:
        return session_of(ctx).get("kept", "nothing")

    for function in (remember, remember_async, remember_early, remember_twice, recall):
        mcp.tool(function)
