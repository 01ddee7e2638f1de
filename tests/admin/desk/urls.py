from django.contrib import admin
from django.contrib.auth.decorators import login_required
from django.db import connection
from django.http import HttpResponseForbidden
from django.urls import path

from mcp_asgi import Server
from mcp_asgi_django import expose_admin, mcp_urls


def office_only(get_response):
    def middleware(request):
        if request.path.startswith("/admin/") and "X-Outside" in request.headers:
            return HttpResponseForbidden()
        request.outer_transactions = len(connection.atomic_blocks)
        return get_response(request)

    return middleware


def mounted(at, **options):
    server = Server("desk")
    expose_admin(server, admin.site, **options)
    return mcp_urls(server, at, auth=login_required)


WRITE = [f"desk.{name}" for name in ("ticket", "customer", "tag", "invoice", "contract")]
WRITE += ["auth.user", "auth.group"]
urlpatterns = [
    path("admin/", admin.site.urls),
    *mounted("mcp", read="all", write=WRITE),
    *mounted("twin", read="all", write=WRITE),
    *mounted("tickets", read=["desk.ticket"], hide=["desk.ticket.body"]),
    *mounted("shown", read="all", show=["desk.contract.terms", "desk.customer.api_key"]),
]
