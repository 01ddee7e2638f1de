"""One site on each host, with the host's own login and `SiteLogin` at /mcp and under a prefix.

/change/NAME changes that user's password. `python -m tests.login.sites` sets the database up.
"""

import os
from importlib import import_module
from pathlib import Path
from typing import Annotated

from mcp_asgi import Ask, Confirm, Context, File, Server, Upload, mcp_header
from mcp_asgi.oauth import SiteLogin

HOST, FOLDER = os.environ["LOGIN_HOST"], Path(os.environ["SITE_FOLDER"])
USERS, PASSWORD = ("customer", "staff"), "sesame"
SCOPES = {"orders": "See your orders"}
LOGIN_FORM = """<form method="post">%s
<label>User name <input name="username"></label>
<label>Password <input name="password" type="password"></label>
<button>Log in</button></form>"""

mcp = Server("shop", title="Stationery shop")
urlpatterns = []


def describe(ctx, *names):
    """Each of the host's ways to find the user must give the same one."""
    [name] = {ctx.user.username, *names}
    return {"user": name, "client": ctx.token.client_name if ctx.token else None}


@mcp.tool(scopes=["refunds"], destructive=True)
def refund(order: int, sure: Annotated[Confirm, Ask("Refund order {order}?")], ctx: Context) -> str:
    """Refund an order."""
    ctx.progress(1, 2, "Calling the bank")
    ctx.log("<b>Sent</b>")
    return f"Refunded {order}." if sure else "Kept."


@mcp.tool(read_only=True)
def shout(file: Upload, region: Annotated[str, mcp_header("Region")]) -> File:
    """Turn a file into capitals."""
    return File(f"{region}-{file.name}", file.read().upper())


def django_site():
    import django
    from django.conf import settings

    contrib = ("admin", "auth", "contenttypes", "messages", "sessions")
    processors = ["django.template.context_processors.request"]
    processors += [f"django.contrib.{n}.context_processors.{n}" for n in ("auth", "messages")]
    login_page = {"registration/login.html": LOGIN_FORM % "{% csrf_token %}"}
    loaders = [
        ("django.template.loaders.locmem.Loader", login_page),
        "django.template.loaders.app_directories.Loader",
    ]
    database = {"ENGINE": "django.db.backends.sqlite3", "NAME": FOLDER / "db"}
    options = {"OPTIONS": {"transaction_mode": "IMMEDIATE"}, "ATOMIC_REQUESTS": True}
    settings.configure(
        DEBUG=True,
        ROOT_URLCONF=__name__,
        SECRET_KEY="login-site",
        ALLOWED_HOSTS=["127.0.0.1", ".shop.example"],
        STATIC_URL="/static/",
        LOGIN_URL="/login",
        PASSWORD_HASHERS=["django.contrib.auth.hashers.MD5PasswordHasher"],
        INSTALLED_APPS=[*(f"django.contrib.{name}" for name in contrib), "mcp_asgi_django"],
        DATABASES={"default": database | options},
        TEMPLATES=[
            {
                "BACKEND": "django.template.backends.django.DjangoTemplates",
                "OPTIONS": {"loaders": loaders, "context_processors": processors},
            }
        ],
        MIDDLEWARE=[
            "django.contrib.sessions.middleware.SessionMiddleware",
            "django.middleware.common.CommonMiddleware",
            "django.middleware.csrf.CsrfViewMiddleware",
            "django.contrib.auth.middleware.AuthenticationMiddleware",
            "django.contrib.auth.middleware.LoginRequiredMiddleware",
            "django.contrib.messages.middleware.MessageMiddleware",
        ],
    )
    django.setup()
    from django.contrib import admin
    from django.contrib.auth.decorators import login_not_required, login_required
    from django.contrib.auth.models import User
    from django.contrib.auth.views import LoginView
    from django.core.management import call_command
    from django.http import HttpResponse
    from django.urls import include, path
    from ninja import NinjaAPI
    from ninja.security import HttpBearer
    from rest_framework.decorators import api_view, permission_classes
    from rest_framework.permissions import IsAuthenticated
    from rest_framework.response import Response

    from mcp_asgi_django import expose, mcp_urls

    if __name__ == "__main__":
        call_command("migrate", verbosity=0)
        call_command("makemigrations", "mcp_asgi_django", check=True, dry_run=True, verbosity=0)
        User.objects.create_user("customer", password=PASSWORD)
        User.objects.create_superuser("staff", password=PASSWORD)

    @mcp.tool(read_only=True)
    def whoami(request, ctx: Context) -> dict:
        """Say who is calling."""
        return describe(ctx, request.user.username)

    @api_view(["GET"])
    @permission_classes([IsAuthenticated])
    def rest_user(request):
        return Response(request.user.username)

    class AppToken(HttpBearer):
        def authenticate(self, request, token):
            return User.objects.filter(username=token.removeprefix("app-")).first()

    api = NinjaAPI(auth=AppToken())

    @api.get("/user", url_name="app_user")
    def app_user(request) -> str:
        return request.auth.username

    @login_not_required
    def change(request, name):
        return HttpResponse(User.objects.filter(username=name).update(password="changed"))

    login = SiteLogin(login_required, scopes=SCOPES)
    acting = SiteLogin(login_required, act_as=as_app_token)
    urlpatterns.extend(mcp_urls(mcp, auth=login))
    urlpatterns.extend(
        [
            path("t/<tenant>/", include((mcp_urls(mcp, auth=acting), "tenants"))),
            path("cookie/", include((mcp_urls(mcp, auth=login_required), "cookie"))),
            path("login", LoginView.as_view()),
            path("change/<name>", change),
            path("rest", rest_user, name="rest_user"),
            path("api/", api.urls),
            path("admin/", admin.site.urls),
        ]
    )
    expose(mcp, "rest_user", name="rest_user")
    expose(mcp, "api-1.0.0:app_user", name="app_user")
    module = import_module("django.core.asgi" if HOST == "django-asgi" else "mcp_asgi_django")
    return module.get_wsgi_application() if "wsgi" in HOST else module.get_asgi_application()


def as_app_token(user):
    return {"Authorization": f"Bearer app-{user.username}"}


def sqlalchemy_users():
    from sqlalchemy import create_engine
    from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

    class Base(DeclarativeBase):
        pass

    class User(Base):
        __tablename__ = "users"
        username: Mapped[str] = mapped_column(primary_key=True)
        hashed_password: Mapped[str]
        is_active = is_authenticated = True

        def get_id(self):
            return self.username

    # One connection, so a call that needed a second would hang.
    engine = create_engine(f"sqlite:///{FOLDER}/db", pool_size=1, max_overflow=0, pool_timeout=10)
    if __name__ == "__main__":
        Base.metadata.create_all(engine)
        with Session(engine) as session, session.begin():
            session.add_all(User(username=name, hashed_password=PASSWORD) for name in USERS)

    def load(name):
        with Session(engine) as session:
            return session.get(User, name)

    def change(name):
        with Session(engine) as session, session.begin():
            session.get(User, name).hashed_password = "changed"
        return ""

    return User, engine, load, change


def flask_site():
    from flask import Blueprint, Flask, g, redirect, request
    from flask_httpauth import HTTPTokenAuth
    from flask_login import LoginManager, current_user, login_required, login_user
    from flask_wtf.csrf import CSRFProtect, generate_csrf

    from mcp_asgi_flask import mount

    _, _, load, change = sqlalchemy_users()
    app = Flask(__name__, instance_path=str(FOLDER / "instance"))
    app.secret_key, app.debug = "login-site", True
    logins = LoginManager(app)
    logins.login_view = "log_in"
    logins.user_loader(load)
    CSRFProtect(app)
    tokens = HTTPTokenAuth()
    tokens.verify_token(lambda token: load(token.removeprefix("app-")))

    @app.before_request
    def choose_language():
        g.language = request.values.get("language")  # This reads any form before we do.

    @app.route("/login", methods=["GET", "POST"])
    def log_in():
        user = request.method == "POST" and load(request.form["username"])
        if user and user.hashed_password == request.form["password"]:
            login_user(user)
            return redirect(request.args.get("next", "/"))
        return LOGIN_FORM % f'<input type="hidden" name="csrf_token" value="{generate_csrf()}">'

    @mcp.tool(read_only=True)
    def whoami(ctx: Context) -> dict:
        """Say who is calling."""
        return describe(ctx, current_user.username)

    @mcp.tool
    @tokens.login_required
    def app_user() -> str:
        return tokens.current_user().username

    app.add_url_rule("/change/<name>", view_func=change)
    mount(app, mcp, auth=SiteLogin(login_required, scopes=SCOPES))
    mount(app, mcp, "/cookie/mcp", auth=login_required)
    tenants = Blueprint("tenants", __name__, url_prefix="/t/<tenant>")
    mount(tenants, mcp, auth=SiteLogin(login_required, act_as=as_app_token))
    app.register_blueprint(tenants)
    return app


def fastapi_site():
    from fastapi import APIRouter, Depends, FastAPI, HTTPException
    from fastapi.security import OAuth2PasswordBearer
    from sqlalchemy.orm import Session

    from mcp_asgi_starlette import mount

    User, engine, _, change = sqlalchemy_users()

    def database():
        with Session(engine) as session:
            yield session

    Database = Annotated[Session, Depends(database)]

    def current_user(token: Annotated[str, Depends(OAuth2PasswordBearer("token"))], db: Database):
        if not (user := db.get(User, token.removeprefix("app-"))):
            raise HTTPException(401)
        return user

    def load_user(name: str, db: Database):
        return db.get(User, name)

    def check_password(name: str, password: str, db: Database):
        user = db.get(User, name)
        return user if user and user.hashed_password == password else None

    @mcp.tool(read_only=True)
    def whoami(user: Annotated[User, Depends(current_user)], ctx: Context) -> dict:
        """Say who is calling."""
        return describe(ctx, user.username)

    @mcp.tool
    def app_user(user: Annotated[User, Depends(current_user)]) -> str:
        return user.username

    app = FastAPI(debug=True)
    app.get("/change/{name}")(change)
    login = SiteLogin(
        password=check_password, load_user=load_user, act_as=as_app_token, scopes=SCOPES
    )
    mount(app, mcp, auth=login)
    tenants = APIRouter(dependencies=[Depends(current_user)])
    mount(tenants, mcp, auth=login)
    app.include_router(tenants, prefix="/t/{tenant}")
    return app


def starlette_site():
    from urllib.parse import urlsplit

    from starlette.applications import Starlette
    from starlette.authentication import AuthCredentials, AuthenticationBackend, requires
    from starlette.middleware.authentication import AuthenticationMiddleware
    from starlette.middleware.sessions import SessionMiddleware
    from starlette.responses import HTMLResponse, RedirectResponse, Response
    from starlette.routing import Router

    from mcp_asgi_starlette import mount

    _, _, load, change = sqlalchemy_users()

    class Sessions(AuthenticationBackend):
        async def authenticate(self, connection):
            name = connection.session.get("user")
            return name and (AuthCredentials(["authenticated"]), load(name))

    async def log_in(request):
        form = await request.form()
        if form.get("password") != PASSWORD:
            return HTMLResponse(LOGIN_FORM % "")
        request.session["user"] = form["username"]
        target = urlsplit(request.query_params["next"])
        return RedirectResponse(target._replace(scheme="", netloc="").geturl(), 303)

    @mcp.tool(read_only=True)
    def whoami(request, ctx: Context) -> dict:
        """Say who is calling."""
        return describe(ctx, request.user.username)

    app = Starlette(debug=True)
    app.add_middleware(AuthenticationMiddleware, backend=Sessions())
    app.add_middleware(SessionMiddleware, secret_key="login-site")
    app.add_route("/login", log_in, ["GET", "POST"])
    app.add_route("/change/{name}", lambda request: Response(change(request.path_params["name"])))
    guard = requires("authenticated", redirect="log_in")
    login = SiteLogin(guard, load_user=lambda name: load(name), scopes=SCOPES)
    mount(app, mcp, auth=login)
    mount(app, mcp, "/cookie/mcp", auth=guard)
    mount(tenants := Router(), mcp, auth=login)
    app.mount("/t/{tenant}", tenants)
    return app


app = globals()[HOST.partition("-")[0] + "_site"]()
