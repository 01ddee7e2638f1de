"""What a host needs to know of a user's function to run it as it would run a view."""

from collections.abc import Callable
from inspect import Parameter
from typing import Any


class Handler:
    """`Signature` fills this in, and knows the rest."""

    function: Callable[..., Any]
    name: str
    is_async: bool
    is_decorated: bool
    dependencies: list[Parameter]  # The parameters that FastAPI must fill.
    returns_tuple: bool  # Whether a tuple is its declared result, and so no Flask response.
    reruns = False  # Whether it was registered with `rerun=True`.
