"""The shop with a dozen orders, where a user's name is their access token."""

import os

import django
from django.conf import settings
from django.core.management import call_command

from mcp_asgi.oauth import OAuth, Token, TokenVerifier
from mcp_asgi_django import get_wsgi_application, mcp_urls

URL = "http://127.0.0.1/mcp"


class NameIsToken(TokenVerifier):
    def verify(self, token, resource):
        return Token(subject=token, scopes=["shop:read", "shop:write"], audience=[resource])

    def find_user(self, token):
        return User.objects.get(username=token.subject)


os.environ["DJANGO_SETTINGS_MODULE"] = "examples.shop.settings"
settings.ROOT_URLCONF, settings.LOGIN_URL = __name__, "/login/"
django.setup()

from django.contrib.auth.models import User  # noqa: E402

from examples.shop.models import Product  # noqa: E402
from examples.shop.seed import seed  # noqa: E402
from examples.shop.tools import mcp  # noqa: E402

urlpatterns = mcp_urls(mcp, "mcp", auth=OAuth(URL, NameIsToken("https://issuer.example")))
call_command("migrate", verbosity=0)
seed(password=None)
for _ in range(10):
    Product.objects.get(sku="ink").sell(User.objects.get(username="staff"), 1)
marked_up = Product.objects.create(sku="odd", name="<img src=x onerror=alert(1)>", price=1, stock=1)
marked_up.sell(User.objects.create_user("</td><b>bold</b>"), 1)
app = get_wsgi_application()
