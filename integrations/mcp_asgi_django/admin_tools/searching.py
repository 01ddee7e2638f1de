"""`admin_search`: the change list's rows, narrowed by its own search and filters, and by ours."""

import copy
from typing import Any

from django.contrib.admin import FieldListFilter, ListFilter, SimpleListFilter
from django.db.models import F, OrderBy

from mcp_asgi import ToolError
from mcp_asgi.host import Json
from mcp_asgi_django.admin_tools import lookups
from mcp_asgi_django.admin_tools.access import ModelAccess, unknown
from mcp_asgi_django.admin_tools.overrides import overrides
from mcp_asgi_django.admin_tools.pages import request_for
from mcp_asgi_django.admin_tools.rows import listed


def search(
    access: ModelAccess,
    term: str,
    filters: Json,
    order_by: list[str],
    fields: list[str],
    limit: int,
    offset: int,
) -> Json:
    columns = {name: _column(access, name) for name in fields} or access.columns
    rows, notes = matching(access, term, filters)
    if order_by:
        rows = rows.order_by(*(_ordering(access, name) for name in order_by), "pk")
    if fields:
        rows = rows.defer(None)  # A field that the admin defers would cost a query for each row.
    page = list(rows[offset : offset + limit])
    is_last = len(page) < limit and (bool(page) or not offset)
    total = offset + len(page) if is_last else rows.count()
    result = {"rows": listed(access, page, columns), "total": total}
    return result | notes | next_page(offset + limit, total > offset + limit)


def next_page(offset: int, has_more: bool) -> Json:
    return {"more": f"Call again with offset={offset}."} if has_more else {}


def _column(access: ModelAccess, name: str) -> Any:
    def is_own(name: str) -> bool:
        field = access.field(name)
        return field is not None and (field.concrete or not field.auto_created)

    if name in access.columns or is_own(name):
        return access.columns.get(name, name)
    valid = dict.fromkeys([*filter(is_own, access.field_names()), *access.columns])
    raise unknown(f"a field of {access.label} that a search can give", name, valid)


def _ordering(access: ModelAccess, signed: str) -> Any:
    name = signed.removeprefix("-")
    if (order := column_order(access, name)) is None:
        path = lookups.resolve(access, name)
        if path.rest:
            raise ToolError(f"order_by takes fields without lookups, such as -{path.field.name}.")
        order = lookups.expression(path).asc()
    return order if name == signed else order.copy().reverse_ordering()


def column_order(access: ModelAccess, name: str) -> Any:
    """How the admin sorts by a computed column, if it offers that."""
    changelist, item = access.changelist, access.columns.get(name)
    if item is None or access.field(name):
        return None
    if changelist.sortable_by is not None and item not in changelist.sortable_by:
        return None
    if not (order := changelist.get_ordering_field(item)):
        return None
    if isinstance(order, str):
        order = OrderBy(F(order.removeprefix("-")), descending=order.startswith("-"))
    order = order if isinstance(order, OrderBy) else order.asc()
    used = (vars(each)["name"] for each in order.flatten() if isinstance(each, F))
    return None if any(access.exposure.is_withheld(access.model, n) for n in used) else order


def list_filters(access: ModelAccess) -> list[Any]:
    return [
        spec
        for spec in access.changelist.filter_specs
        if not access.exposure.is_withheld(access.model, getattr(spec, "field_path", ""))
    ]


def matching(access: ModelAccess, term: str, filters: Json) -> tuple[Any, Json]:
    """Return the rows, and a note of any filters that the admin has applied unasked."""
    changelist, query = access.changelist, {}
    for spec in list_filters(access):
        for name in filters.keys() & set(spec.expected_parameters()):
            if _is_for_admin(access, spec, name):
                query[name] = _parameter(spec, name, filters[name])
    if query:
        if (page := access.open_list(query)) is None:
            raise ToolError(f"The admin does not accept this value for: {', '.join(query)}.")
        changelist = page.context["cl"]
    rows = _searched(access, changelist.queryset, term) if term else changelist.queryset
    ours = {name: value for name, value in filters.items() if name not in query}
    defaults = {name: value for name, value in changelist.params.items() if name not in query}
    notes = {"default_filters": defaults} if defaults else {}
    return rows.filter(lookups.condition(access, ours)), notes


def _is_for_admin(access: ModelAccess, spec: Any, name: str) -> bool:
    """Whether a filter's name is more than a plain lookup on a visible field."""
    if not isinstance(spec, FieldListFilter) or name in access.changelist.params:
        return True
    if overrides(spec, "queryset") or name.endswith("__isempty"):
        return True
    try:
        lookups.resolve(access, name)
    except ToolError:
        return True
    return False


def _parameter(spec: Any, name: str, value: Any) -> list[str]:
    values = [lookups.id_in(each) for each in (value if isinstance(value, list) else [value])]
    if not values or not all(
        isinstance(v, str | int | float) and "\0" not in str(v) for v in values
    ):
        raise ToolError(f"The filter {name} takes text, a number, true or false.")
    texts = [str(int(each) if isinstance(each, bool) else each) for each in values]
    # Most such filters take a value that they do not know to mean "all".
    if isinstance(spec, SimpleListFilter) and spec.template == ListFilter.template:
        valid = [str(choice) for choice, _ in spec.lookup_choices]
        if str(value) not in valid:
            raise unknown(f"a value of the filter {name}", value, valid)
        return [str(value)]
    return texts


def search_fields(access: ModelAccess) -> list[str]:
    """The admin's own, less the secrets, which could be found letter by letter."""
    names = map(str, access.changelist.search_fields or ())
    return [n for n in names if not access.exposure.is_withheld(access.model, n.lstrip("^=@"))]


def _searched(access: ModelAccess, rows: Any, term: str) -> Any:
    if not (fields := search_fields(access)):
        raise ToolError(f"The admin has no search for {access.label}. Use filters.")
    if "\0" in term:
        raise ToolError("search cannot hold a null character.")
    admin = copy.copy(access.changelist.model_admin)
    admin.search_fields, admin.get_search_fields = fields, lambda request: fields
    request = request_for(access.site.request, access.path("changelist"), {"q": [term]})
    found, has_duplicates = admin.get_search_results(request, rows, term)
    # An admin's own search often adds rows with `|`, from outside its queryset.
    if has_duplicates or overrides(admin, "get_search_results"):
        return rows.filter(pk__in=found.values("pk"))
    return found
