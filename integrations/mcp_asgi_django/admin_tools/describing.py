"""`admin_describe`: what a client must know to query and to fill in one model."""

import re
from collections.abc import Iterable
from itertools import islice
from typing import Any

from django import forms
from django.contrib.admin import RelatedFieldListFilter
from django.contrib.admin.widgets import AutocompleteMixin
from django.forms.widgets import ChoiceWidget
from django.utils.choices import flatten_choices

from mcp_asgi.host import Json
from mcp_asgi_django.admin_tools import actions, lookups, searching
from mcp_asgi_django.admin_tools.access import ModelAccess, SiteAccess
from mcp_asgi_django.admin_tools.change_page import ChangePage, PageForm, widget_of
from mcp_asgi_django.admin_tools.exposure import field_of
from mcp_asgi_django.admin_tools.form_data import choices_of
from mcp_asgi_django.admin_tools.rows import label_of, plain, redact, shortened, text_of

_MOST_CHOICES, _MOST_RELATED = 300, 25


def overview(access: ModelAccess) -> Json:
    name = str(access.model._meta.verbose_name_plural)
    return {"model": access.label, "name": name, "can": access.can}


def describe(access: ModelAccess, id: Any) -> Json:
    pages = {
        "update": access.sample_page if id is None else access.change_page(access.find(id).pk),
        "create": access.change_page() if "create" in access.can else None,
    }
    fields: dict[str, Json] = {}
    result = overview(access) | {"url": access.link("changelist"), "fields": fields}
    if access.list_page:
        for name in access.field_names():
            fields[name] = _model_field(access.field(name)) | {"query": True}
        for name in access.columns.keys() - fields.keys() - {"__str__"}:
            fields[name] = {"type": "computed"}
            fields[name] |= {"sort": True} if searching.column_order(access, name) else {}
        result |= _list(access)
    for verb, page in pages.items():
        if page:
            _add_form(access.site, fields, page.main, verb if verb in access.can else None)
            _add_inlines(access, result, page)
    return result


def _add_inlines(access: ModelAccess, result: Json, page: ChangePage) -> None:
    for name, inline in page.inlines.items():
        can = inline.can if access.model in access.exposure.writable else []
        described = result.setdefault("inlines", {}).setdefault(name, {"can": can, "fields": {}})
        for verb, form in (("update", next(iter(inline.rows), None)), ("create", inline.blank)):
            if form:
                _add_form(access.site, described["fields"], form, verb if verb in can else None)


def _add_form(site: SiteAccess, fields: dict[str, Json], form: PageForm, verb: str | None) -> None:
    for name in dict.fromkeys([*form.shown, *(form.editable if verb else ())]):
        column, field = field_of(form.model, name), form.form.fields.get(name)
        fallback = {"type": _type(field) if field else "computed"}
        described = fields.setdefault(name, _model_field(column) if column else fallback)
        if verb and name in form.editable and verb not in described.get("set", ()):
            described |= _form_field(site, field) | {"set": [*described.get("set", ()), verb]}
            if verb == "create" and name in form.shown and not described.get("to"):
                default = form.form[name].initial
                described |= {} if default in (None, "") else {"default": plain(default)}


def _type(field: Any) -> str:
    """Turn PositiveIntegerField into "positive integer", and so on."""
    name = type(field).__name__.removesuffix("Field")
    return re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()


def _model_field(field: Any) -> Json:
    if field.related_model:
        kind = "list of ids" if lookups.is_many(field) else "id"
        return {"type": kind, "to": field.related_model._meta.label_lower}
    return {"type": _type(field)} | _choices(getattr(field, "flatchoices", ()), _MOST_CHOICES)


def _form_field(site: SiteAccess, field: Any) -> Json:
    described = {
        "required": field.required,
        "max_length": getattr(field, "max_length", None),
        "help": not hasattr(field, "queryset") and shortened(text_of(field.help_text)),
    }
    widget = widget_of(field)
    if isinstance(field, forms.ModelChoiceField):
        # The admin lists the choices of a select, but not those of a raw id or an autocomplete.
        if isinstance(widget, ChoiceWidget) and not isinstance(widget, AutocompleteMixin):
            rows = choices_of(site, field)[: _MOST_RELATED + 1]
            pairs = ((r.pk, redact(site, plain(field.label_from_instance(r)), [r])) for r in rows)
            described |= _choices(pairs, _MOST_RELATED)
    elif isinstance(field, forms.ChoiceField):
        described |= _choices(flatten_choices(field.choices), _MOST_CHOICES)  # type: ignore[arg-type]
    return {key: value for key, value in described.items() if value}


def _choices(pairs: Iterable[Any], most: int) -> Json:
    given = (pair for pair in pairs if len(pair) == 2 and pair[0] not in (None, ""))
    first = list(islice(given, most + 1))
    choices = {str(plain(value)): shortened(plain(label)) for value, label in first[:most]}
    more = {"more_choices": True} if len(first) > most else {}
    return {"choices": choices, **more} if choices else {}


def _list(access: ModelAccess) -> Json:
    offered = actions.offered_actions(access)
    extra = actions.extra_fields(access) if offered else {}
    described = {
        "columns": ["_label" if name == "__str__" else name for name in access.columns],
        "search": [name.lstrip("^=@") for name in searching.search_fields(access)],
        "lookups": lookups.LOOKUPS,
        "list_filters": [_list_filter(access, spec) for spec in searching.list_filters(access)],
        "actions": offered,
        "action_values": {
            name: {"type": _type(field)} | _form_field(access.site, field)
            for name, field in extra.items()
        },
    }
    return {key: value for key, value in described.items() if value}


def _list_filter(access: ModelAccess, spec: Any) -> Json:
    described = {"title": plain(spec.title), "filters": list(spec.expected_parameters())}
    if isinstance(spec, RelatedFieldListFilter):  # It lists rows from outside their own admin.
        site, target = access.site, spec.field.target_field.name  # type: ignore[attr-defined]
        ids = [id for id, _ in islice(spec.lookup_choices, 500)]
        rows = site.scope(spec.field.related_model).filter((f"{target}__in", ids))
        pairs = ((getattr(row, target), label_of(site, row)) for row in rows)
        return described | _choices(pairs, _MOST_RELATED)
    if hasattr(spec, "field"):
        return described | _choices(getattr(spec.field, "flatchoices", ()), _MOST_CHOICES)
    return described | _choices(getattr(spec, "lookup_choices", ()), _MOST_CHOICES)
