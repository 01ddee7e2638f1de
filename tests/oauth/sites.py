"""One site on each host, with a cookie login, a site-wide guard, and two mounts behind OAuth.

/mcp has the host's own guard beside `OAuth`. /api/{tenant}/mcp is included under a prefix.
/login gives the cookie of "staff".
"""

import os
from dataclasses import dataclass
from functools import wraps
from importlib import import_module

from mcp_asgi import Context, Server
from mcp_asgi.oauth import OAuth
from mcp_asgi.oauth.jwts import JwtVerifier

HOST, PUBLIC = os.environ["OAUTH_HOST"], os.environ["OAUTH_PUBLIC"]
ACTIVE = {"customer": True, "staff": True, "closed": False}

mcp = Server("oauth-site")
runs = []
urlpatterns = []


@dataclass
class User:
    username: str
    is_active: bool
    is_authenticated = True

    def get_id(self):
        return self.username


def find(token):
    return User(token.subject, ACTIVE[token.subject]) if token.subject in ACTIVE else None


async def find_async(token):
    return find(token)


def oauth(path, user):
    return OAuth(
        PUBLIC + path,
        JwtVerifier(os.environ["OAUTH_ISSUER"]),
        user=user,
        scopes=["read"],
        implied_scopes={"admin": ["write"], "write": ["read"]},
    )


def add_tools(staff_only, host_users):
    @mcp.tool
    def whoami(request, ctx: Context) -> list[str]:
        runs.append("whoami")
        return sorted({user.username for user in (ctx.user, *host_users(request))})

    @mcp.tool(scopes=["write"])
    async def write(ctx: Context) -> list[str]:
        runs.append("write")
        return sorted(ctx.scopes)

    @mcp.tool(guards=[staff_only])
    def audit() -> str:
        return "audited"

    @mcp.tool
    def count() -> int:
        return len(runs)

    @mcp.resource("files://secret", scopes=["admin"])
    def secret() -> str:
        return "secret"


def bare_site():
    add_tools(lambda request: request.user.username == "staff", lambda request: [request.user])
    make = getattr(import_module("mcp_asgi"), f"{HOST}_app")
    tenants = make(mcp, "/api/{tenant}/mcp", auth=oauth("/api/{tenant}/mcp", find_async))
    return make(mcp, auth=[lambda request: request.user, oauth("/mcp", find)], fallback=tenants)


def django_site():
    import django
    from django.conf import settings
    from django.core.management import call_command

    settings.configure(
        ROOT_URLCONF=__name__,
        SECRET_KEY="oauth-site",
        ALLOWED_HOSTS=["*"],
        INSTALLED_APPS=["django.contrib.auth", "django.contrib.contenttypes"],
        SESSION_ENGINE="django.contrib.sessions.backends.signed_cookies",
        DATABASES={
            "default": {"ENGINE": "django.db.backends.sqlite3", "NAME": os.environ["OAUTH_DB"]}
        },
        MIDDLEWARE=[
            "django.contrib.sessions.middleware.SessionMiddleware",
            "django.middleware.csrf.CsrfViewMiddleware",
            "django.contrib.auth.middleware.AuthenticationMiddleware",
            "django.contrib.auth.middleware.LoginRequiredMiddleware",
        ],
    )
    django.setup()
    from concurrent.futures import ThreadPoolExecutor

    from django.contrib.auth import decorators, get_user_model, login
    from django.http import HttpResponse
    from django.urls import include, path

    from mcp_asgi_django import mcp_urls

    users = get_user_model().objects

    def seed():
        call_command("migrate", verbosity=0)
        for name, active in ACTIVE.items():
            users.create(username=name, is_active=active, is_staff=name == "staff")

    ThreadPoolExecutor().submit(seed).result()  # uvicorn imports this on its loop.

    @decorators.login_not_required
    def log_in(request):
        login(request, users.get(username="staff"))
        return HttpResponse()

    async def find_row(token):
        return await users.aget(username=token.subject)

    add_tools(decorators.user_passes_test(lambda u: u.is_staff), lambda request: [request.user])
    guard = oauth("/mcp", lambda token: users.get(username=token.subject))
    tenants = mcp_urls(mcp, auth=oauth("/api/{tenant}/mcp", find_row))
    urlpatterns.extend(mcp_urls(mcp, auth=[decorators.login_required, guard]))
    urlpatterns.extend([path("login", log_in), path("api/<tenant>/", include(tenants))])
    if HOST == "django-wsgi":
        return import_module("mcp_asgi_django").get_wsgi_application()
    if HOST == "django-stock":
        return import_module("django.core.wsgi").get_wsgi_application()
    module = "django.core.asgi" if HOST == "django-asgi" else "mcp_asgi_django"
    return import_module(module).get_asgi_application()


def flask_site():
    from flask import Blueprint, Flask, abort, g, redirect, request, session
    from flask_login import LoginManager, current_user, login_required, login_user

    from mcp_asgi_flask import mount

    app = Flask(__name__)
    app.secret_key = "oauth-site"
    LoginManager(app).user_loader(lambda name: User(name, True))

    @app.before_request
    def members_only():
        g.user = User(session["_user_id"], True) if "_user_id" in session else None
        if request.endpoint != "log_in" and not current_user.is_authenticated:
            return redirect("/login")
        return None

    @app.get("/login")
    def log_in():
        login_user(User("staff", True))
        return ""

    def staff_only(view):
        return wraps(view)(lambda **kw: view(**kw) if g.user.username == "staff" else abort(403))

    add_tools(staff_only, lambda request: [current_user, g.user])
    mount(app, mcp, auth=[login_required, oauth("/mcp", find)])
    tenants = Blueprint("tenants", __name__, url_prefix="/api/<tenant>")
    mount(tenants, mcp, auth=oauth("/api/{tenant}/mcp", find_async))
    app.register_blueprint(tenants)
    return app


def starlette_site():
    from fastapi import APIRouter, Depends, FastAPI, HTTPException, Request
    from starlette.applications import Starlette
    from starlette.authentication import AuthCredentials, AuthenticationBackend, requires
    from starlette.middleware.authentication import AuthenticationMiddleware
    from starlette.responses import Response
    from starlette.routing import Router

    from mcp_asgi_starlette import mount

    class Cookies(AuthenticationBackend):
        async def authenticate(self, connection):
            name = connection.cookies.get("user")
            return name and (AuthCredentials(["authenticated", "staff"]), User(name, True))

    def member(request: Request):
        if not request.user.is_authenticated:
            raise HTTPException(401)
        return request.user

    def staff(user=Depends(member)):
        if user.username != "staff":
            raise HTTPException(403)

    def staff_only(view):
        async def guarded(request):
            staff(request.user)
            return await view(request)

        return guarded

    fast = HOST == "fastapi"
    app = FastAPI(dependencies=[Depends(member)]) if fast else Starlette()
    app.add_middleware(AuthenticationMiddleware, backend=Cookies())
    app.add_route("/login", lambda request: Response(headers={"Set-Cookie": "user=staff"}))
    add_tools(Depends(staff) if fast else staff_only, lambda request: [request.user])
    own = Depends(member) if fast else requires("authenticated")
    mount(app, mcp, auth=[own, oauth("/mcp", find)])
    tenants = APIRouter() if fast else Router()
    mount(tenants, mcp, auth=oauth("/api/{tenant}/mcp", find_async))
    if fast:
        app.include_router(tenants, prefix="/api/{tenant}")
    else:
        app.mount("/api/{tenant}", tenants)
    return app


SITES = {"django": django_site, "flask": flask_site, "asgi": bare_site, "wsgi": bare_site}
app = SITES.get(HOST.partition("-")[0], starlette_site)()
