"""From a value in JSON to the text that a browser would post for it."""

from contextlib import suppress
from decimal import Decimal, InvalidOperation
from typing import Any

from django import forms
from django.forms.utils import to_current_timezone
from django.utils.dateparse import parse_date

from mcp_asgi_django.admin_tools.lookups import moment


def typed(field: Any, value: Any) -> Any:
    """JSON's form of a value is the same in every language, and the form's is not."""
    if isinstance(field, forms.JSONField) or value in (None, ""):
        return value
    takes_list = isinstance(field, forms.MultipleChoiceField | forms.MultiValueField)
    takes_list = takes_list or hasattr(field, "base_field")  # PostgreSQL's arrays have one.
    if isinstance(value, dict) or (isinstance(value, list) and not takes_list):
        raise ValueError("This takes a single value.")
    if isinstance(field, forms.BooleanField):
        if str(value).lower() not in ("true", "false", "1", "0"):
            raise ValueError("This takes true or false.")
        return str(value).lower() in ("true", "1")
    if isinstance(field, forms.SplitDateTimeField | forms.DateTimeField):
        return to_current_timezone(moment(str(value)))
    if isinstance(field, forms.DateField):
        if (date := parse_date(str(value))) is None:
            raise ValueError("Write a date as 2026-01-31.")
        return date
    if isinstance(field, forms.DecimalField | forms.FloatField) and field.localize:
        with suppress(InvalidOperation):
            return Decimal(str(value))
    return value


def as_posted(widget: Any, key: str, value: Any) -> dict[str, list[str]]:
    if isinstance(widget, forms.MultiWidget):
        parts: Any = value if isinstance(value, list | tuple) else widget.decompress(value)
        suffixes = widget.widgets_names  # type: ignore[attr-defined]
        data: dict[str, list[str]] = {}
        for each, suffix, part in zip(widget.widgets, suffixes, parts, strict=False):
            data |= as_posted(each, key + suffix, part)
        return data
    if isinstance(widget, forms.CheckboxInput):
        return {key: ["on"]} if widget.check_test(value) else {}
    shown = widget.format_value(value)
    if isinstance(widget, forms.SelectDateWidget):
        return {f"{key}_{part}": [str(number or "")] for part, number in shown.items()}
    texts = shown if isinstance(shown, list) else ["" if shown is None else shown]
    return {key: [str(each) for each in texts]}
