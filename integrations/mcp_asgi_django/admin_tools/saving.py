"""`admin_create` and `admin_update`: post the admin's own page, and see what became of it."""

from collections.abc import Iterator
from typing import Any

from django.contrib import messages
from django.core.exceptions import NON_FIELD_ERRORS

from mcp_asgi import ToolError
from mcp_asgi.host import Json
from mcp_asgi_django.admin_tools.access import ModelAccess
from mcp_asgi_django.admin_tools.change_page import ChangePage
from mcp_asgi_django.admin_tools.confirming import Consent
from mcp_asgi_django.admin_tools.deleting import confirm_inline_deletion
from mcp_asgi_django.admin_tools.form_data import FormData
from mcp_asgi_django.admin_tools.outcomes import logged_ids, said, watching_saves
from mcp_asgi_django.admin_tools.pages import Page
from mcp_asgi_django.admin_tools.rows import plain, redact, whole_row


def create(access: ModelAccess, values: Json) -> Json:
    if (page := access.change_page()) is None:
        raise access.refusal(f"add a {access.label}", "add")
    return _post(access, _filled(access, page, values), [page.main.instance], "add")


def update(access: ModelAccess, id: Any, values: Json, consent: Consent) -> Json:
    row = access.find(id)
    access.lock([row])
    page = access.change_page(row.pk)
    if page is None or not access.admin.has_change_permission(access.request, row):
        raise access.refusal("change this row", "change", row.pk)
    if not values:
        raise ToolError("values is empty, so there is nothing to change.")
    rows = [row, *(form.instance for each in page.formsets for form in each.initial_forms)]
    filled = _filled(access, page, values)
    if filled.deleted and (
        pending := confirm_inline_deletion(access, filled.deleted, values, consent)
    ):
        return pending
    return _post(access, filled, rows, "change", row.pk)


def _filled(access: ModelAccess, page: ChangePage, values: Json) -> FormData:
    filled = FormData(access.site, page, values)
    if filled.problems:
        raise _not_saved(filled.problems)
    return filled


def _post(access: ModelAccess, filled: FormData, rows: list[Any], name: str, *id: Any) -> Json:
    with watching_saves() as saved:
        page = access.visit(name, *id, data=filled.data | {"_save": [""]}, files=filled.files)
    if problems := list(_errors(page, filled.places)):
        raise _not_saved(redact(access.site, problems, rows))
    own = [each for each in saved if isinstance(each, access.model._meta.concrete_model)]
    notes = said(access, page, [*rows, *own], above=messages.SUCCESS)
    ids = logged_ids(access, saved) or [each.pk for each in own]
    if not ids or page.response.status_code >= 400:
        raise _not_saved(notes or [str(access.refusal("save this", name, *id))])
    for repair in filled.repairs:
        repair()
    # The user may be allowed to add rows and not to see them, or have moved this one out of sight.
    pk = id[0] if id else access.model._meta.pk.to_python(ids[-1])
    result = whole_row(access, pk) or {"id": plain(pk)}
    return result | ({"_messages": notes} if notes else {})


def _not_saved(problems: list[str]) -> ToolError:
    return ToolError("\n- ".join(["Nothing was saved:", *problems[:50]]))


def _errors(page: Page, places: dict[str, str]) -> Iterator[str]:
    if "adminform" not in page.context:
        return
    yield from _form_errors(page.context["adminform"].form, "")
    for inline in page.context.get("inline_admin_formsets", []):
        formset = inline.formset
        for problem in formset.non_form_errors():
            yield f"{formset.prefix}: {plain(problem)}"
        for form in formset.forms:
            if form.prefix in places:
                yield from _form_errors(form, f"{places[form.prefix]}.")
            elif form.errors:  # The row may be one that these tools do not show.
                yield f"{formset.prefix}: A row that you left as it was is not valid."


def _form_errors(form: Any, place: str) -> Iterator[str]:
    for name, problems in form.errors.items():
        where = place.rstrip(".") if name == NON_FIELD_ERRORS else place + name
        yield (f"{where}: " if where else "") + " ".join(map(plain, problems))
