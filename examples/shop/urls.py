from django.conf import settings
from django.contrib import admin
from django.contrib.auth.views import LoginView, LogoutView
from django.urls import include, path
from oauth2_provider import urls as toolkit

from examples.shop import views
from examples.shop.tools import mcp
from mcp_asgi.oauth import OAuth
from mcp_asgi_django import mcp_urls
from mcp_asgi_django.oauth import ToolkitVerifier

oauth = OAuth(
    f"{settings.SITE_URL}/mcp",
    ToolkitVerifier(settings.SITE_URL),
    scopes=["shop:read"],
    implied_scopes={"shop:write": ["shop:read"]},
)

# The toolkit's pages that the shop has a use for.
WANTED = {"authorize", "token", "revoke-token", "dcr-register", "dcr-register-management"}
WANTED |= {"oauth-server-metadata", "authorized-token-list", "authorized-token-delete"}
authorization_server = [each for each in toolkit.urlpatterns if each.name in WANTED]

urlpatterns = [
    *mcp_urls(mcp, "mcp", auth=oauth),
    path("", views.catalog, name="catalog"),
    path("orders/", views.orders, name="orders"),
    path("buy/<slug:sku>/", views.buy, name="buy"),
    path("login/", LoginView.as_view(), name="login"),
    path("logout/", LogoutView.as_view(), name="logout"),
    path("admin/", admin.site.urls),
    path("", include((authorization_server, toolkit.app_name))),
]
