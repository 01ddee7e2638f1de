"""FastAPI-SQLAlchemy's middleware, a commit in a dependency or on a good status, and Sentry."""

from contextlib import contextmanager
from contextvars import ContextVar

from fastapi import APIRouter, Depends, FastAPI, Request
from fastapi_sqlalchemy import DBSessionMiddleware, db
from sentry_sdk.integrations.fastapi import FastApiIntegration
from sentry_sdk.integrations.starlette import StarletteIntegration
from sqlalchemy import create_engine, text
from sqlalchemy.orm import Session
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.middleware.base import BaseHTTPMiddleware
from starlette.responses import Response

from mcp_asgi_starlette import mount
from tests.parity import common

common.start_sentry([StarletteIntegration(), FastApiIntegration()])
engine = create_engine(common.DATABASE_URL)
tenants_session = ContextVar("session")


@contextmanager
def in_schema(request):
    with Session(engine) as session:
        name = {"it": request.url.hostname.partition(".")[0]}
        session.execute(text("SELECT set_config('search_path', :it, true)"), name)
        tenants_session.set(session)
        yield session


async def commit_unless_raised(request: Request):
    with in_schema(request) as session:
        yield
        session.commit()


async def commit_on_a_good_status(request, call_next):
    with in_schema(request) as session:
        response = await call_next(request)
        if response.status_code < 400:
            session.commit()
    return response


async def surround(request, call_next):
    if not (mark := request.headers.get("X-Mark")):
        return await call_next(request)
    with common.traced(mark, request.url.hostname.partition(".")[0]), common.locked(mark):
        return await call_next(request)


def note_signal(request, error):
    common.note(request.headers["X-Mark"], "signal")
    return Response(status_code=500)


class Site:
    def write(self, what):
        tenants_session.get().execute(text("INSERT INTO entries VALUES (:what)"), {"what": what})
        common.insert(db.session, what)

    def tenant(self):
        return tenants_session.get().scalar(text("SELECT current_schema()"))

    def refuse(self):
        raise HTTPException(403)


def view(request: Request):
    return Response(common.body(Site(), **request.path_params))


def complete(app):
    """The middleware comes after the mount, as it does in many apps."""
    app.add_route("/page", lambda request: Response())
    app.add_middleware(DBSessionMiddleware, custom_engine=engine, commit_on_exit=True)
    app.add_middleware(BaseHTTPMiddleware, dispatch=surround)
    app.add_exception_handler(Exception, note_signal)
    return app


common.add_tools(Site(), run_in_threadpool)

starlette = Starlette()
starlette.add_route("/view/{mark}/{ending}", view, ["POST"])
mount(starlette, common.mcp, "/open", auth=None)
mount(starlette, common.mcp, "/audited", auth=None, audit=True, name="audited")
starlette.add_middleware(BaseHTTPMiddleware, dispatch=commit_on_a_good_status)
complete(starlette)

# This one is mounted on a router, which knows nothing of its app.
router, fastapi = APIRouter(), FastAPI()
router.post("/view/{mark}/{ending}")(view)
mount(router, common.mcp, "/open", auth=None)
mount(router, common.mcp, "/audited", auth=None, audit=True, name="audited")
fastapi.include_router(router, dependencies=[Depends(commit_unless_raised)])
complete(fastapi)
