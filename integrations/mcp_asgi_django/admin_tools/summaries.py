"""`admin_summarize`: counts and totals of a search's rows, computed by the database."""

from collections.abc import Callable
from typing import Any

from django.db import models
from django.db.models.functions import Trunc

from mcp_asgi import ToolError
from mcp_asgi.host import Json
from mcp_asgi_django.admin_tools import lookups
from mcp_asgi_django.admin_tools.access import ModelAccess, unknown, without_joins
from mcp_asgi_django.admin_tools.rows import MOST_ROWS, plain, references, shortened
from mcp_asgi_django.admin_tools.searching import matching, next_page

_NUMBERS = (models.IntegerField, models.FloatField, models.DecimalField, models.DurationField)
_ORDERED = (*_NUMBERS, models.DateField, models.TimeField, models.CharField, models.TextField)
_FUNCTIONS: dict[str, tuple[Callable[..., Any], tuple[type, ...]]] = {
    "count": (lambda value: models.Count(value, distinct=True), (models.Field,)),
    "sum": (models.Sum, _NUMBERS),
    "avg": (models.Avg, _NUMBERS),
    "min": (models.Min, _ORDERED),
    "max": (models.Max, _ORDERED),
}
# A period is named by its first day, cut to this many characters.
_PERIODS = {"year": 4, "quarter": 7, "month": 7, "week": 10, "day": 10, "date": 10}


def summarize(
    access: ModelAccess,
    term: str,
    filters: Json,
    group_by: list[str],
    aggregates: list[str],
    order_by: list[str],
    offset: int,
) -> Json:
    rows, notes = matching(access, term, filters)
    rows = without_joins(rows.order_by())
    # The client's words never become SQL aliases.
    aliases = {name: f"mcp_{index}" for index, name in enumerate([*group_by, *aggregates])}
    totals = {aliases[name]: _aggregate(access, name) for name in aggregates}
    paths = {name: lookups.resolve(access, name) for name in group_by}
    if both := paths.keys() & set(aggregates):
        raise ToolError(f'{min(both)!r} is in group_by and in aggregates. Ask for "count:id".')
    ordering = [_ordering(aliases, name) for name in (*order_by, *group_by)]
    if paths:
        groups = rows.values(**{aliases[name]: _group(path) for name, path in paths.items()})
        found = list(groups.annotate(**totals).order_by(*ordering)[offset : offset + MOST_ROWS + 1])
    else:
        found = [rows.aggregate(**totals)]
    table = [{name: row[alias] for name, alias in aliases.items()} for row in found[:MOST_ROWS]]
    for name, path in paths.items():
        _name_groups(access, table, name, path)
    table = [{name: shortened(plain(value)) for name, value in row.items()} for row in table]
    return {"rows": table} | notes | next_page(offset + MOST_ROWS, len(found) > MOST_ROWS)


def _ordering(aliases: dict[str, str], signed: str) -> Any:
    if (name := signed.removeprefix("-")) not in aliases:
        raise unknown("among group_by and aggregates", name, aliases)
    return models.OrderBy(models.F(aliases[name]), descending=name != signed, nulls_last=True)


def _aggregate(access: ModelAccess, text: str) -> Any:
    if text == "count":
        return models.Count("*")
    function, _, name = text.partition(":")
    if function not in _FUNCTIONS or not name:
        raise unknown("an aggregate", text, ["count", *(f"{each}:FIELD" for each in _FUNCTIONS)])
    path, (aggregate, types) = lookups.resolve(access, name), _FUNCTIONS[function]
    if path.rest or not isinstance(path.column, types):
        raise ToolError(f"{function} cannot be computed for {name[:100]}.")
    return aggregate(lookups.expression(path))


def _group(path: lookups.Path) -> Any:
    value = lookups.expression(path)
    if not path.rest:
        return value
    periods = _PERIODS if isinstance(path.column, models.DateField) else {}
    if (period := "__".join(path.rest)) not in periods:
        raise unknown(f"a period for {path.field.name}", period, periods)
    return Trunc(value, "day" if period == "date" else period)


def _name_groups(access: ModelAccess, table: list[Json], name: str, path: lookups.Path) -> None:
    rows = [row for row in table if row[name] is not None]
    if path.rest:
        for row in rows:
            row[name] = row[name].isoformat()[: _PERIODS[path.rest[0]]]
    elif isinstance(path.field, models.ForeignKey) and name.endswith(path.field.name):
        related = access.site.scope(path.field.related_model)
        found = references(access.site, related.filter(pk__in=[row[name] for row in rows]))
        by_id = {each["id"]: each for each in found}
        for row in rows:
            row[name] = by_id.get(plain(row[name]), {"id": row[name]})
