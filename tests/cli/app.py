"""A FastAPI app with a lifespan, middleware and a login, for calls in process."""

import asyncio
import base64
import time
from contextlib import asynccontextmanager
from typing import Annotated, Literal

from fastapi import BackgroundTasks, Depends, FastAPI, Header, HTTPException, Request
from pydantic import BaseModel

from mcp_asgi import (
    Ask,
    Contents,
    Context,
    EmbeddedResource,
    File,
    Image,
    Server,
    ToolError,
    Upload,
)
from mcp_asgi.terminal import display
from mcp_asgi_starlette import mount

events = []
mcp = Server("desk")


@asynccontextmanager
async def lifespan(app):
    events[:] = ["started"]
    yield {"pool": "open"}
    events.append("stopped")


@asynccontextmanager
async def failing_lifespan(app):
    raise RuntimeError("The database is down.")
    yield


app, broken = FastAPI(lifespan=lifespan), FastAPI(lifespan=failing_lifespan)


@app.middleware("http")
async def tenant(request, call_next):
    request.state.tenant = request.url.hostname
    return await call_next(request)


def current_user(authorization: Annotated[str, Header()] = ""):
    if authorization != "Bearer key":
        raise HTTPException(401)
    return "ann"


@mcp.tool
def whoami(request: Request, ctx: Context, tasks: BackgroundTasks) -> str:
    async def later():
        await asyncio.sleep(0.05)
        events.append("background")

    print("debugging")
    tasks.add_task(later)
    return f"{ctx.user} {request.state.tenant} {request.state.pool}"


@mcp.tool
async def watched(ctx: Context) -> None:
    """It ends only once the terminal has shown its progress."""
    ctx.progress(1, 2, "halfway")
    while not any(task.description == "halfway" for task in display._bar.tasks):
        await asyncio.sleep(0.01)


@mcp.tool
async def hang() -> None:
    try:
        await asyncio.sleep(60)
    finally:
        events.append("cancelled")


@mcp.tool
def stuck() -> None:
    """Très lent."""
    time.sleep(60)


@mcp.tool
def describe(files: list[Upload] = (), cover: Upload | None = None, note: str = "") -> str:
    events.append("described")
    given = [*files, *filter(None, [cover])]
    return " ".join([note, *(f"{f.name}:{f.content_type}:{f.read().hex()}" for f in given)])


@mcp.tool
def named(uri: str):
    return EmbeddedResource(Contents(uri, blob=b"\x00\xff", mime_type="application/pdf"))


@mcp.tool
def several():
    return [
        "Here they are.",
        File("a.csv", "é\r\n"),
        Image(base64.b64decode("iVBORw=="), "image/png"),
    ]


@mcp.tool
def fail() -> None:
    raise ToolError("No.")


class Order(BaseModel):
    count: int
    size: Literal["S", "M"]
    note: str = "none"


@mcp.tool
def order(form: Annotated[Order, Ask("What will it be?")]) -> str:
    return f"{form.count} {form.size} {form.note}"


mount(app, mcp, "/api/v1/mcp", auth=Depends(current_user))
mount(app, mcp, "/t/{team}/mcp", auth=None)
