from django.contrib import admin
from django.contrib.auth.decorators import login_required
from django.contrib.auth.views import LoginView, LogoutView
from django.urls import path

from examples.shop import views
from examples.shop.tools import mcp
from mcp_asgi.oauth import SiteLogin
from mcp_asgi_django import mcp_urls

urlpatterns = [
    # Without try_it=True, the page for trying tools would be there only with DEBUG on.
    *mcp_urls(mcp, "mcp", auth=SiteLogin(login_required), try_it=True),
    path("", views.catalog, name="catalog"),
    path("orders/", views.orders, name="orders"),
    path("buy/<slug:sku>/", views.buy, name="buy"),
    path("login/", LoginView.as_view(), name="login"),
    path("logout/", LogoutView.as_view(), name="logout"),
    path("admin/", admin.site.urls),
]
