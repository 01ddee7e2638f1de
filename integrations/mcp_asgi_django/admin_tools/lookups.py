"""Turn a client's names into conditions and expressions, checking each step of a relation."""

import datetime
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from django.conf import settings
from django.core.exceptions import ValidationError
from django.db import models
from django.db.models import Case, F, Q, When
from django.utils import timezone
from django.utils.dateparse import parse_datetime

from mcp_asgi import ToolError
from mcp_asgi.host import Json
from mcp_asgi_django.admin_tools.access import ModelAccess, unknown, without_joins

_COMPARISONS = ["exact", "in", "isnull", "gt", "gte", "lt", "lte", "range"]
_TEXT = ["iexact", "contains", "icontains", "startswith", "istartswith", "endswith", "iendswith"]
_DATE_PARTS = ["year", "month", "day"]
LOOKUPS = {"any": _COMPARISONS, "text": _TEXT, "dates": ["date", *_DATE_PARTS]}
_MOST_STEPS, _MOST_VALUES = 4, 1000


@dataclass
class Path:
    """A checked `a__b__c`: the relations to follow, the last field, and the words after it."""

    steps: list[tuple[Any, ModelAccess]]
    access: ModelAccess  # Of the model that has `field`.
    field: Any
    rest: list[str]

    @property
    def column(self) -> Any:
        """The field that gives the values their type."""
        return _column_of(self.field)

    @property
    def name(self) -> str:
        """A bare relation would be ordered by its model's `Meta.ordering`, which may be hidden."""
        return str(self.field.name + ("__pk" if self.field.is_relation else ""))


def _column_of(field: Any) -> Any:
    while field.is_relation:
        field = field.related_model._meta.pk
    return getattr(field, "output_field", field)


def is_many(field: Any) -> bool:
    return bool(field.many_to_many or field.one_to_many)


def resolve(access: ModelAccess, name: str) -> Path:
    steps: list[tuple[Any, ModelAccess]] = []
    first, *rest = name.split("__")
    while True:
        if (field := access.field(first)) is None:
            kind = f"a field of {access.label} that you can query"
            raise unknown(kind, first, access.field_names())
        if not field.is_relation or not rest or rest[0] in _COMPARISONS:
            return Path(steps, access, field, rest)
        if rest[0] in ("id", "pk"):
            return Path(steps, access, field, rest[1:])
        if (related := access.site.viewable(field.related_model)) is None:
            raise unknown(f"something that can follow {first}", rest[0], ["id", *_COMPARISONS])
        if len(steps) == _MOST_STEPS:
            raise ToolError(f"A name can follow up to {_MOST_STEPS} relations.")
        steps.append((field, related))
        access, (first, *rest) = related, rest


def expression(path: Path) -> Any:
    """A path's value for ordering or summing. It is null beyond a row that the user cannot see."""
    for field in (*(field for field, _ in path.steps), path.field):
        if is_many(field):
            raise ToolError(f"{field.name} has many values for a row. Only filters can use it.")
    prefix, within = "", Q()
    steps = path.steps
    if isinstance(path.field, models.OneToOneRel):  # The id is the other row's, and not our own.
        steps = [*steps, (path.field, path.access.site.of(path.field.related_model))]
    for field, related in steps:
        prefix += f"{field.name}__"
        if without_joins(related.rows).query.where:
            within &= Q((f"{prefix}pk__in", related.rows.values("pk")))
    value = F("".join(f"{field.name}__" for field, _ in path.steps) + path.name)
    return Case(When(within, then=value)) if within else value


def condition(access: ModelAccess, filters: Json) -> Q:
    result, wanted = Q(), []
    for name, value in filters.items():
        path = resolve(access, name)
        lookup, value = _lookup(path, name, value)
        if lookup == "isnull" and value:
            # A row that the user cannot see must count as one that is not there.
            result &= ~_all_of(access, [(path.steps, _test(path, lookup, False))])
        else:
            wanted.append((path.steps, _test(path, lookup, value)))
    return result & _all_of(access, wanted)


def _test(path: Path, lookup: str, value: Any) -> Q:
    field, site = path.field, path.access.site
    if field.is_relation and not isinstance(field, models.ForeignKey):
        is_reverse = isinstance(field, models.ForeignObjectRel)
        rows = site.of(field.related_model).rows if is_reverse else site.scope(field.related_model)
        return _related_to(path.access, field, rows.filter((f"pk__{lookup}", value)))
    return Q((f"{path.name}__{lookup}", value))


def _all_of(access: ModelAccess, tests: list[tuple[list[Any], Q]]) -> Q:
    """As in one call of Django's `filter`, tests on the same relation apply to the same row."""
    result, further = Q(), defaultdict(list)
    for steps, test in tests:
        if steps:
            further[steps[0]].append((steps[1:], test))
        else:
            result &= test
    for (field, related), inner in further.items():
        result &= _related_to(access, field, related.rows.filter(_all_of(related, inner)))
    return result


def _related_to(access: ModelAccess, field: Any, rows: Any) -> Q:
    test = Q((f"{field.name}__pk__in", rows.values("pk")))
    if isinstance(field, models.ForeignKey):
        return test
    return Q(pk__in=access.model._base_manager.filter(test).values("pk"))  # A join repeats rows.


def _lookup(path: Path, name: str, value: Any) -> tuple[str, Any]:
    """Return the lookup that follows the field, and the value as the field's type."""
    column, rest, part = path.column, path.rest, ""
    parts = _DATE_PARTS if isinstance(column, models.DateField) else []
    if isinstance(column, models.DateTimeField):
        parts = ["date", *parts]
    if rest and rest[0] in parts:
        part, rest, parts = rest[0] + "__", rest[1:], []
        column = models.DateField() if part == "date__" else models.IntegerField()
    valid = [*_COMPARISONS, *(_TEXT if is_text(column) else ())]
    if isinstance(column, models.JSONField | models.BinaryField):
        valid = ["isnull"]
    lookup = "__".join(rest) if rest else "exact"
    if lookup == "exact" and value is None:
        lookup, value = "isnull", True
    if lookup not in valid:
        raise unknown(f"a lookup for {path.field.name}", lookup, [*valid, *parts])
    try:
        if lookup == "isnull":
            return lookup, _typed(models.BooleanField(), value)
        if lookup in ("in", "range"):
            value = [_typed(column, each) for each in _as_list(lookup, value)]
        else:
            value = _typed(models.TextField() if lookup in _TEXT else column, value)
        if part == "year__" and not all(1 < each < 9999 for each in _as_list("in", value)):
            raise ValueError("This is not a year.")
    except (ValidationError, ValueError, TypeError, OverflowError) as error:
        problem = " ".join(getattr(error, "messages", [str(error)]))
        raise ToolError(f"The filter {name} has a wrong value. {problem[:200]}") from None
    return part + lookup, value


def is_text(column: Any) -> bool:
    return isinstance(column, models.CharField | models.TextField | models.FileField)


def _as_list(lookup: str, value: Any) -> list[Any]:
    values = value if isinstance(value, list) else [value]
    if lookup == "range" and len(values) != 2:
        raise ValueError("It takes a list of two values.")
    if len(values) > _MOST_VALUES:
        raise ValueError(f"It takes up to {_MOST_VALUES} values.")
    return values


def id_in(value: Any) -> Any:
    """Clients send related objects back as they got them."""
    return value["id"] if isinstance(value, dict) and "id" in value else value


def with_ids(rows: Any, ids: list[str]) -> dict[str, Any]:
    """Those of the rows that have these ids, by the id as it was written."""
    column, typed = _column_of(rows.model._meta.pk), {}
    for id in ids:
        with suppress(ValidationError, ValueError):
            typed[id] = _typed(column, id)
    found = {row.pk: row for row in rows.filter(pk__in=typed.values())}
    return {id: found[pk] for id, pk in typed.items() if pk in found}


def _typed(column: Any, value: Any) -> Any:
    value = id_in(value)
    if not isinstance(value, str | int | float) or "\0" in str(value):
        raise ValueError("It takes text, a number, true or false.")
    if isinstance(column, models.BooleanField):
        return column.to_python(str(value).capitalize())
    if isinstance(column, models.DateTimeField):
        return moment(str(value))
    if isinstance(column, models.IntegerField) and isinstance(value, float) and value % 1:
        raise ValueError("It takes a whole number.")
    typed = column.to_python(value)
    if isinstance(typed, int) and abs(typed) >= 2**63:
        raise ValueError("The number is too large.")
    return typed


def moment(text: str) -> datetime.datetime:
    """A time without an offset is in the site's current time zone, as in the admin."""
    if (parsed := parse_datetime(text)) is None or not 1 < parsed.year < 9999:
        raise ValueError("Write a time as 2026-01-31T14:30:00.")
    if settings.USE_TZ:
        return parsed if timezone.is_aware(parsed) else timezone.make_aware(parsed)
    return timezone.make_naive(parsed) if timezone.is_aware(parsed) else parsed
