import asyncio
from contextlib import asynccontextmanager
from typing import Annotated

from fastapi import Depends, FastAPI, Header, HTTPException, Request

from mcp_asgi_starlette import mount
from tests.tasks import tools, users


@asynccontextmanager
async def lifespan(app):
    yield {"loop": asyncio.get_running_loop()}


app = FastAPI(lifespan=lifespan)


@app.middleware("http")
async def choose_tenant(request, call_next):
    request.state.tenant = request.url.hostname.partition(".")[0]
    return await call_next(request)


def current_user(x_key: Annotated[str | None, Header()] = None):
    if (user := users.user_of(x_key)) is None:
        raise HTTPException(401)
    return user


def unlocked():
    if tools.is_set("locked"):
        raise HTTPException(403, "Permission denied.")


if tools.LOGIN == "oauth":
    auth = tools.oauth(users.load_user, act_as=users.credentials)
    mcp = tools.make_server(Depends(unlocked))
else:
    auth = Depends(current_user)
    mcp = tools.make_server(Depends(unlocked), load_user=users.load_user, act_as=users.credentials)
celery = tools.celery


@mcp.tool(task=True)
async def whoami(request: Request, user: Annotated[users.User, Depends(current_user)]) -> str:
    assert request.state.loop is asyncio.get_running_loop()
    return f"{user.id} at {request.state.tenant}"


mount(app, mcp, auth=auth)
