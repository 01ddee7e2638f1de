"""Rows as compact JSON, in a number of queries that does not depend on how many there are."""

import datetime
import json
import math
from collections.abc import Iterable, Iterator
from html import unescape
from typing import Any

from django.contrib.admin.utils import lookup_field
from django.core.exceptions import ObjectDoesNotExist
from django.db import models
from django.utils import timezone
from django.utils.html import strip_tags

from mcp_asgi.host import Json
from mcp_asgi_django.admin_tools.access import ModelAccess, SiteAccess
from mcp_asgi_django.admin_tools.change_page import PageForm
from mcp_asgi_django.admin_tools.exposure import field_of

MOST_ROWS = 200
_SHORT_TEXT, _SHORT_LIST = 200, 10
# A short value could be found by guessing: send many, and see which one comes back blanked.
_SHORTEST_SECRET = 16
_DEPTH = 3


def plain(value: Any) -> Any:
    """A value as JSON. Text that is marked as HTML loses its tags."""
    if isinstance(value, models.Choices):
        return plain(value.value)
    if value is None or isinstance(value, bool | int):
        return value
    if isinstance(value, float) and math.isfinite(value):
        return value
    if isinstance(value, datetime.datetime) and timezone.is_aware(value):
        value = timezone.localtime(value)
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, dict):
        return {str(key): plain(each) for key, each in value.items()}
    if isinstance(value, models.Manager):
        value = value.all()
    if isinstance(value, list | tuple | models.QuerySet):
        return [plain(each) for each in value]
    if isinstance(value, bytes | memoryview):
        return f"({len(value)} bytes)"
    return text_of(value) if hasattr(value, "__html__") else str(value)


def text_of(html: Any) -> str:
    return " ".join(unescape(strip_tags(str(html).replace("<br", " <br"))).split())


def redact(site: SiteAccess, value: Any, rows: Iterable[Any]) -> Any:
    """Blank the rows' secrets in what the site's code wrote: a token's `__str__` is the token."""
    if isinstance(value, dict):
        return {key: redact(site, each, rows) for key, each in value.items()}
    if isinstance(value, list):
        return [redact(site, each, rows) for each in value]
    if isinstance(value, str) and len(value) >= _SHORTEST_SECRET:
        for row in rows:
            for each in (row, *(related for _, related in _followed(row))):
                for name in site.exposure.withheld_columns(type(each)):
                    if len(secret := str(vars(each).get(name) or "")) >= _SHORTEST_SECRET:
                        value = value.replace(secret, "[hidden]")
    return value


def label_of(site: SiteAccess, row: Any) -> str:
    return str(redact(site, plain(str(row)), [row]))


def references(site: SiteAccess, rows: Iterable[Any]) -> list[Json]:
    return [{"id": plain(row.pk), "label": label_of(site, row)} for row in _batched(list(rows))]


def _followed(row: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The related objects that have been loaded for a row, with their paths."""
    for name, related in list(row._state.fields_cache.items()):
        if related is not None and hasattr(type(row), name):
            yield prefix + name, related
            # Beyond a generic key, a path would not fit the other rows.
            has_one_model = getattr(field_of(row, name), "related_model", None) is type(related)
            if has_one_model and prefix.count("__") + 1 < _DEPTH:
                yield from _followed(related, f"{prefix}{name}__")


def _batched(rows: list[Any]) -> Iterator[Any]:
    """Yield the rows. A relation that a label or column follows for one is then loaded for all."""
    loaded: set[str] = set()
    for row in rows:
        yield row
        if new := {path for path, _ in _followed(row)} - loaded:
            alike = [each for each in rows if type(each) is type(row)]
            models.prefetch_related_objects(alike, *sorted(new))
            loaded |= new


def _relation(model: Any, name: str) -> Any:
    field = field_of(model, name)
    is_relation = isinstance(field, models.ForeignKey | models.ManyToManyField)
    return field if is_relation and field.name == name else None


def _related(site: SiteAccess, admin: Any, rows: list[Any], field: Any) -> list[Any]:
    """For each row, the field's objects. One outside its own admin's queryset gets no label."""
    attribute = f"mcp_{field.name}"
    scope = site.scope(field.related_model)
    models.prefetch_related_objects(rows, models.Prefetch(field.name, scope, attribute))
    found = [vars(row).pop(attribute) for row in rows]  # Some models copy all their attributes.
    lists = found if field.many_to_many else [[each] if each else [] for each in found]
    distinct = {each.pk: each for members in lists for each in members}
    named = dict(zip(distinct, references(site, distinct.values()), strict=True))
    if field.many_to_many:
        if field.name in admin.raw_id_fields and not site.viewable(field.related_model):
            named = {id: {"id": plain(id)} for id in named}  # That widget shows no labels.
        return [[named[each.pk] for each in members] for members in lists]
    ids = (getattr(row, field.attname) for row in rows)
    return [
        named[each.pk] if each else None if id is None else {"id": plain(id)}
        for each, id in zip(found, ids, strict=True)
    ]


def _table(site: SiteAccess, admin: Any, rows: list[Any], columns: Json) -> list[Json]:
    related = {
        name: _related(site, admin, rows, field)
        for name in columns
        if (field := _relation(admin.model, name))
    }
    table = []
    for index, row in enumerate(_batched(rows)):
        cells = {"id": plain(row.pk)}
        for name, item in columns.items():
            value = related[name][index] if name in related else _cell(site, admin, row, item)
            cells.setdefault("_label" if name == "__str__" else name, value)
        table.append(cells)
    return table


def _cell(site: SiteAccess, admin: Any, row: Any, item: Any) -> Any:
    try:
        field, _, value = lookup_field(item, row, admin)
    except AttributeError, ValueError, ObjectDoesNotExist:  # The admin shows these as empty.
        return None
    # A field's own value stays whole, because it may be sent back in an update.
    is_own = field is not None and not field.is_relation
    return plain(value) if is_own else redact(site, plain(value), [row])


def listed(access: ModelAccess, rows: list[Any], columns: Json) -> list[Json]:
    table = _table(access.site, access.changelist.model_admin, rows, columns)
    return [
        {name: value if name == "id" else shortened(value) for name, value in cells.items()}
        | {"_url": access.link("change", row.pk)}
        for row, cells in zip(rows, table, strict=True)
    ]


def shortened(value: Any) -> Any:
    if isinstance(value, list) and len(value) > _SHORT_LIST:
        return [*map(shortened, value[:_SHORT_LIST]), f"… and {len(value) - _SHORT_LIST} more"]
    if isinstance(value, list):
        return [shortened(each) for each in value]
    if isinstance(value, dict) and value.keys() <= {"id", "label"}:
        return value | ({"label": shortened(value["label"])} if "label" in value else {})
    text = json.dumps(value, ensure_ascii=False) if isinstance(value, dict) else value
    return text[:_SHORT_TEXT] + "…" if isinstance(text, str) and len(text) > _SHORT_TEXT else value


def from_forms(site: SiteAccess, forms: list[PageForm]) -> list[Json]:
    """The rows of one model as their forms show them."""
    if not forms:
        return []
    # The rows of an inline share their fieldsets, but each form may conceal fields of its own.
    columns = {"__str__": "__str__"} | {k: v for form in forms for k, v in form.shown.items()}
    table = _table(site, forms[0].admin, [form.instance for form in forms], columns)
    for form, cells in zip(forms, table, strict=True):
        for name in columns.keys() - {"__str__", "id"}:
            if name not in form.shown:
                del cells[name]
            elif name in form.inputs and not _relation(form.model, name):
                cells[name] = plain(form.initial(name))
    return table


def whole_row(access: ModelAccess, id: Any) -> Json | None:
    """All that a row's page shows, or None if this user cannot open it."""
    if (page := access.change_page(id)) is None:
        return None
    [row] = from_forms(access.site, [page.main])
    for name, inline in page.inlines.items():
        row[name] = from_forms(access.site, inline.rows[:MOST_ROWS])
        if len(inline.rows) > MOST_ROWS:
            row[name].append(f"… and {len(inline.rows) - MOST_ROWS} more")
    return row | {"_url": access.link("change", id)}
