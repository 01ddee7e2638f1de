"""A Django project on a database of its own. Its URLconf loads with the first request."""

import os
from collections import Counter

import django
from django.conf import settings
from django.core import asgi, wsgi
from django.core.management import call_command
from django.core.signals import request_finished, request_started
from django.http import HttpResponseForbidden

import mcp_asgi_django
from tests.expose.common import asgi_prefix, wsgi_prefix


def staff_only(get_response):
    def middleware(request):
        if request.path_info.startswith("/staff") and request.user.username != "ada":
            return HttpResponseForbidden("Staff only.")
        request.path_info = request.path_info.replace("/items/every", "/items/all")
        if "X-Forget" in request.headers and request.path_info == "/credentials":
            request.user = django.contrib.auth.models.AnonymousUser()
        if (audit := request.headers.get("X-Audit")) and "Mcp-Method" not in request.headers:
            django.apps.apps.get_model("auth.Group").objects.create(name=audit)
        return get_response(request)

    return middleware


def own_sessions(get_response):
    """On request, a site with session middleware of its own, which notes every visit."""
    from django.contrib.sessions.middleware import SessionMiddleware

    def note_visit(request):
        request.session["seen"] = True
        return get_response(request)

    own = SessionMiddleware(note_visit)
    return lambda request: (own if "X-Own-Sessions" in request.headers else get_response)(request)


settings.configure(
    DEBUG=True,  # Its error pages have the most to leak.
    SECRET_KEY="views",
    ALLOWED_HOSTS=["127.0.0.1"],
    ROOT_URLCONF="tests.expose.django_urls",
    LOGIN_URL="/enter",
    INSTALLED_APPS=[
        "django.contrib.auth",
        "django.contrib.contenttypes",
        "django.contrib.sessions",
        "oauth2_provider",
        "mcp_asgi_django",
    ],
    MIDDLEWARE=[
        "django.middleware.gzip.GZipMiddleware",
        "django.contrib.sessions.middleware.SessionMiddleware",
        "tests.expose.django_site.own_sessions",
        "django.middleware.locale.LocaleMiddleware",
        "django.middleware.common.CommonMiddleware",
        "django.middleware.csrf.CsrfViewMiddleware",
        "django.contrib.auth.middleware.AuthenticationMiddleware",
        "django.contrib.messages.middleware.MessageMiddleware",
        "tests.expose.django_site.staff_only",
    ],
    DATABASES={
        "default": {
            "ENGINE": "django.db.backends.sqlite3",
            "NAME": os.path.join(os.environ["VIEWS_FOLDER"], "db.sqlite3"),
            "ATOMIC_REQUESTS": True,
        }
    },
    TEMPLATES=[
        {
            "BACKEND": "django.template.backends.django.DjangoTemplates",
            "OPTIONS": {"loaders": [("django.template.loaders.locmem.Loader", {"form": "<form>"})]},
        }
    ],
    REST_FRAMEWORK={"DEFAULT_SCHEMA_CLASS": "drf_spectacular.openapi.AutoSchema"},
)
django.setup()
call_command("migrate", verbosity=0, skip_checks=True)
for name in ("ada", "bob"):
    django.contrib.auth.get_user_model().objects.create(username=name)

seen = Counter()
request_started.connect(lambda **_: seen.update(["started"]), weak=False)
request_finished.connect(lambda **_: seen.update(["finished"]), weak=False)

django_wsgi = wsgi_prefix(mcp_asgi_django.get_wsgi_application())
django_stock = wsgi_prefix(wsgi.get_wsgi_application())
django_asgi = asgi_prefix(asgi.get_asgi_application())
django_fast = asgi_prefix(mcp_asgi_django.get_asgi_application())
