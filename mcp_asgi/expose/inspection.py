"""What a view's decorators, classes and code show, where it declares nothing."""

import dis
import inspect
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

_QUERY_STRINGS = ("GET", "args", "query_params")  # Attributes of each framework's request.


def layers(function: Any) -> Iterator[Any]:
    """Yield a function, and each one that its decorators wrap."""
    while function is not None:
        yield function
        function = getattr(function, "__wrapped__", None)


def enclosed(function: Any, name: str) -> Iterator[Any]:
    """Yield what a function's decorators hold under a name. Frameworks keep arguments so."""
    for each in filter(inspect.isfunction, layers(function)):
        if name in (names := each.__code__.co_freevars):
            with suppress(ValueError):  # The variable was never set.
                yield each.__closure__[names.index(name)].cell_contents  # type: ignore[index]


def used_by(function: Any) -> dict[str, Any]:
    """The attributes and globals that a function's code names, with the value of each global."""
    inner = inspect.unwrap(function)
    if not hasattr(inner, "__code__"):
        return {}
    return {name: inner.__globals__.get(name) for name in inner.__code__.co_names}


def has_base(value: Any, package: str, *names: str) -> bool:
    """Like `issubclass` or `isinstance`, for the classes of a package that may not be installed."""
    cls = value if issubclass(type(value), type) else type(value)  # This evaluates no lazy object.
    return any(b.__name__ in names and b.__module__.split(".")[0] == package for b in cls.__mro__)


def query_names(*functions: Any) -> list[str]:
    """Find "page" in `request.args.get("page")` or `request.GET["page"]`."""
    names = []
    for function in functions:
        code = getattr(inspect.unwrap(function), "__code__", None)
        if code is None or not any(name in code.co_names for name in _QUERY_STRINGS):
            continue
        steps = [it for it in dis.get_instructions(code) if it.argval not in ("get", "getlist")]
        for owner, attribute, key in zip(steps, steps[1:], steps[2:], strict=False):
            is_query = owner.argval == "request" and attribute.argval in _QUERY_STRINGS
            if is_query and key.opname == "LOAD_CONST" and isinstance(key.argval, str):
                names.append(key.argval)
    return list(dict.fromkeys(names))
