"""A shop whose tools are all unlisted, on each host.

A token is a user's name and then scopes, as in "staff+refunds". "reader" is read-only.
"""

import os
from functools import wraps
from typing import Annotated

from mcp_asgi import Ask, Confirm, Context, Server, ToolError
from mcp_asgi.oauth import OAuth, Token, TokenVerifier

HOST, FOLDER = os.environ["SEARCH_HOST"], os.environ["SEARCH_FOLDER"]
RESOURCE = "http://127.0.0.1/mcp"

mcp = Server("search-site")
runs = []
urlpatterns = []


class Verifier(TokenVerifier):
    def verify(self, token, resource):
        name, *scopes = token.split("+")
        return Token(subject=name, audience=resource, scopes=scopes, read_only=name == "reader")


def oauth(user=lambda token: token):
    return OAuth(RESOURCE, Verifier("http://127.0.0.1/issuer"), user=user, act_as=lambda user: {})


@mcp.tool(listed=False, read_only=True)
def count_runs() -> list[str]:
    return runs


@mcp.tool(listed=False)
def cancel_order(number: int, sure: Annotated[Confirm, Ask("Cancel {number}?")]) -> str:
    runs.append(f"cancel {number}")
    return f"{number}: {sure.yes}"


@mcp.tool(listed=False, scopes=["refunds"])
def refund_order(number: int) -> str:
    return f"refunded {number}"


@mcp.tool(listed=False, read_only=True)
async def export_orders(ctx: Context) -> str:
    ctx.progress(1, 2)
    ctx.progress(2, 2)
    return ctx.name


def add_staff_tool(guard):
    @mcp.tool(listed=False, read_only=True, guards=[guard])
    def audit_orders() -> str:
        return "audited"


def django_site():
    from concurrent.futures import ThreadPoolExecutor

    import django
    from django.conf import settings
    from django.core.management import call_command

    database = {"ENGINE": "django.db.backends.sqlite3", "NAME": f"{FOLDER}/db"}
    settings.configure(
        ROOT_URLCONF=__name__,
        SECRET_KEY="search-site",
        ALLOWED_HOSTS=["*"],
        INSTALLED_APPS=["django.contrib.auth", "django.contrib.contenttypes"],
        DATABASES={"default": database | {"ATOMIC_REQUESTS": True}},
    )
    django.setup()
    ThreadPoolExecutor().submit(call_command, "migrate", verbosity=0).result()

    from django.contrib.auth.decorators import user_passes_test
    from django.contrib.auth.models import Group, User
    from django.http import JsonResponse
    from django.urls import include, path

    import mcp_asgi_django

    staff_only = user_passes_test(lambda user: user.is_staff)
    add_staff_tool(staff_only)

    @mcp.tool(listed=False)
    def add_group(name: str, fail: bool = False) -> list[str]:
        Group.objects.create(name=name)
        if fail:
            raise ToolError("No.")
        return [group.name for group in Group.objects.all()]

    def read_invoice(request, number):
        return JsonResponse({"number": number})

    @staff_only
    def secret_invoices(request):
        return JsonResponse({})

    def find(token):
        return User(
            pk=len(token.subject), username=token.subject, is_staff=token.subject == "staff"
        )

    api = [path("invoices/<int:number>", read_invoice), path("secrets", secret_invoices)]
    urlpatterns.append(path("api/", include((api, "api"))))
    urlpatterns.extend(mcp_asgi_django.mcp_urls(mcp, auth=oauth(find)))
    mcp_asgi_django.expose(mcp, "api", listed=False)
    if HOST == "django-wsgi":
        return mcp_asgi_django.get_wsgi_application()
    return mcp_asgi_django.get_asgi_application()


def flask_site():
    from flask import Flask, abort, g

    from mcp_asgi_flask import expose, mount

    app = Flask(__name__)

    def staff_only(view):
        return wraps(view)(lambda **kw: view(**kw) if g.user.subject == "staff" else abort(403))

    @app.get("/invoices/<int:number>")
    def read_invoice(number):
        return {"number": number}

    @app.get("/secrets")
    def secret_invoices():
        return {}

    add_staff_tool(staff_only)
    expose(app, mcp, secret_invoices, guards=[staff_only], listed=False)
    expose(app, mcp, app, listed=False)
    mount(app, mcp, auth=oauth())
    return app


def fastapi_site():
    from fastapi import Depends, FastAPI, HTTPException, Request

    from mcp_asgi_starlette import expose, mount

    app = FastAPI()

    def staff_only(request: Request):
        if request.user.subject != "staff":
            raise HTTPException(403)

    @app.get("/invoices/{number}")
    def read_invoice(number: int):
        return {"number": number}

    @app.get("/secrets")
    def secret_invoices():
        return {}

    add_staff_tool(Depends(staff_only))
    expose(app, mcp, secret_invoices, guards=[Depends(staff_only)], listed=False)
    expose(app, mcp, app, listed=False)
    mount(app, mcp, auth=oauth())
    return app


app = {"flask": flask_site, "fastapi": fastapi_site}.get(HOST, django_site)()
