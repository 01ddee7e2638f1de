"""Admin pages for every user's connections and activity."""

import json
import time
from datetime import UTC, datetime
from typing import Any

from django.conf import settings
from django.contrib import admin
from django.http import HttpRequest

from mcp_asgi.host import host_tag
from mcp_asgi_django.models import Activity, Connection


def _column(title: str, *path: str, boolean: bool = False) -> Any:
    """A column that shows a value from within a record's JSON."""

    @admin.display(description=title, boolean=boolean)
    def column(self: object, record: Any) -> Any:
        value = json.loads(record.data)
        for key in path:
            value = value[key]
        return _moment(value) if isinstance(value, float) else value

    return column


def _moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC if settings.USE_TZ else None)


class RecordAdmin(admin.ModelAdmin):  # type: ignore[type-arg]
    kind: str
    ordering = ("-created_at",)
    search_fields = ("data",)
    list_display_links = None
    show_full_result_count = False

    def get_queryset(self, request: HttpRequest) -> Any:
        records = super().get_queryset(request).filter(kind=self.kind, expires_at__gt=time.time())
        # Tenants may share the table, and one's staff must not see another's users.
        return records.filter(tag__in=[host_tag(host) for host in self.get_hosts(request)])

    def get_hosts(self, request: HttpRequest) -> list[str]:
        """Override this if the admin is on another host than the MCP endpoint."""
        return [request.get_host()]

    def get_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        return self.list_display

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False


@admin.register(Connection)
class ConnectionAdmin(RecordAdmin):
    """Deleting a connection revokes it."""

    kind = "grant"
    list_display = ("user", "name", "client", "read_only", "last_used", "expires")
    user = _column("user", "access", "user_name")
    name = _column("app or token", "access", "client_name")
    client = _column("client id", "access", "client_id")
    read_only = _column("read-only", "access", "read_only", boolean=True)
    last_used = _column("last used", "last_used_at")

    def expires(self, record: Connection) -> datetime:
        return _moment(record.expires_at)

    def delete_model(self, request: HttpRequest, obj: Any) -> None:
        self.delete_queryset(request, [obj])

    def delete_queryset(self, request: HttpRequest, queryset: Any) -> None:
        # This stays in the admin's own transaction, which may hold SQLite's one write lock.
        for record in list(queryset):
            tokens = type(record).objects.filter(kind="token", tag=record.id.partition(":")[2])
            record.delete()
            tokens.delete()


@admin.register(Activity)
class ActivityAdmin(RecordAdmin):
    kind = "activity"
    list_display = ("when", "user", "client", "method", "name", "outcome")
    when = _column("time", "time")
    user = _column("user", "user")
    client = _column("client", "client_name")
    method = _column("method", "method")
    name = _column("name", "name")
    outcome = _column("outcome", "outcome")

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False
