"""An add or change page: which fields it shows, and which it lets this user set."""

import datetime
from collections.abc import Iterable
from functools import cached_property
from typing import Any

from django import forms
from django.contrib.admin.utils import flatten_fieldsets

from mcp_asgi_django.admin_tools.exposure import Exposure
from mcp_asgi_django.admin_tools.pages import Page


def by_name(items: Iterable[Any]) -> dict[str, Any]:
    """The admin takes functions as well as names, in `list_display` and in fieldsets."""
    names: dict[str, Any] = {}
    for item in items:
        name = item if isinstance(item, str) else item.__name__
        names[name if names.get(name, item) == item else f"{name}_{len(names)}"] = item
    return names


def widget_of(field: Any) -> Any:
    """The admin wraps the widgets of related fields, to put links beside them."""
    return getattr(field.widget, "widget", field.widget)


class PageForm:
    """The page's main form, or one row of an inline."""

    def __init__(self, exposure: Exposure, admin_form: Any, parent_field: str = "") -> None:
        self.form, self.admin = admin_form.form, admin_form.model_admin
        self.instance, self.model = self.form.instance, self.admin.model
        self.shown: dict[str, Any] = {}
        self.inputs: set[str] = set()  # The fields that are not drawn as read-only.
        self.editable: list[str] = []
        is_new = self.instance._state.adding
        for name, item in by_name(flatten_fieldsets(admin_form.fieldsets)).items():
            field = self.form.fields.get(name)
            widget = field and widget_of(field)
            if name == parent_field or exposure.is_hidden(self.model, name):
                continue
            if widget and widget.is_hidden:
                continue
            is_secret = exposure.is_withheld(self.model, name) or _conceals(widget)
            if not is_secret:
                self.shown[name] = item
            if field and item not in admin_form.readonly_fields:
                self.inputs.add(name)
                # Saving a row under another primary key would make a copy of it.
                is_fixed = is_secret or name == self.model._meta.pk.name
                if not field.disabled and (is_new or not is_fixed):
                    self.editable.append(name)

    def initial(self, name: str) -> Any:
        """The value in the form, which may have masked the row's own."""
        bound = self.form[name]
        if isinstance(bound.field, forms.ModelChoiceField):
            return bound.value()
        exact = self.form.initial.get(name)  # The form drops a time's microseconds.
        is_time = isinstance(exact, datetime.datetime | datetime.time)
        return exact if is_time and exact.replace(microsecond=0) == bound.initial else bound.initial


def _conceals(widget: Any) -> bool:
    """Django marks the widget for password hashes as `read_only`."""
    return isinstance(widget, forms.PasswordInput) or getattr(widget, "read_only", False)


class Inline:
    def __init__(self, exposure: Exposure, admin_formset: Any) -> None:
        self.formset, self.model = admin_formset.formset, admin_formset.opts.model
        parent = getattr(getattr(self.formset, "fk", None), "name", "")
        page_forms = [PageForm(exposure, each, parent) for each in admin_formset]
        may_view = admin_formset.has_view_permission or admin_formset.has_change_permission
        self.rows = page_forms[: self.formset.initial_form_count()] if may_view else []
        # A model with an admin of its own must be named. Any other is part of its parent.
        is_part = not exposure.site.is_registered(self.model)
        has_secret_id = exposure.is_withheld(self.model, self.model._meta.pk.name)
        self.is_readable = (is_part or self.model in exposure.readable) and not has_secret_id
        allowed = {
            "create": admin_formset.has_add_permission,
            "update": admin_formset.has_change_permission,
            "delete": admin_formset.has_delete_permission and self.formset.can_delete,
        }
        is_writable = is_part or self.model in exposure.writable
        self.can = [verb for verb, yes in allowed.items() if yes and is_writable]
        self.blank = page_forms[-1] if "create" in self.can else None


class ChangePage:
    def __init__(self, exposure: Exposure, page: Page) -> None:
        self._exposure = exposure
        self.main = PageForm(exposure, page.context["adminform"])
        self._admin_formsets = page.context.get("inline_admin_formsets", [])
        self.formsets = [each.formset for each in self._admin_formsets]

    @cached_property
    def inlines(self) -> dict[str, Inline]:
        inlines = (Inline(self._exposure, each) for each in self._admin_formsets)
        return {each.formset.prefix: each for each in inlines if each.is_readable}
