"""The same rows in each shape that a handler may return them in, so that no one shape flatters us.

They have floats and nulls, which cost us a check for NaN. They are built once, and not per call.
"""

from dataclasses import dataclass
from functools import cache
from typing import Any, TypedDict

from pydantic import BaseModel, TypeAdapter

NAMES = {"ascii": "Product", "unicode": "L’été à 5° 商品"}  # noqa: RUF001


@dataclass
class RowDataclass:
    id: int
    name: str
    price: float
    weight: float | None
    in_stock: bool


class RowModel(BaseModel):
    id: int
    name: str
    price: float
    weight: float | None
    in_stock: bool


class RowDict(TypedDict):
    id: int
    name: str
    price: float
    weight: float | None
    in_stock: bool


def plain(count, script):
    """benchmarks/node/server.js builds the same."""
    return [
        {
            "id": n,
            "name": f"{NAMES[script]} {n}",
            "price": (n * 137 + 1) / 100,
            "weight": None if n % 10 == 0 else (n * 31 + 7) / 1000,
            "in_stock": n % 2 == 0,
        }
        for n in range(count)
    ]


@cache
def _django_model():
    import django
    from django.conf import settings
    from django.db import models

    if not settings.configured:
        settings.configure()
        django.setup()

    class Product(models.Model):
        name = models.CharField(max_length=100)
        price = models.FloatField()
        weight = models.FloatField(null=True)
        in_stock = models.BooleanField()

        class Meta:
            app_label = "bench"

    return Product


@cache
def _sqlalchemy_model():
    from sqlalchemy import orm

    class Base(orm.DeclarativeBase):
        pass

    class Product(Base):
        __tablename__ = "product"
        id: orm.Mapped[int] = orm.mapped_column(primary_key=True)
        name: orm.Mapped[str]
        price: orm.Mapped[float]
        weight: orm.Mapped[float | None]
        in_stock: orm.Mapped[bool]

    return Product


# Each shape's declared type, and what makes a row of it.
SHAPES = {
    "dataclasses": (RowDataclass, RowDataclass),
    "models": (RowModel, RowModel),
    "typed_dicts": (RowDict, dict),
    "dicts": (dict[str, Any], dict),
    "sqlalchemy": (RowModel, lambda **row: _sqlalchemy_model()(**row)),
    "django": (RowModel, lambda **row: _django_model()(**row)),
}


@cache
def built(shape, count, script):
    return [SHAPES[shape][1](**row) for row in plain(count, script)]


def tool(shape):
    async def rows(count: int, script: str) -> list[SHAPES[shape][0]]:
        """Return rows that were built beforehand."""
        return built(shape, count, script)

    rows.__qualname__ = shape
    return rows


def encoder(shape):
    """Return a function that does only what a peer must do: make rows into text, and into data."""
    adapter = TypeAdapter(list[SHAPES[shape][0]])

    def encode(count, script):
        rows = built(shape, count, script)
        if shape in ("sqlalchemy", "django"):
            rows = adapter.validate_python(rows, from_attributes=True)
        return adapter.dump_json(rows).decode(), {"result": adapter.dump_python(rows)}

    return encode
