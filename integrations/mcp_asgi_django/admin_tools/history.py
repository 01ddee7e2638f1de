"""`admin_history`: a row's log entries, without the names of what the user cannot see."""

import json
from contextlib import suppress
from typing import Any

from django.apps import apps
from django.db.models import QuerySet
from django.utils import translation
from django.utils.text import capfirst

from mcp_asgi.host import Json
from mcp_asgi_django.admin_tools.access import ModelAccess
from mcp_asgi_django.admin_tools.change_page import ChangePage, PageForm
from mcp_asgi_django.admin_tools.exposure import field_of
from mcp_asgi_django.admin_tools.rows import label_of, plain, redact
from mcp_asgi_django.admin_tools.searching import next_page

_ACTIONS = {1: "added", 2: "changed", 3: "deleted"}


def history(access: ModelAccess, id: Any, limit: int, offset: int) -> Json:
    row = access.find(id)
    entries: Any = access.visit("history", row.pk).context.get("action_list")
    entries = entries.paginator.object_list if hasattr(entries, "paginator") else entries
    is_log = isinstance(entries, QuerySet) and entries.model is apps.get_model("admin.LogEntry")
    if not is_log or (page := access.change_page(row.pk)) is None:
        raise access.refusal("see this row's history", "history", row.pk)
    total = entries.count()
    newest = entries.select_related("user").order_by("-action_time", "-pk")
    with translation.override(None):  # The admin stores labels untranslated.
        visible = _visible(access, page)
    rows = [
        {
            "time": plain(entry.action_time),
            "user": entry.user.get_username(),
            "action": _ACTIONS.get(entry.action_flag),
            "message": redact(access.site, _message(entry, visible), [row]),
        }
        for entry in newest[offset : offset + limit]
    ]
    return {"rows": rows, "total": total} | next_page(offset + limit, total > offset + limit)


def _visible(access: ModelAccess, page: ChangePage) -> dict[str | None, set[str]]:
    """The labels of visible fields and rows: by the name of their inline, or under None."""
    visible: dict[str | None, set[str]] = {None: _labels(page.main)}
    for inline in page.inlines.values():
        labels = visible.setdefault(str(inline.model._meta.verbose_name), set())
        for form in inline.rows:
            labels |= {label_of(access.site, form.instance), *_labels(form)}
    return visible


def _labels(form: PageForm) -> set[str]:
    labels = set(form.shown)
    for name in form.shown:
        if name in form.form.fields:
            labels.add(str(form.form.fields[name].label))
        if verbose_name := getattr(field_of(form.model, name), "verbose_name", None):
            labels.add(str(capfirst(verbose_name)))
    return labels


def _message(entry: Any, visible: dict[str | None, set[str]]) -> str:
    parts = None
    with suppress(ValueError):
        parts = json.loads(entry.change_message)
    if isinstance(parts, list):  # Anything else is text that the site's code wrote for this page.
        parts = [
            {verb: _only(details, visible)}
            for part in parts
            if isinstance(part, dict)
            for verb, details in part.items()
            if isinstance(details, dict)
        ]
        entry.change_message = json.dumps(parts)
    return str(entry.get_change_message())


def _only(details: Any, visible: dict[str | None, set[str]]) -> Json:
    def known(label: Any, among: Any) -> Any:
        return label if label in among else "…"

    labels, kept = visible.get(details.get("name"), ()), {}
    if "name" in details:
        kept = {
            "name": known(details["name"], visible),
            "object": known(details.get("object"), labels),
        }
    if "fields" in details:
        return kept | {"fields": list(dict.fromkeys(known(f, labels) for f in details["fields"]))}
    return kept
