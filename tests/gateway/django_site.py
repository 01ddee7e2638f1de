"""A FastMCP server and npm's server-everything, behind Django's own login."""

import logging
import os
import sys

import django
from django.conf import settings
from fastmcp import Context, FastMCP
from mcp_types import InputRequiredResult

from mcp_asgi import Server
from mcp_asgi.gateway import current_request
from tests.gateway.upstreams import Name, ask_in_rounds

settings.configure(
    ROOT_URLCONF=__name__,
    SECRET_KEY="gateway",
    ALLOWED_HOSTS=["127.0.0.1", "app"],
    INSTALLED_APPS=[f"django.contrib.{app}" for app in ("auth", "contenttypes", "sessions")],
    MIDDLEWARE=[
        "django.contrib.sessions.middleware.SessionMiddleware",
        "django.contrib.auth.middleware.AuthenticationMiddleware",
    ],
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": os.environ["SITE_DB"]}},
)
django.setup()

from django.contrib.auth.decorators import login_required, user_passes_test  # noqa: E402
from django.contrib.auth.models import User  # noqa: E402
from django.core import asgi, management  # noqa: E402
from django.test import Client  # noqa: E402

from mcp_asgi_django import get_wsgi_application, mcp_urls  # noqa: E402

fast = FastMCP("fast")
logging.getLogger("fastmcp").setLevel(logging.CRITICAL)


@fast.tool
def whoami() -> str:
    return current_request().user.username


@fast.tool
async def rename(ctx: Context) -> str:
    await ctx.report_progress(1)
    answer = await ctx.elicit("New name?", Name)
    return f"{answer.data.name}, once {current_request().user.username}"


@fast.tool
def users() -> int:
    return User.objects.count()


@fast.tool
async def users_async() -> int:
    return await User.objects.acount()


@fast.tool
def welcome(ctx: Context) -> str | InputRequiredResult:
    return ask_in_rounds(ctx)


mcp = Server("site", backplane=f"sqlite:///{os.environ['SITE_DB']}.backplane")
mcp.tool(lambda: os.getpid(), name="worker")
mcp.include(fast, "fast")
mcp.include(
    [os.environ["NODE"], os.environ["EVERYTHING"]],
    "all",
    guards=[user_passes_test(lambda user: user.is_staff)],
    wait=60,
)
urlpatterns = mcp_urls(mcp, "mcp", auth=login_required)
urlpatterns += mcp_urls(fast, "alone", auth=login_required)
wsgi_application, asgi_application = get_wsgi_application(), asgi.get_asgi_application()

if __name__ == "__main__":
    management.call_command("migrate", verbosity=0)
    for name in ("ann", "bob"):
        client = Client()
        client.force_login(User.objects.create(username=name, is_staff=name == "ann"))
        sys.stdout.write(f"sessionid={client.cookies['sessionid'].value}\n")
