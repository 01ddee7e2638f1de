"""The store's table, in the site's own database."""

import json
from typing import ClassVar

from django.db import models


class Record(models.Model):
    """A grant, a token, a task or an audit record. `mcp_asgi.host.Record` describes the fields."""

    id = models.CharField(max_length=150, primary_key=True)
    kind = models.CharField(max_length=40)
    owner = models.CharField(max_length=100)
    tag = models.CharField(max_length=100)
    data = models.TextField()
    created_at = models.FloatField()
    expires_at = models.FloatField()
    revision = models.IntegerField()

    objects: ClassVar[models.Manager[Record]] = models.Manager()

    class Meta:
        default_permissions = ()
        indexes = (
            models.Index(fields=["kind", "owner", "created_at"], name="mcp_asgi_django_by_owner"),
            models.Index(fields=["kind", "tag", "created_at"], name="mcp_asgi_django_by_tag"),
            models.Index(fields=["expires_at"], name="mcp_asgi_django_by_expiry"),
        )


class Connection(Record):
    """An app that a user has connected, or a personal token. This is for the admin."""

    class Meta:
        proxy = True
        default_permissions = ("view", "delete")

    def __str__(self) -> str:
        access = json.loads(self.data)["access"]
        return f"{access['client_name']} of {access['user_name']}"


class Activity(Record):
    """One audited call. This is for the admin."""

    class Meta:
        proxy = True
        default_permissions = ("view",)
        verbose_name_plural = "activity"
