"""What one user may reach in the admin during one call: models, rows and fields."""

import copy
from collections.abc import Iterable
from functools import cached_property
from typing import Any
from urllib.parse import parse_qs, urlsplit

from django.contrib.admin.utils import flatten_fieldsets, quote
from django.core.paginator import Paginator
from django.db import models, router
from django.urls import reverse

from mcp_asgi import NotFound, ToolError
from mcp_asgi_django.admin_tools.change_page import ChangePage, by_name
from mcp_asgi_django.admin_tools.exposure import Exposure, field_of
from mcp_asgi_django.admin_tools.overrides import is_stock, may_leave_the_page, may_vary_by_row
from mcp_asgi_django.admin_tools.pages import Page, request_for, visit


def unknown(kind: str, name: object, valid: Iterable[str]) -> ToolError:
    """What is forbidden gets the same words as what does not exist."""
    offer = ", ".join(valid) or "none"
    return ToolError(f"{str(name)[:100]!r} is not {kind}. The choices are: {offer}.")


class SiteAccess:
    def __init__(self, exposure: Exposure, request: Any) -> None:
        self.exposure, self.site, self.request = exposure, exposure.site, request
        self._models: dict[Any, ModelAccess] = {}

    def of(self, model: Any) -> ModelAccess:
        if model not in self._models:
            self._models[model] = ModelAccess(self, model)
        return self._models[model]

    def offered(self) -> list[ModelAccess]:
        return [each for each in map(self.of, self.exposure.readable) if each.can]

    def named(self, label: str) -> ModelAccess:
        for model in self.exposure.readable:
            if model._meta.label_lower == label.lower() and self.of(model).can:
                return self.of(model)
        raise unknown("a model that you can use", label, (each.label for each in self.offered()))

    def viewable(self, model: Any) -> ModelAccess | None:
        """A relation may lead into a model only if this returns it."""
        access = self.of(model) if model in self.exposure.readable else None
        return access if access and access.list_page else None

    def scope(self, model: Any) -> Any:
        """The rows that may be named or chosen as related objects."""
        if not self.site.is_registered(model):
            return model._default_manager.all()
        access = self.of(model)
        return without_joins(access.admin.get_queryset(access.request))


def without_joins(rows: Any) -> Any:
    """The same rows, once each, in a queryset whose joins and annotations cannot skew a query."""
    query = rows.query
    if len(query.alias_map) <= 1 and not (query.annotations or query.distinct or query.extra):
        return rows
    return rows.model._base_manager.using(rows.db).filter(pk__in=rows.values("pk"))


class ModelAccess:
    def __init__(self, site: SiteAccess, model: Any) -> None:
        self.site, self.exposure, self.model = site, site.exposure, model
        self.admin = site.site.get_model_admin(model)
        self.label: str = model._meta.label_lower

    # Pages

    def path(self, page: str, *id: Any) -> str:
        name = f"{self.site.site.name}:{self.label.replace('.', '_')}_{page}"
        return reverse(name, args=[quote(str(each)) for each in id])

    def link(self, page: str, *id: Any) -> str:
        return str(self.site.request.build_absolute_uri(self.path(page, *id)))

    def visit(self, page: str, *id: Any, **parts: Any) -> Page:
        return visit(request_for(self.site.request, self.path(page, *id), **parts))

    @cached_property
    def request(self) -> Any:
        """For the admin's hooks, some of which look at the path."""
        return request_for(self.site.request, self.path("changelist"))

    # Permissions

    @cached_property
    def can(self) -> list[str]:
        """What the user may do with at least some rows. The admin's views have the last word."""
        admin, request = self.admin, self.request
        if not admin.has_module_permission(request):
            return []
        allowed = {"read": admin.has_view_or_change_permission(request)}
        if self.model in self.exposure.writable:
            allowed["create"] = admin.has_add_permission(request)
            allowed["update"] = admin.has_change_permission(request)
            allowed["delete"] = admin.has_delete_permission(request)
        return [verb for verb, yes in allowed.items() if yes]

    def refusal(self, doing: str, page: str, *id: Any) -> ToolError:
        return ToolError(
            f"The admin does not let you {doing}, or does that on a page of its own: "
            + self.link(page, *id)
        )

    # Single rows

    def find(self, id: Any) -> Any:
        row = None
        if str(id) and str(id).isprintable():
            request = request_for(self.site.request, self.path("change", id))
            row = self.admin.get_object(request, str(id))
        if row is None:
            raise self.not_found(id)
        return row

    def not_found(self, id: Any) -> NotFound:
        return NotFound(f"There is no {self.label} with the id {str(id)[:100]!r}.")

    def lock(self, rows: list[Any]) -> None:
        """Keep others from changing these rows between our reading and our writing."""
        manager = self.model._base_manager.using(router.db_for_write(self.model))
        locking = manager.filter(pk__in=[row.pk for row in rows]).select_for_update()
        list(locking.order_by("pk").values_list("pk"))

    def change_page(self, id: Any = None) -> ChangePage | None:
        """A row's page, or without an id the add page, if the admin shows it to this user."""
        page = self.visit("add") if id is None else self.visit("change", id)
        return ChangePage(self.exposure, page) if "adminform" in page.context else None

    @cached_property
    def _some_rows(self) -> list[Any]:
        return list(self.admin.get_queryset(self.request).order_by("pk")[:10])

    @cached_property
    def sample_page(self) -> ChangePage | None:
        pages = (self.change_page(row.pk) for row in self._some_rows)
        return next(filter(None, pages), None)

    # The change list

    def open_list(self, query: dict[str, list[str]]) -> Page | None:
        page = self._visit_list(query)
        target = urlsplit(page.response.get("Location", "/"))
        if target.path in ("", self.path("changelist")) and "e" not in parse_qs(target.query):
            page = self._visit_list(parse_qs(target.query) | query)  # It adds a default filter.
        return page if "cl" in page.context else None

    def _visit_list(self, query: dict[str, list[str]]) -> Page:
        request = request_for(self.site.request, self.path("changelist"), query)
        if not is_stock(request.resolver_match.func, self.admin.changelist_view):
            return visit(request)
        # The view would count the table twice and load a page of it. A copy of the admin does not.
        admin = copy.copy(self.admin)
        admin.show_full_result_count, admin.get_paginator = False, _empty_paginator
        return visit(request, self.site.site.admin_view(admin.changelist_view))

    @cached_property
    def list_page(self) -> Page | None:
        return self.open_list({}) if "read" in self.can else None

    @property
    def changelist(self) -> Any:
        if self.list_page is None:
            raise self.refusal(f"list {self.label}", "changelist")
        return self.list_page.context["cl"]

    @cached_property
    def columns(self) -> dict[str, Any]:
        return {
            name: item
            for name, item in by_name(self.changelist.list_display).items()
            if name != "action_checkbox" and not self.exposure.is_withheld(self.model, name)
        }

    # What a query may use. A query reads all rows, so it gets only what is visible on all of them.

    @cached_property
    def rows_are_alike(self) -> bool:
        """Whether this user can open every row's page, and finds the same fields on each."""
        view = request_for(self.site.request, self.path("change", 0)).resolver_match.func
        return (
            is_stock(view, self.admin.change_view)
            and not may_vary_by_row(self.admin)
            and self.admin.has_view_permission(self.request)
        )

    @cached_property
    def rows(self) -> Any:
        """The rows that a relation may lead to."""
        if self.rows_are_alike:
            return self.admin.get_queryset(self.request)
        return self.changelist.queryset

    @cached_property
    def _page_fields(self) -> list[str]:
        if self.sample_page:
            names = list(self.sample_page.main.shown)
        elif self.rows_are_alike and not self._some_rows:
            names = flatten_fieldsets(self.admin.get_fieldsets(self.request, self.model()))
        else:
            return []
        return [name for name in by_name(names) if self._is_on_every_page(name)]

    def _is_on_every_page(self, name: str) -> bool:
        is_certain = self.rows_are_alike and not may_leave_the_page(self.admin, name)
        return is_certain or self.exposure.is_shown(self.model, name)

    def field(self, name: str) -> Any:
        """The model field that a query may use under this name, or None."""
        meta = self.model._meta
        if name in ("id", "pk", meta.pk.name):
            return meta.pk
        field = field_of(self.model, name)
        if field is None or self.exposure.is_withheld(self.model, name):
            return None
        if isinstance(field, models.ForeignObjectRel):  # It is as visible as its other end.
            other = self.site.viewable(field.related_model)
            return field if other and other.field(field.field.name) else None
        if field.is_relation and not isinstance(field, models.ForeignKey | models.ManyToManyField):
            return None
        return field if field.name in self.columns or field.name in self._page_fields else None

    def field_names(self) -> list[str]:
        meta = self.model._meta
        names = (each.name for each in meta.get_fields() if each != meta.pk)
        return list(dict.fromkeys(["id", *filter(self.field, names)]))


def _empty_paginator(request: Any, queryset: Any, per_page: int, *args: Any, **kwargs: Any) -> Any:
    paginator = Paginator(queryset.none(), per_page)
    vars(paginator)["count"] = per_page + 1  # Of a list with one page, the view loads every row.
    return paginator
