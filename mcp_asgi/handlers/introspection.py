"""Look at users' functions, whose annotations and lazy imports Python has not evaluated yet."""

import inspect
from annotationlib import Format
from collections.abc import Callable
from types import LazyImportType
from typing import Any


def signature_of(function: Callable[..., Any], follow_wrapped: bool = True) -> inspect.Signature:
    """A name that is imported only under TYPE_CHECKING becomes a `ForwardRef`, and is no error."""
    return inspect.signature(
        function, follow_wrapped=follow_wrapped, annotation_format=Format.FORWARDREF
    )


def global_of(function: Any, name: str) -> Any:
    """Return what a name in a function's code stands for in its module, or None."""
    value = function.__globals__.get(name)
    try:
        return value.resolve() if isinstance(value, LazyImportType) else value
    except ImportError:  # The function may use it only where it is installed.
        return None
