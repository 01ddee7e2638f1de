"""Serve the conformance fixture at /mcp: `python -m tests.conformance.serve HOST PORT`."""

import os
import sys

from tests.conformance.server import mcp
from tests.harness.processes import SERVERS, server_command

urlpatterns = []


def django_app(get_application):
    from django.conf import settings

    from mcp_asgi_django import mcp_urls

    settings.configure(
        ROOT_URLCONF=__name__,
        SECRET_KEY="conformance",
        ALLOWED_HOSTS=["127.0.0.1", "localhost"],
        MIDDLEWARE=[
            "django.middleware.security.SecurityMiddleware",
            "django.middleware.common.CommonMiddleware",
            "django.middleware.csrf.CsrfViewMiddleware",
        ],
    )
    urlpatterns.extend(mcp_urls(mcp, "mcp", auth=None))
    return get_application()


def create(host):
    if host in ("asgi", "wsgi"):
        import mcp_asgi

        return getattr(mcp_asgi, f"{host}_app")(mcp, "/mcp", auth=None)
    if host.startswith("django"):
        from django.core import asgi, wsgi

        import mcp_asgi_django

        getters = {
            "django-wsgi": mcp_asgi_django.get_wsgi_application,
            "django-stock": wsgi.get_wsgi_application,
            "django-asgi": asgi.get_asgi_application,
            "django-fast": mcp_asgi_django.get_asgi_application,
        }
        return django_app(getters[host])
    if host == "flask":
        from flask import Flask

        from mcp_asgi_flask import mount

        app = Flask(__name__)
    else:
        from fastapi import FastAPI
        from starlette.applications import Starlette

        from mcp_asgi_starlette import mount

        app = FastAPI() if host == "fastapi" else Starlette()
    mount(app, mcp, "/mcp", auth=None)
    return app


if __name__ == "__main__":
    if len(sys.argv) != 3 or sys.argv[1] not in SERVERS:
        sys.exit(f"{__doc__}\nHOST is one of {', '.join(SERVERS)}.")
    command = server_command(SERVERS[sys.argv[1]], "tests.conformance.serve:app", sys.argv[2])
    if "gunicorn" in command:
        # It would close an idle connection after two seconds, just as the runner uses it again.
        command += ["--keep-alive", "60"]
    os.execve(command[0], command, os.environ | {"CONFORMANCE_HOST": sys.argv[1]})
else:
    app = create(os.environ["CONFORMANCE_HOST"])
