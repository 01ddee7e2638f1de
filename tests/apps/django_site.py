"""Settings, middleware and applications. The URLs are in django_urls."""

import fcntl
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from django.apps import apps
from django.conf import settings
from django.core.asgi import get_asgi_application
from django.core.management import call_command
from django.core.wsgi import get_wsgi_application
from django.db import connection, connections, transaction
from django.http import HttpResponse
from django.urls import include, path
from django.utils import translation

import mcp_asgi_django
from tests.apps.common import FOLDER, local, note

SQLITE = {
    "ENGINE": "django.db.backends.sqlite3",
    "NAME": FOLDER / "django.sqlite3",
    "OPTIONS": {"timeout": 30, "init_command": "PRAGMA journal_mode=WAL; PRAGMA synchronous=OFF"},
}
POSTGRES = {
    "ENGINE": "django.db.backends.postgresql",
    "NAME": "postgres",
    "USER": "postgres",
    "HOST": "127.0.0.1",
    "PORT": os.environ.get("SITE_POSTGRES"),
    "CONN_HEALTH_CHECKS": True,
    "CONN_MAX_AGE": int(os.environ.get("SITE_CONN_MAX_AGE", 0)),
}
settings.configure(
    SECRET_KEY="test",
    ROOT_URLCONF="tests.apps.django_urls",
    ALLOWED_HOSTS=["127.0.0.1", "shop.example", "app"],
    CSRF_TRUSTED_ORIGINS=["https://*.trusted.example"],
    LOGIN_URL="/page",
    DATABASES={
        "default": (POSTGRES if POSTGRES["PORT"] else SQLITE)
        | {"ATOMIC_REQUESTS": "SITE_NOT_ATOMIC" not in os.environ}
    },
    INSTALLED_APPS=[f"django.contrib.{app}" for app in ("auth", "contenttypes", "sessions")],
    SESSION_ENGINE="django.contrib.sessions.backends." + os.environ.get("SITE_SESSIONS", "db"),
    MIDDLEWARE=[
        "django.middleware.security.SecurityMiddleware",
        "django.middleware.gzip.GZipMiddleware",
        "django.contrib.sessions.middleware.SessionMiddleware",
        "django.middleware.common.CommonMiddleware",
        "django.middleware.csrf.CsrfViewMiddleware",
        "django.contrib.auth.middleware.AuthenticationMiddleware",
        *os.environ.get("SITE_MIDDLEWARE", "").split(),
        f"{__name__}.tagging",
    ],
    LOGGING={
        "version": 1,
        "handlers": {"console": {"class": "logging.StreamHandler"}},
        "root": {"handlers": ["console"], "level": "WARNING"},
    },
)


def use_database(headers, stack):
    """What middleware does to a connection, and undoes when the view returns."""
    if tenant := headers.get("X-Swap"):
        own = connections.create_connection("default")
        own.tenant = tenant
        stack.callback(connections.__setitem__, "default", connections["default"])
        connections["default"] = own
    if before := headers.get("X-Atomic"):
        stack.enter_context(transaction.atomic())
        apps.get_model("auth.Group").objects.create(name=before)
    if headers.get("X-Set"):
        connection.cursor().execute("SET app.tenant = 'set'")
        stack.callback(lambda: connection.cursor().execute("RESET app.tenant"))
    if headers.get("X-Wrap"):
        stack.enter_context(connection.execute_wrapper(name_tenant))


def name_tenant(execute, sql, *rest):
    return execute(sql.replace("current_setting('app.tenant', true)", "'wrapped'"), *rest)


def tagging(get_response):
    def middleware(request):
        local.tag = request.headers.get("X-Tag")
        translation.activate(request.headers.get("X-Language", "de"))
        if request.headers.get("X-Urlconf"):
            request.urlconf = (path("tenant/", include(settings.ROOT_URLCONF)),)
        with ExitStack() as stack:
            use_database(request.headers, stack)
            response = get_response(request)
        del local.tag
        if audit := request.headers.get("X-Audit"):
            apps.get_model("auth.Group").objects.create(name=audit)
        if request.headers.get("X-Error-Page") and response.status_code >= 400:
            return HttpResponse("Sorry", status=response.status_code)
        if request.headers.get("X-Replace"):
            return HttpResponse("replaced", status=500)
        response["X-Middleware"] = "ran"
        return response

    middleware.process_exception = lambda request, error: note(f"{local.tag} {error}")
    return middleware


def migrate():
    with open(FOLDER / "migrating", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        call_command("migrate", verbosity=0, skip_checks=True)
    connection.close()


wsgi = mcp_asgi_django.get_wsgi_application()
stock = get_wsgi_application()
asgi = get_asgi_application()
fast = mcp_asgi_django.get_asgi_application()
with ThreadPoolExecutor() as off_the_loop:
    off_the_loop.submit(migrate).result()
