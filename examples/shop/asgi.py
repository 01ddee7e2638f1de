import os

from django.contrib.staticfiles.handlers import ASGIStaticFilesHandler

from mcp_asgi_django import get_asgi_application

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "examples.shop.settings")

# Django's own get_asgi_application works too. This one is faster on the MCP routes.
application = ASGIStaticFilesHandler(get_asgi_application())
