"""Fill in a change page as a browser would: the values given, and the rest as they stand."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import pydantic
from django import forms
from django.core.exceptions import ValidationError
from django.core.files.uploadedfile import SimpleUploadedFile
from django.db import models
from django.utils.datastructures import MultiValueDict

from mcp_asgi import Upload
from mcp_asgi.host import Json
from mcp_asgi_django.admin_tools.access import SiteAccess, unknown
from mcp_asgi_django.admin_tools.change_page import ChangePage, Inline, PageForm, widget_of
from mcp_asgi_django.admin_tools.exposure import field_of
from mcp_asgi_django.admin_tools.lookups import id_in, with_ids
from mcp_asgi_django.admin_tools.widgets import as_posted, typed

_UPLOAD = pydantic.TypeAdapter(Upload)


def choices_of(site: SiteAccess, field: Any) -> Any:
    """The rows that a related field accepts, and that their own admin would list."""
    rows = field.queryset
    if not site.site.is_registered(rows.model):
        return rows
    return rows.filter(pk__in=site.scope(rows.model).values("pk"))


class FormData:
    def __init__(self, site: SiteAccess, page: ChangePage, values: Json) -> None:
        self.data: dict[str, list[str]] = {}
        self.files: dict[str, list[Any]] = {}
        self.problems: list[str] = []
        self.places: dict[str, str] = {}  # By a form's prefix, where its errors belong.
        self.repairs: list[Callable[[], None]] = []  # To run once the admin has saved.
        self.deleted: list[Any] = []  # Rows of inlines.
        self._site = site
        inlines = {name: inline for name, inline in page.inlines.items() if inline.can}
        own = {name: value for name, value in values.items() if name not in inlines}
        self._fill(page.main.form, self._allowed(page.main, own, "", list(inlines)))
        for formset in page.formsets:
            name = formset.prefix
            given = values.get(name, []) if name in inlines else []
            self._fill_inline(formset, inlines.get(name), given)

    def _allowed(self, form: PageForm, values: Json, place: str, others: list[str]) -> Json:
        for name in values:
            if name not in form.editable:
                error = unknown("a field that you can set", name, [*form.editable, *others])
                self.problems.append(f"{place}{name[:100]}: {error}")
        return {name: value for name, value in values.items() if name in form.editable}

    def _fill_inline(self, formset: Any, inline: Inline | None, given: Any) -> None:
        name, count = formset.prefix, formset.initial_form_count()
        if not isinstance(given, list) or not all(isinstance(row, dict) for row in given):
            self.problems.append(f"{name}: This takes a list of objects.")
            given = []
        changes: dict[str, Json] = {}
        total, deleted = count, []
        for index, row in enumerate(given):
            assert inline is not None
            place, values = f"{name}[{index}]", dict(row)
            id, is_deleted = values.pop("id", None), values.pop("DELETE", False)
            verb = "delete" if is_deleted else "create" if id is None else "update"
            existing = (each for each in inline.rows if str(each.instance.pk) == str(id))
            form = inline.blank if verb == "create" else next(existing, None)
            if not isinstance(is_deleted, bool):
                self.problems.append(f"{place}.DELETE: This takes true or false.")
            elif verb not in inline.can:
                self.problems.append(f"{place}: You cannot {verb} these rows.")
            elif form is None or form.form.prefix in changes:
                self.problems.append(f"{place}: Its id is not among these rows, or comes twice.")
            else:
                prefix = formset.add_prefix(total) if verb == "create" else form.form.prefix
                self.places[prefix] = place
                values = self._allowed(form, values, f"{place}.", [])
                if verb == "create":
                    self._fill_new(form.form, values, prefix)
                    total += 1
                else:
                    changes[prefix] = values | ({"DELETE": True} if is_deleted else {})
                    deleted += [form.instance] if is_deleted else []
        for each in formset.initial_forms:
            self._fill(each, changes.get(each.prefix, {}))
        if (
            total > count and total - len(deleted) > formset.max_num
        ):  # The admin leaves this to scripts.
            self.problems.append(f"{name}: There can be up to {formset.max_num} of these.")
        self.deleted += deleted
        self.data[f"{name}-TOTAL_FORMS"] = [str(total)]
        self.data[f"{name}-INITIAL_FORMS"] = [str(count)]

    def _fill_new(self, blank: Any, values: Json, prefix: str) -> None:
        before = len(self.problems)
        self._fill(blank, values, prefix)
        changed = (
            blank.fields[name].has_changed(blank[name].initial, self._sent(blank[name], prefix))
            for name in values
        )
        if len(self.problems) == before and not any(changed):
            place = self.places[prefix]
            self.problems.append(f"{place}: The admin skips a new row that has only its defaults.")

    def _fill(self, form: Any, values: Json, prefix: str | None = None) -> None:
        prefix = prefix or form.prefix
        for bound in form:
            field, key = bound.field, _key(prefix, bound.name)
            if field.show_hidden_initial:
                self.data |= as_posted(field.hidden_widget(), f"initial-{key}", bound.value())
            try:
                if bound.name in values:
                    self._set(bound, key, values[bound.name])
                else:
                    self._keep(bound, key, prefix)
            except ValueError as error:
                place = f"{self.places[prefix]}." if prefix in self.places else ""
                self.problems.append(f"{place}{bound.name}: {error}")

    def _set(self, bound: Any, key: str, value: Any) -> None:
        field = bound.field
        if isinstance(field, forms.FileField):
            self._set_file(bound, key, value)
            return
        if isinstance(field, forms.ModelMultipleChoiceField):
            ids = value if isinstance(value, list) else [] if value is None else [value]
            value = self._chosen(bound, ids) + self._unseen_members(bound)
        elif isinstance(field, forms.ModelChoiceField) and value not in (None, ""):
            [value] = self._chosen(bound, [value])
        else:
            value = typed(field, value)
        self.data |= as_posted(widget_of(field), key, field.prepare_value(value))

    def _set_file(self, bound: Any, key: str, value: Any) -> None:
        if value is None and bound.field.required:
            raise ValueError("This field is required.")
        if value is None:
            self.data[f"{key}-clear"] = ["on"]
            return
        try:
            upload = _UPLOAD.validate_python(value)
        except pydantic.ValidationError:
            raise ValueError('Send a file as {"name", "base64"} or {"name", "text"}.') from None
        self.files[key] = [SimpleUploadedFile(upload.name, upload.read(), upload.content_type)]

    def _chosen(self, bound: Any, given: list[Any]) -> list[Any]:
        """A row that the user cannot see gets the same answer as one that does not exist."""
        field, ids = bound.field, [str(id_in(each)) for each in given]
        is_single = not isinstance(field, forms.ModelMultipleChoiceField)
        found = {str(bound.value()): bound.value()} if is_single else {}  # It may stay as it is.
        found |= with_ids(choices_of(self._site, field), ids)
        if missing := [id for id in ids if id not in found]:
            raise ValueError(f"{missing[0][:100]!r} is not the id of one of the choices.")
        return [found[id] for id in ids]

    def _unseen_members(self, bound: Any) -> list[Any]:
        """Members that the user cannot see stay. Return those that the form will accept."""
        members, accepted = self._members(bound)
        seen = choices_of(self._site, bound.field).filter(pk__in=[each.pk for each in members])
        seen_ids = set(seen.values_list("pk", flat=True))
        return [each for each in accepted if each.pk not in seen_ids]

    def _members(self, bound: Any) -> tuple[list[Any], list[Any]]:
        """A relation's members, and those of them that the form offers. It drops the others."""
        row = bound.form.instance
        if row._state.adding or not isinstance(field_of(row, bound.name), models.ManyToManyField):
            return [], []
        manager = getattr(row, bound.name)
        members = list(manager.all())
        accepted = list(bound.field.queryset.filter(pk__in=[each.pk for each in members]))
        if dropped := set(members) - set(accepted):
            self.repairs.append(partial(_add_back, row, manager, dropped))
        return members, accepted

    def _keep(self, bound: Any, key: str, prefix: str | None) -> None:
        field, row, value = bound.field, bound.form.instance, bound.value()
        widget = widget_of(field)
        if field.disabled or isinstance(field, forms.FileField):
            return
        if isinstance(field, forms.ModelMultipleChoiceField):
            members, accepted = self._members(bound)
            value = field.prepare_value(accepted) if members else value
        elif isinstance(widget, forms.PasswordInput) and not widget.render_value:
            value = None
        self.data |= as_posted(widget, key, value)
        column = field_of(row, bound.name)
        if column and not column.is_relation and not row._state.adding:
            # A form drops microseconds, outer spaces and concealed values, though nobody typed.
            with suppress(ValidationError):
                cleaned, before = field.clean(self._sent(bound, prefix)), getattr(row, column.name)
                if cleaned != before:
                    self.repairs.append(partial(_put_back, row, column.name, cleaned, before))

    def _sent(self, bound: Any, prefix: str | None) -> Any:
        data, files = MultiValueDict(self.data), MultiValueDict(self.files)
        return bound.field.widget.value_from_datadict(data, files, _key(prefix, bound.name))


def _key(prefix: str | None, name: str) -> str:
    return f"{prefix}-{name}" if prefix else name


def _stored(row: Any) -> Any:
    return type(row)._base_manager.using(row._state.db).filter(pk=row.pk)


def _put_back(row: Any, name: str, cleaned: Any, before: Any) -> None:
    """Undo what the form alone did. Any other value is the work of the site's own code."""
    if list(_stored(row).values_list(name, flat=True)) == [cleaned]:
        _stored(row).update(**{name: before})


def _add_back(row: Any, manager: Any, members: set[Any]) -> None:
    if _stored(row).exists():  # It may be a row of an inline, and deleted by now.
        manager.add(*members)
