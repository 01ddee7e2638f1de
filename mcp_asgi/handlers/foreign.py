"""Frameworks' types that the core must recognise at registration, and never imports.

An object can only be of a class whose module is loaded, so `sys.modules` is enough.
"""

import sys
from functools import cache
from typing import Any

REQUEST = (
    "django.http.request.HttpRequest",
    "rest_framework.request.Request",
    "werkzeug.sansio.request.Request",
    "starlette.requests.HTTPConnection",
    "mcp_asgi.http.bare.Request",
)
# FastAPI fills parameters that are marked with the first kind, or typed as the second.
DEPENDENCY_MARKER = ("fastapi.params.Depends", "fastapi.params.Header", "fastapi.params.Cookie")
DEPENDENCY_TYPE = ("starlette.responses.Response", "starlette.background.BackgroundTasks")
LAZY_STRING = ("django.utils.functional.Promise", "flask_babel.speaklater.LazyString")
LAZY_ROWS = (
    "django.db.models.query.QuerySet",
    "django.db.models.query.RawQuerySet",
    "django.core.paginator.Page",
)
STORED_FILE = ("django.db.models.fields.files.FieldFile",)
SQL_ROW = ("sqlalchemy.engine.row.Row",)
NUMPY = ("numpy.generic", "numpy.ndarray")
MISSING_ROW = ("django.core.exceptions.ObjectDoesNotExist", "sqlalchemy.exc.NoResultFound")
DJANGO_MANAGER = ("django.db.models.manager.BaseManager",)
SQLMODEL = ("sqlmodel.main.SQLModel",)
DJANGO_MODEL = ("django.db.models.base.Model",)


def classes(names: tuple[str, ...]) -> tuple[type, ...]:
    found: tuple[type, ...] = ()
    for module, name in _places(names):
        if (cls := getattr(sys.modules.get(module), name, None)) is not None:
            found += (cls,)
    return found


@cache
def _places(names: tuple[str, ...]) -> list[list[str]]:
    return [name.rsplit(".", 1) for name in names]


def is_instance(value: object, names: tuple[str, ...]) -> bool:
    return isinstance(value, classes(names))


def is_subclass(annotation: object, names: tuple[str, ...]) -> bool:
    return isinstance(annotation, type) and issubclass(annotation, classes(names))


def is_orm_instance(value: object) -> bool:
    return hasattr(value, "_sa_instance_state") or is_instance(value, DJANGO_MODEL)


def is_mapped(cls: type) -> bool:
    """Whether SQLAlchemy maps this class to a table."""
    return hasattr(cls, "_sa_class_manager")


def unproxied(value: Any) -> Any:
    """Werkzeug's proxies, such as `current_user`, pass for awaitables and for iterators."""
    return value._get_current_object() if type(value).__name__ == "LocalProxy" else value


def attribute(value: Any, name: str) -> Any:
    """Like `getattr` with None, but SQLAlchemy's key is read with no query, even if expired."""
    state = getattr(value, "_sa_instance_state", None)
    if state is not None and state.identity and name in state.expired_attributes:
        keys = [state.mapper.get_property_by_column(each).key for each in state.mapper.primary_key]
        if keys == [name]:
            return state.identity[0]
    return getattr(value, name, None)
