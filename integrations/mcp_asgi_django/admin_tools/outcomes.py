"""What came of a post to the admin: the messages that it left, and the rows that it saved."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django.apps import apps
from django.contrib import messages
from django.db.models.signals import post_save

from mcp_asgi_django.admin_tools.access import ModelAccess
from mcp_asgi_django.admin_tools.pages import Page
from mcp_asgi_django.admin_tools.rows import plain, redact


def said(access: ModelAccess, page: Page, rows: list[Any], above: int = 0) -> list[str]:
    """The messages that a view has left for the user."""
    texts = [
        (f"{each.level_tag}: " if each.level > messages.SUCCESS else "") + plain(each.message)
        for each in page.messages
        if each.level > above
    ]
    return list(redact(access.site, texts, rows))


@contextmanager
def watching_saves() -> Iterator[list[Any]]:
    """Collect what this thread saves. A view may redirect whether it has saved or refused."""
    saved, thread = [], threading.get_ident()

    def note(instance: Any, **_: Any) -> None:
        if threading.get_ident() == thread:
            saved.append(instance)

    post_save.connect(note)
    try:
        yield saved
    finally:
        post_save.disconnect(note)


def logged_ids(access: ModelAccess, saved: list[Any]) -> list[str]:
    """The rows of this model for which the admin has written a `LogEntry`."""
    entries = (each for each in saved if isinstance(each, apps.get_model("admin.LogEntry")))
    return [
        entry.object_id
        for entry in entries
        if entry.content_type and entry.content_type.model_class() is access.model
    ]
