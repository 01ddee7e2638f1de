"""One server with apps and skills, on the host that HOST names. X-User stands for a login."""

import os
from pathlib import Path

from mcp_asgi import Server, ToolError, wsgi_app

TEMPLATES = Path(__file__).with_name("templates")
urlpatterns = []


def new_server(staff):
    inner = Server("inner")

    @inner.tool(ui="calling.html")
    def echo(word: str) -> dict[str, str]:
        if word == "bad":
            raise ToolError("No <b>such</b> word.")
        return {"word": word}

    @inner.tool(app_only=True)
    def count(to: int) -> list[int]:
        return list(range(1, to + 1))

    mcp = Server("site")
    mcp.tool(lambda: "Hello.", name="greet", ui="greeting.html")
    mcp.tool(lambda: "Plain.", name="plain", ui="plain.html")
    mcp.tool(lambda: "Lost.", name="lost", ui="lost.html")
    mcp.tool(lambda: "Secret.", name="payroll", ui="plain.html", guards=[staff])
    mcp.include(inner, "open")
    mcp.include(inner, "staff", guards=[staff])
    mcp.skills("../conformance/skills/team/gift-wrap")
    mcp.skills("../conformance/skills/refunds", guards=[staff])
    return mcp


def visitor(request):
    return {"visitor": request.headers.get("x-user")}


def is_staff(request):
    return request.headers.get("x-user") == "staff"


def on_django():
    from django.conf import settings
    from django.db import connection
    from django.http import HttpResponseForbidden

    from mcp_asgi_django import get_asgi_application, mcp_urls

    def staff(view):
        def guarded(request):
            connection.ensure_connection()  # Django refuses this on an event loop.
            return view(request) if is_staff(request) else HttpResponseForbidden()

        return guarded

    engine = {"BACKEND": "django.template.backends.django.DjangoTemplates", "DIRS": [TEMPLATES]}
    settings.configure(
        ROOT_URLCONF=__name__,
        SECRET_KEY="test",
        ALLOWED_HOSTS=["127.0.0.1"],
        DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}},
        TEMPLATES=[engine | {"OPTIONS": {"context_processors": [f"{__name__}.visitor"]}}],
    )
    urlpatterns.extend(mcp_urls(new_server(staff), "mcp", auth=None))
    return get_asgi_application()


def on_flask():
    from flask import Flask, abort, request

    from mcp_asgi_flask import mount

    def staff(view):
        return lambda: view() if is_staff(request) else abort(403)

    app = Flask(__name__)
    app.context_processor(lambda: visitor(request))
    mount(app, new_server(staff), auth=None)
    return app


def on_starlette():
    from starlette.applications import Starlette
    from starlette.responses import Response

    def staff(view):
        async def guarded(request):
            return await view(request) if is_staff(request) else Response(status_code=403)

        return guarded

    return with_jinja(Starlette(), staff)


def on_fastapi():
    from fastapi import Depends, FastAPI, HTTPException, Request

    def staff(request: Request):
        if not is_staff(request):
            raise HTTPException(403)

    return with_jinja(FastAPI(), Depends(staff))


def with_jinja(app, staff):
    from starlette.templating import Jinja2Templates

    from mcp_asgi_starlette import mount

    app.state.templates = Jinja2Templates(TEMPLATES, context_processors=[visitor])
    mount(app, new_server(staff), auth=None)
    return app


def on_wsgi():
    return wsgi_app(new_server(is_staff), auth=None)


app = globals()["on_" + os.environ["HOST"]]()
