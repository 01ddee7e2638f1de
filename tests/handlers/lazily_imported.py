"""Only `test_deferred_names.py` imports this, and lazily."""

from pydantic import BaseModel


class Parcel(BaseModel):
    grams: int
