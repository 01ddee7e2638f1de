"""Values from ORMs and other libraries, as the plain ones that pydantic knows."""

import dataclasses
import datetime
from collections.abc import Iterator, Mapping, MappingView
from decimal import Decimal
from typing import Any
from uuid import UUID

import msgspec

from mcp_asgi.handlers import foreign

SCALARS = frozenset({str, int, float, bool, type(None)})
# The everyday values of a database's columns. They need no converting, and hold nothing that does.
SIMPLE = SCALARS | {datetime.datetime, datetime.date, datetime.time, Decimal, UUID, bytes}


def converted(value: Any) -> Any:
    """Convert one value, but not what it holds. An unknown value is returned as it is."""
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, MappingView | range) or foreign.is_instance(value, foreign.LAZY_ROWS):
        return list(value)
    if isinstance(value, memoryview):
        return bytes(value)
    if isinstance(value, msgspec.Struct):
        return msgspec.to_builtins(value)
    if foreign.is_instance(value, foreign.SQL_ROW):
        return value._asdict()
    if foreign.is_instance(value, foreign.LAZY_STRING + foreign.STORED_FILE):
        return str(value)
    if foreign.is_instance(value, foreign.NUMPY):
        # Python has no nanoseconds, and NumPy would give a bare number for such a time.
        in_nanoseconds = value.dtype.str.endswith("[ns]")
        return (value.astype(f"{value.dtype.kind}8[us]") if in_nanoseconds else value).tolist()
    return value


def sql_rows_as_dicts(value: Any) -> Any:
    """Convert a list of SQLAlchemy's rows, on which it is slow to look for a missing attribute."""
    if type(value) is not list or not value or not foreign.is_instance(value[0], foreign.SQL_ROW):
        return value
    return [row._asdict() if type(row) is type(value[0]) else row for row in value]


def plain(value: Any) -> Any:
    """Convert a value and all that it holds, because a typed field accepts only its own type."""
    if type(value) in SIMPLE:
        return value
    if type(value) is dict:
        return {plain(key): plain(item) for key, item in value.items()}
    value = sql_rows_as_dicts(foreign.unproxied(value))
    if foreign.is_instance(value, foreign.DJANGO_MODEL):
        return Row(value)
    if foreign.is_orm_instance(value):
        return value
    if dataclasses.is_dataclass(value):
        return {each.name: plain(getattr(value, each.name)) for each in dataclasses.fields(value)}
    value = converted(value)
    if type(value) is dict:
        return plain(value)
    if type(value) is tuple:
        return tuple(map(plain, value))
    return [plain(item) for item in value] if isinstance(value, list | Iterator) else value


class Row:
    """An ORM object for a model to read, with its relations and lazy values made plain."""

    def __init__(self, row: Any) -> None:
        self.__row = row

    def __getattr__(self, name: str) -> Any:
        value = getattr(self.__row, name)
        if type(value) in SIMPLE:
            return value
        return plain(value.all() if foreign.is_instance(value, foreign.DJANGO_MANAGER) else value)


def undeclared(value: Any) -> TypeError:
    kind = "model instance" if isinstance(value, Row) else type(value).__name__
    return TypeError(
        f"Cannot send a {kind}. Declare a pydantic model as the return type, "
        "and only its fields will be read."
    )
