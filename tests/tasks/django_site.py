"""The Django app. Run as a script, it makes the database."""

import os

import django

from mcp_asgi_django import get_asgi_application, get_wsgi_application

os.environ["DJANGO_SETTINGS_MODULE"] = "tests.tasks.django_settings"


def choose_tenant_and_user(get_response):
    def middleware(request):
        from django.contrib.auth.models import AnonymousUser, User

        name = request.headers.get("X-Key", "").removeprefix("secret-")
        request.tenant = request.get_host().partition(".")[0]
        request.user = (name and User.objects.filter(username=name).first()) or AnonymousUser()
        return get_response(request)

    return middleware


def __getattr__(name):
    if name == "celery":
        django.setup()
        from tests.tasks import django_urls

        return django_urls.tools.celery
    if name in ("app", "asgi"):
        return get_wsgi_application() if name == "app" else get_asgi_application()
    raise AttributeError(name)


if __name__ == "__main__":
    django.setup()
    from django.contrib.auth.models import User
    from django.core.management import call_command

    call_command("migrate", verbosity=0, skip_checks=True)
    User.objects.bulk_create(User(username=name) for name in ("ann", "bob", "cy", "di"))
