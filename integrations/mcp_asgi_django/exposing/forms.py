"""Django's forms and django-filter's sets as JSON Schemas, and the forms in a page's context."""

import html
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from django import forms
from django.utils.html import strip_tags
from django.utils.safestring import SafeString

from mcp_asgi.expose import FILE, Guess, has_base
from mcp_asgi.host import Json

MAX_CHOICES = 50

# A subclass stands before its base.
_TYPES: dict[Any, Json] = {
    forms.FileField: FILE,
    forms.BooleanField: {"type": "boolean"},
    forms.FloatField: {"type": "number"},
    forms.DecimalField: {"type": "number"},
    forms.IntegerField: {"type": "integer"},
    forms.DateTimeField: {"type": "string", "format": "date-time"},
    forms.DateField: {"type": "string", "format": "date"},
    forms.JSONField: {},
}
_LIMITS = {"min_value": "minimum", "max_value": "maximum", "max_length": "maxLength"}


def is_form(value: object) -> bool:
    return has_base(value, "django", "BaseForm")


def read_model(model: Any) -> Guess | None:
    """Only the class is read, because a form may need a request or query the database."""
    if has_base(model, "django_filters", "BaseFilterSet"):
        return _from_fields(dict(_filter_fields(model)), is_html_form=False)
    if not is_form(model):
        return None
    prefix = f"{model.prefix}-" if model.prefix else ""
    return _from_fields({prefix + name: it for name, it in model.base_fields.items()}, True)


def _filter_fields(filterset: Any) -> Iterator[tuple[str, Any]]:
    for name, each in filterset.base_filters.items():
        # Such choices come from the request or the database.
        needs_data = callable(each.extra.get("queryset")) or "AllValues" in type(each).__name__
        yield name, forms.CharField(required=False) if needs_data else each.field


def _from_fields(fields: Mapping[str, Any], is_html_form: bool) -> Guess:
    guess = Guess({"type": "object", "properties": {}, "required": []}, {}, is_html_form)
    for name, field in fields.items():
        if field.disabled:
            continue
        if isinstance(field.widget, forms.MultiWidget | forms.SelectDateWidget):
            parts = field.widget.get_context(name, None, {})["widget"]["subwidgets"]
            guess.schema["properties"] |= {part["name"]: {"type": "string"} for part in parts}
            continue
        schema = guess.schema["properties"][name] = _schema_of(field)
        if has_base(field, "django_filters", "BaseCSVField"):
            guess.styles[name] = "commas"
        elif not schema.keys() & {"type", "enum"}:
            guess.styles[name] = "json"
        if field.required:
            guess.schema["required"].append(name)
    return guess


def _schema_of(field: Any) -> Json:
    schema = dict(
        next((it for cls, it in _TYPES.items() if isinstance(field, cls)), {"type": "string"})
    )
    notes = [plain_text(field.help_text)] if field.help_text else []
    if isinstance(field, forms.ModelChoiceField):
        if field.queryset is not None:
            meta = field.queryset.model._meta
            notes.append(f"The {meta.verbose_name}'s {field.to_field_name or 'id'}.")
    elif choices := _choices(field):
        schema["enum"] = choices if field.required or "" in choices else [*choices, ""]
    for name, keyword in _LIMITS.items():
        if isinstance(limit := getattr(field, name, None), int | float):
            schema[keyword] = limit
    is_list = isinstance(field, forms.MultipleChoiceField | forms.ModelMultipleChoiceField)
    is_list |= has_base(field, "django_filters", "BaseCSVField")
    if is_list or getattr(field.widget, "allow_multiple_selected", False):
        schema = {"type": "array", "items": schema}
    return schema | ({"description": " ".join(notes)} if notes else {})


def _choices(field: Any) -> list[str]:
    """Choices that a function gives may differ from one request to the next."""
    choices = getattr(field, "choices", None)
    choices = getattr(choices, "choices", choices)  # django-filter wraps them.
    if not isinstance(choices, list | tuple):
        return []
    groups = (it if isinstance(it, list | tuple) else [(value, it)] for value, it in choices)
    values = [str(value) for group in groups for value, _ in group]
    return values if len(values) <= MAX_CHOICES and any(values) else []


def declared_by(view: Any) -> Any:
    """The form of one of Django's generic views, with the view's prefix, if it needs no request."""
    form = view.form_class
    with suppress(Exception):
        form = view.get_form_class()
    if not is_form(form):
        return None
    return type(form.__name__, (form,), {"prefix": view.prefix}) if view.prefix else form


def filters_declared_by(view: Any) -> Any:
    if has_base(view, "django_filters", "FilterMixin"):
        with suppress(Exception):  # It may need a request.
            return view.get_filterset_class()
    return None


def plain_text(text: object) -> str:
    """Only a safe string is HTML. Any other may have a user's angle brackets."""
    text = text if isinstance(text, str) else str(text)
    return (
        " ".join(html.unescape(strip_tags(text)).split()) if isinstance(text, SafeString) else text
    )


def _forms_in(value: Any) -> Iterator[Any]:
    """Yield forms and formsets. `isinstance` would evaluate the lazy objects of a context."""
    kind = type(value)
    if issubclass(kind, forms.BaseFormSet):
        yield value
        yield from value.forms
    elif issubclass(kind, forms.BaseForm):
        yield value
    elif kind in (list, tuple):
        for item in value:
            yield from _forms_in(item)
    elif has_base(kind, "django", "AdminForm", "InlineAdminFormSet"):
        for name in ("form", "formset"):  # The admin wraps its forms.
            yield from _forms_in(getattr(value, "__dict__", {}).get(name))


def errors_in(context: Mapping[str, Any]) -> dict[str, list[str]]:
    """The errors of every form and formset on a page, by the names of their inputs."""
    errors: dict[Any, Any] = {}
    for form in _forms_in(list(context.values())):
        if isinstance(form, forms.BaseFormSet):
            errors[form.prefix] = list(form.non_form_errors()) if form.is_bound else []
        else:
            errors |= {form.add_prefix(name): list(found) for name, found in form.errors.items()}
    return {name: list(map(plain_text, found)) for name, found in errors.items() if found}


def rendered_fields(context: Mapping[str, Any]) -> str:
    form = context.get("form")
    return "".join(map(str, form)) if isinstance(form, forms.BaseForm) else ""
