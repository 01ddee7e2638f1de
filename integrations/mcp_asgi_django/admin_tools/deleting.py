"""`admin_delete`, and the preview that it shares with the action that deletes many rows."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from django.contrib.admin.utils import NestedObjects
from django.db import router

from mcp_asgi import ToolError
from mcp_asgi.host import Json
from mcp_asgi_django.admin_tools.access import ModelAccess
from mcp_asgi_django.admin_tools.confirming import Consent, row_names
from mcp_asgi_django.admin_tools.outcomes import logged_ids, said, watching_saves

_FINDINGS = ("deleted_objects", "model_count", "perms_lacking", "protected")
_MOST_LOOKED_UP = 10_000


def delete(access: ModelAccess, id: Any, consent: Consent) -> Json:
    row = access.find(id)
    access.lock([row])
    context = access.visit("delete", row.pk).context
    if not context.keys() >= set(_FINDINGS):
        raise access.refusal("delete this row", "delete", row.pk)
    if pending := confirm_deletion(access, [row], [context[key] for key in _FINDINGS], consent):
        return pending
    with watching_saves() as saved:
        page = access.visit("delete", row.pk, data={"post": ["yes"]})
    notes = said(access, page, [row])
    # An admin may only mark a row as deleted, and go on listing it.
    is_done = logged_ids(access, saved) or not access.admin.get_object(page.request, str(row.pk))
    if not is_done or page.response.status_code >= 400:
        refusal = access.refusal("delete this row", "delete", row.pk)
        raise ToolError(" ".join(["Nothing was deleted.", *(notes or [str(refusal)])]))
    return {"done": True, "messages": notes}


def confirm_deletion(
    access: ModelAccess, rows: list[Any], findings: Any, consent: Consent
) -> Json | None:
    """`findings` are those of the admin's `get_deleted_objects`.

    Its own list names every row, a user's tokens too. Ours counts them all, and names only those
    that the user may see here.
    """
    _, counts, lacking, protected = findings
    if lacking:
        kinds = ", ".join(sorted(map(str, lacking)))
        raise ToolError(f"This would delete rows that you may not delete: {kinds}.")
    collector = _collected(access, rows)
    if protected:
        lines = [
            _line(access, model._meta.verbose_name_plural, len(found), found)
            for model, found in _by_model(collector.protected).items()
        ]
        raise ToolError(
            "\n".join(["This cannot be deleted, as other rows need it.", *sorted(lines)])
        )
    collected = {str(m._meta.verbose_name_plural): r for m, r in collector.model_objs.items()}
    lines = [
        _line(access, name, count, list(collected.get(str(name), ())))
        for name, count in dict(counts).items()
    ]
    question = f"Delete {access.label} {row_names(access.site, rows, len(rows))}?"
    preview = "\n".join([question, "In all, this deletes:", *sorted(lines)])
    return consent.pending(preview, _ids(collector))


def confirm_inline_deletion(
    access: ModelAccess, rows: list[Any], values: Json, consent: Consent
) -> Json | None:
    """The admin shows no cascades for the rows of an inline, so we count only the visible ones."""
    lines = ["Save this change? It deletes these rows, and all that depends on them:"]
    for model, found in _by_model(rows).items():
        lines += [
            f"- {model._meta.verbose_name_plural}: {row_names(access.site, found, len(found))}"
        ]
    collector = _collected(access, rows)
    for model, found in collector.model_objs.items():
        if visible := _visible(access, [each for each in found if each not in rows]):
            lines += [_line(access, model._meta.verbose_name_plural, len(visible), visible)]
    return consent.pending("\n".join(lines), _ids(collector), values)


def _by_model(rows: Iterable[Any]) -> dict[Any, list[Any]]:
    by_model = defaultdict(list)
    for row in rows:
        by_model[type(row)].append(row)
    return by_model


def _collected(access: ModelAccess, rows: list[Any]) -> Any:
    collector = NestedObjects(using=router.db_for_write(access.model))
    for alike in _by_model(rows).values():
        collector.collect(alike)
    return collector


def _ids(collector: Any) -> list[str]:
    found = collector.model_objs.items()
    return sorted(f"{model._meta.label} {row.pk}" for model, rows in found for row in rows)


def _visible(access: ModelAccess, rows: list[Any]) -> list[Any]:
    related = access.site.viewable(type(rows[0])) if rows else None
    ids = sorted(row.pk for row in rows)[:_MOST_LOOKED_UP]
    return list(related.rows.filter(pk__in=ids).order_by("pk")) if related else []


def _line(access: ModelAccess, name: Any, count: int, rows: list[Any]) -> str:
    visible = _visible(access, rows)
    names = f": {row_names(access.site, visible, count)}" if visible else ""
    return f"- {name} ({count}){names}"
