"""django-tenants, django-multitenant, django-reversion, django-pglock, SQLAlchemy and Sentry."""

import django
from django.conf import settings
from sentry_sdk.integrations.django import DjangoIntegration
from sqlalchemy import create_engine
from sqlalchemy.orm import scoped_session, sessionmaker

from tests.parity import common

APPS = ["django.contrib.contenttypes", "django.contrib.auth", "reversion", "tests.parity.shop"]
settings.configure(
    SECRET_KEY="test",
    ROOT_URLCONF=__name__,
    ALLOWED_HOSTS=[".example", "127.0.0.1"],
    INSTALLED_APPS=APPS,
    SHARED_APPS=APPS,
    TENANT_APPS=APPS[:1],
    TENANT_MODEL="shop.Shop",
    TENANT_DOMAIN_MODEL="shop.Domain",
    SHOW_PUBLIC_IF_NO_TENANT_FOUND=True,
    DATABASES={
        "default": {
            "ENGINE": "django_tenants.postgresql_backend",
            "NAME": "postgres",
            "USER": "postgres",
            "HOST": "127.0.0.1",
            "PORT": common.PORT,
        }
    },
    MIDDLEWARE=[
        "django_tenants.middleware.main.TenantMainMiddleware",
        f"{__name__}.surround",
        f"{__name__}.commit_on_a_good_status",
        "reversion.middleware.RevisionMiddleware",
        f"{__name__}.CommitUnlessRaised",
    ],
)
common.start_sentry([DjangoIntegration()])
django.setup()

import pglock  # noqa: E402
from asgiref.sync import sync_to_async  # noqa: E402
from django.core import asgi, exceptions, management, signals, wsgi  # noqa: E402
from django.db import connection, transaction  # noqa: E402
from django.http import HttpResponse  # noqa: E402
from django.urls import path  # noqa: E402
from django.utils.deprecation import MiddlewareMixin  # noqa: E402
from django_multitenant import utils as multitenant  # noqa: E402

import mcp_asgi_django  # noqa: E402
from tests.parity.shop.models import Domain, Entry, Shop  # noqa: E402

session = scoped_session(sessionmaker(create_engine(common.DATABASE_URL)))


def surround(get_response):
    def middleware(request):
        if not (mark := request.headers.get("X-Mark")):
            return get_response(request)
        with common.traced(mark, connection.schema_name), pglock.advisory(common.lock_number(mark)):
            multitenant.set_current_tenant(request.tenant)
            try:
                return get_response(request)
            finally:
                multitenant.unset_current_tenant()

    return middleware


def commit_on_a_good_status(get_response):
    def middleware(request):
        with transaction.atomic():
            response = get_response(request)
            transaction.set_rollback(response.status_code >= 400)
        return response

    return middleware


class CommitUnlessRaised(MiddlewareMixin):
    def process_exception(self, request, exception):
        session.rollback()

    def process_response(self, request, response):
        session.commit()
        session.remove()
        return response


def note_signal(request, **_):
    common.note(request.headers["X-Mark"], "signal")


class Site:
    def write(self, what):
        Entry.objects.create(what=what)
        common.insert(session, what)

    def tenant(self):
        schema = connection.cursor().execute("SELECT current_schema()").fetchone()[0]
        return schema if multitenant.get_current_tenant().schema_name == schema else "another"

    def refuse(self):
        raise exceptions.PermissionDenied


def view(request, mark, ending):
    return HttpResponse(common.body(Site(), mark, ending))


signals.got_request_exception.connect(note_signal)
common.add_tools(Site(), lambda *args: sync_to_async(args[0])(*args[1:]))
urlpatterns = [
    path("view/<mark>/<ending>", view),
    path("page", lambda request: HttpResponse()),
    *mcp_asgi_django.mcp_urls(common.mcp, "open", auth=None),
    *mcp_asgi_django.mcp_urls(common.mcp, "audited", auth=None, audit=True, name="audited"),
]
django_wsgi = mcp_asgi_django.get_wsgi_application()
django_fast = mcp_asgi_django.get_asgi_application()
django_stock, django_asgi = wsgi.get_wsgi_application(), asgi.get_asgi_application()

if __name__ == "__main__":
    management.call_command("migrate", verbosity=0)
    with connection.schema_editor() as editor:
        editor.create_model(Shop)
        editor.create_model(Domain)
    for name in ("acme", "other"):
        Domain.objects.create(
            domain=f"{name}.example", tenant=Shop.objects.create(schema_name=name)
        )
