"""A Django project whose APIs and forms are exposed whole."""

import os

import django
from django.conf import settings
from django.core.management import call_command

PAGES = {
    "form": '{% for m in messages %}{{ m }}{% endfor %}<form method="post">{{ form }}</form>',
    "scripted": "<div id=app></div>",
    "list": "{% for each in object_list %}{{ each }};{% endfor %}",
}
CONTRIB = ("admin", "auth", "contenttypes", "sessions", "messages")
settings.configure(
    SECRET_KEY="shop",
    ALLOWED_HOSTS=["127.0.0.1"],
    STATIC_URL="/static/",
    ROOT_URLCONF="tests.expose.django_shop_urls",
    INSTALLED_APPS=[f"django.contrib.{name}" for name in CONTRIB],
    MIDDLEWARE=[
        "django.contrib.sessions.middleware.SessionMiddleware",
        "django.middleware.csrf.CsrfViewMiddleware",
        "django.contrib.auth.middleware.AuthenticationMiddleware",
        "django.contrib.messages.middleware.MessageMiddleware",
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
            "OPTIONS": {
                "loaders": [
                    ("django.template.loaders.locmem.Loader", PAGES),
                    "django.template.loaders.app_directories.Loader",
                ],
                "context_processors": [
                    "django.template.context_processors.request",
                    "django.contrib.auth.context_processors.auth",
                    "django.contrib.messages.context_processors.messages",
                ],
            },
        }
    ],
    REST_FRAMEWORK={"DEFAULT_SCHEMA_CLASS": "drf_spectacular.openapi.AutoSchema"},
)
django.setup()
call_command("migrate", verbosity=0, skip_checks=True)
users = django.contrib.auth.get_user_model().objects
users.create_superuser("ada")
users.create(username="bob").groups.create(name="Customers")
for name in ("kept", "lost"):
    django.apps.apps.get_model("auth.Group").objects.create(name=name)

from mcp_asgi_django import get_wsgi_application  # noqa: E402

app = get_wsgi_application()
