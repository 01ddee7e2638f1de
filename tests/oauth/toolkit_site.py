"""A site that had django-oauth-toolkit first, and then followed docs/oauth.md.

Client documents come from a table here, and never from the network. /login logs "customer" in.
"""

import os
import re
from pathlib import Path

import django
from django.conf import settings
from django.core.management import call_command

from mcp_asgi import Server
from mcp_asgi.oauth import OAuth
from mcp_asgi_django import get_wsgi_application, mcp_urls
from mcp_asgi_django.oauth_settings import TOOLKIT_SETTINGS
from tests.login.actors import REAL_CLIENTS

PUBLIC, PREFIX = os.environ["TOOLKIT_PUBLIC"], os.environ["TOOLKIT_PREFIX"]
FOLDER = Path(os.environ["TOOLKIT_FOLDER"])
DOCUMENTS = {
    each["client_id"]: each | {"client_name": name} for name, (each, _) in REAL_CLIENTS.items()
}
DOCUMENTS["https://client.example/app.json"] = {
    "client_id": "https://client.example/app.json",
    "client_name": "Documented app",
    "redirect_uris": ["http://127.0.0.1/callback", "http://127.0.0.1/cimd/callback"],
}

# The consent page is the one that the manual shows.
manual = (Path(__file__).parents[2] / "docs/oauth.md").read_text()
(FOLDER / "oauth2_provider").mkdir()
(FOLDER / "oauth2_provider/authorize.html").write_text(re.search(r"(?s)```html(.*?)```", manual)[1])

# This fails if one of the imports above has read the settings, as it would in a settings.py.
settings.configure(
    ROOT_URLCONF=__name__,
    SECRET_KEY="toolkit-site",
    ALLOWED_HOSTS=["127.0.0.1"],
    STATIC_URL="/static/",
    INSTALLED_APPS=["django.contrib.auth", "django.contrib.contenttypes", "oauth2_provider"],
    SESSION_ENGINE="django.contrib.sessions.backends.signed_cookies",
    PASSWORD_HASHERS=["django.contrib.auth.hashers.MD5PasswordHasher"],
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": FOLDER / "db"}},
    TEMPLATES=[
        {
            "BACKEND": "django.template.backends.django.DjangoTemplates",
            "DIRS": [FOLDER],
            "APP_DIRS": True,
        }
    ],
    MIDDLEWARE=[
        "django.contrib.sessions.middleware.SessionMiddleware",
        "django.middleware.csrf.CsrfViewMiddleware",
        "django.contrib.auth.middleware.AuthenticationMiddleware",
        "django.contrib.auth.middleware.LoginRequiredMiddleware",
    ],
    OAUTH2_PROVIDER={
        **TOOLKIT_SETTINGS,
        "SCOPES": {"read": "See things", "write": "Change things"},
    },
)
django.setup()

mcp = Server("toolkit-site", store=f"sqlite:///{FOLDER}/store")


@mcp.tool(name="whoami_later", task=True)
@mcp.tool
def whoami(request) -> dict[str, str]:
    return {"user": request.user.username}


@mcp.tool(scopes=["write"])
def write() -> str:
    return "written"


def prepare():
    from django.contrib.auth.models import User
    from oauth2_provider.cimd import SafeMetadataFetcher
    from oauth2_provider.models import Application

    SafeMetadataFetcher.fetch = lambda self, client_id: (DOCUMENTS[client_id], 300)
    call_command("migrate", verbosity=0)
    User.objects.create(username="customer")
    Application.objects.create(
        client_id="partner",
        client_secret="partner-secret",
        client_type=Application.CLIENT_CONFIDENTIAL,
        authorization_grant_type=Application.GRANT_CLIENT_CREDENTIALS,
    )


def make_urls():
    from django.contrib.auth import decorators, get_user_model, login
    from django.http import HttpResponse
    from django.urls import include, path

    from mcp_asgi_django.oauth import ToolkitVerifier, toolkit_urls

    @decorators.login_not_required
    def log_in(request):
        login(request, get_user_model().objects.get())
        return HttpResponse()

    issuer = f"{PUBLIC}/{PREFIX}".rstrip("/")
    oauth = OAuth(f"{PUBLIC}/mcp", ToolkitVerifier(issuer), scopes=["read"])
    return [
        *mcp_urls(mcp, "mcp", auth=oauth),
        *toolkit_urls(PREFIX),
        path(PREFIX, include("oauth2_provider.urls")),
        path("login", log_in),
    ]


prepare()
urlpatterns = make_urls()
app = get_wsgi_application()
