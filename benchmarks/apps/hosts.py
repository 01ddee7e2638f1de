"""Each host framework: its login, its guards, its bare view, and the mount.

The bare view is the floor. It parses the same request and sends the same answer, unchecked.
"""

import json
import tempfile
from importlib import import_module

from benchmarks.apps.offer import TOKEN, User

BEARER = f"Bearer {TOKEN}"
urlpatterns = []


def answer(message):
    arguments = message["params"]["arguments"]
    total = arguments["a"] + arguments["b"]
    content = [{"type": "text", "text": str(total)}]
    result = {"content": content, "structuredContent": {"result": total}}
    return {"jsonrpc": "2.0", "id": message["id"], "result": result}


class Starlette:
    def __init__(self, setup):
        self.guarded = setup["guarded"]
        self.app = self.create()

    def create(self):
        from starlette.applications import Starlette
        from starlette.authentication import AuthCredentials
        from starlette.middleware.authentication import AuthenticationMiddleware

        class Backend:
            async def authenticate(self, connection):
                if connection.headers.get("authorization") == BEARER:
                    return AuthCredentials(["authenticated", "staff"]), User()
                return None

        app = Starlette()
        if self.guarded:
            app.add_middleware(AuthenticationMiddleware, backend=Backend())
        return app

    def guard(self, role):
        from starlette.authentication import requires

        return requires(role)

    def mount(self, mcp, auth=None):
        from mcp_asgi_starlette import mount

        mount(self.app, mcp, "/mcp", auth=self.guard("authenticated") if self.guarded else auth)
        return self.app

    def add_other_url(self):
        from starlette.responses import Response

        async def other(request):
            return Response("other")

        self.app.add_route("/other", other, ["POST"])

    def with_view(self):
        from starlette.responses import JSONResponse

        async def add(request):
            return JSONResponse({"result": request.path_params["a"] + request.path_params["b"]})

        self.app.add_route("/add/{a:int}/{b:int}", add)
        return self.app

    def expose(self, mcp):
        from mcp_asgi_starlette import expose

        expose(self.with_view(), mcp, "add")

    def around(self, app):
        return app  # The SDK's app is a Starlette app already.

    def bare(self):
        from starlette.responses import JSONResponse

        async def view(request):
            return JSONResponse(answer(await request.json()))

        self.app.add_route("/mcp", view, methods=["POST"])
        return self.app


class FastAPI(Starlette):
    def create(self):
        import fastapi

        return fastapi.FastAPI()

    def guard(self, role):
        from fastapi import Depends, HTTPException, Request

        async def user(request: Request):
            if request.headers.get("authorization") != BEARER:
                raise HTTPException(401)
            if role == "admin":
                raise HTTPException(403)
            return User()

        return Depends(user)

    def with_view(self):
        @self.app.get("/add/{a}/{b}", operation_id="add")
        async def add(a: int, b: int):
            return {"result": a + b}

        return self.app

    def add_other_url(self):
        from fastapi import Response

        @self.app.post("/other")
        async def other():
            return Response("other")

    def around(self, app):
        self.app.router.lifespan_context = app.router.lifespan_context
        self.app.mount("/", app)
        return self.app


class Flask:
    def __init__(self, setup):
        import flask

        self.guarded = setup["guarded"]
        self.app = flask.Flask(__name__)
        self.auth = None
        if self.guarded:
            from flask_login import LoginManager, login_required

            self.app.secret_key = "benchmark"
            self.auth = login_required
            LoginManager(self.app).request_loader(
                lambda request: User() if request.headers.get("Authorization") == BEARER else None
            )

    def guard(self, role):
        from flask import abort
        from flask_login import current_user

        def decorator(view):
            return lambda **kwargs: view(**kwargs) if current_user.has_perm(role) else abort(403)

        return decorator

    def mount(self, mcp, auth=None):
        from mcp_asgi_flask import mount

        mount(self.app, mcp, "/mcp", auth=self.auth or auth)
        return self.app

    def add_other_url(self):
        self.app.add_url_rule("/other", "other", lambda: "other", methods=["POST"])

    def expose(self, mcp):
        from mcp_asgi_flask import expose

        @self.app.get("/add/<int:a>/<int:b>")
        def add(a, b):
            return {"result": a + b}

        expose(self.app, mcp, add)

    def bare(self):
        from flask import request

        def view():
            return answer(request.get_json())

        view = self.auth(self.guard("staff")(view)) if self.guarded else view
        self.app.add_url_rule("/mcp", "bare", view, methods=["POST"])
        return self.app


def token_middleware(get_response):
    def middleware(request):
        if request.headers.get("Authorization") == BEARER:
            request.user = User()
        return get_response(request)

    return middleware


class Django:
    """With the middleware that `startproject` writes."""

    MIDDLEWARE = (
        "django.middleware.security.SecurityMiddleware",
        "django.contrib.sessions.middleware.SessionMiddleware",
        "django.middleware.common.CommonMiddleware",
        "django.middleware.csrf.CsrfViewMiddleware",
        "django.contrib.auth.middleware.AuthenticationMiddleware",
        "django.contrib.messages.middleware.MessageMiddleware",
        "django.middleware.clickjacking.XFrameOptionsMiddleware",
    )

    def __init__(self, setup):
        import django
        from django.conf import settings
        from django.core.management import call_command

        self.guarded, self.kind = setup["guarded"], setup["host"]
        self.is_ours = setup["library"] in ("ours", "tokens")
        apps = [f"django.contrib.{n}" for n in ("auth", "contenttypes", "sessions", "messages")]
        database = {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}
        if setup["tokens"]:
            apps.append("mcp_asgi_django" if self.is_ours else "django_mcpz.bearer_tokens")
            options = {"init_command": "PRAGMA journal_mode=WAL"}
            database |= {"NAME": tempfile.mkdtemp() + "/db", "OPTIONS": options}
        settings.configure(
            ROOT_URLCONF=__name__,
            SECRET_KEY="benchmark",
            ALLOWED_HOSTS=["127.0.0.1"],
            INSTALLED_APPS=apps,
            DATABASES={"default": database | {"CONN_MAX_AGE": None if setup["tokens"] else 0}},
            MIDDLEWARE=[*self.MIDDLEWARE, *[f"{__name__}.token_middleware"] * self.guarded],
        )
        django.setup()
        if setup["tokens"]:
            call_command("migrate", verbosity=0, skip_checks=True)

    def create_user(self):
        from django.contrib.auth.models import User

        return User.objects.create_user("bench")

    def guard(self, role):
        from django.contrib.auth.decorators import permission_required

        return permission_required(role, raise_exception=True)

    def mount(self, mcp, auth=None):
        from django.contrib.auth.decorators import login_required

        from mcp_asgi_django import mcp_urls

        urlpatterns.extend(mcp_urls(mcp, "mcp", auth=login_required if self.guarded else auth))
        return self.application()

    def add_other_url(self):
        from django.http import HttpResponse
        from django.urls import path
        from django.views.decorators.csrf import csrf_exempt

        urlpatterns.append(path("other", csrf_exempt(lambda request: HttpResponse("other"))))

    def expose(self, mcp):
        from django.http import JsonResponse
        from django.urls import path

        from mcp_asgi_django import expose

        def add(request, a, b):
            return JsonResponse({"result": a + b})

        urlpatterns.append(path("add/<int:a>/<int:b>", add))
        expose(mcp, add)

    def route(self, view):
        from django.urls import path

        urlpatterns.append(path("mcp", view))
        return self.application()

    def bare(self):
        from django.http import JsonResponse
        from django.views.decorators.csrf import csrf_exempt

        def view(request):
            return JsonResponse(answer(json.loads(request.body)))

        return self.route(csrf_exempt(view))

    def application(self):
        """The peers run on Django's own handlers, and so pay nothing for our wrappers."""
        if self.kind == "django-wsgi":
            module = "mcp_asgi_django" if self.is_ours else "django.core.wsgi"
            return import_module(module).get_wsgi_application()
        module = "mcp_asgi_django" if self.kind == "django-fast" else "django.core.asgi"
        return import_module(module).get_asgi_application()


HOSTS = {"starlette": Starlette, "fastapi": FastAPI, "flask": Flask, "django": Django}
