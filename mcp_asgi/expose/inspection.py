"""What a view's decorators, classes and code show, where it declares nothing."""

import dis
import inspect
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from mcp_asgi.expose.openapi import FILE
from mcp_asgi.handlers.introspection import global_of
from mcp_asgi.protocol.jsonrpc import Json

# Attributes of each framework's request.
_QUERY_STRINGS = ("GET", "args", "query_params")
_FORMS = ("POST", "form")
_FILES = ("FILES", "files")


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
    return {name: global_of(inner, name) for name in inner.__code__.co_names}


def has_base(value: Any, package: str, *names: str) -> bool:
    """Like `issubclass` or `isinstance`, for the classes of a package that may not be installed."""
    cls = value if issubclass(type(value), type) else type(value)  # This evaluates no lazy object.
    return any(b.__name__ in names and b.__module__.split(".")[0] == package for b in cls.__mro__)


def query_names(*functions: Any) -> list[str]:
    """Find "page" in `request.args.get("page")` or `request.GET["page"]`."""
    return [name for each in functions for name in _looked_up(each, _QUERY_STRINGS)]


def form_fields(function: Any) -> Json:
    """Find the fields of `request.form["title"]` and `request.FILES["photo"]`, with schemas."""
    texts = {name: {"type": "string"} for name in _looked_up(function, _FORMS)}
    return texts | dict.fromkeys(_looked_up(function, _FILES), FILE)


def _looked_up(function: Any, attributes: tuple[str, ...]) -> Iterator[str]:
    """Yield the constant keys that a function looks up in these attributes of `request`."""
    code = getattr(inspect.unwrap(function), "__code__", None)
    if code is None or not any(name in code.co_names for name in attributes):
        return
    steps = [step for step in dis.get_instructions(code) if not _is_get(step)]
    for owner, attribute, key in zip(steps, steps[1:], steps[2:], strict=False):
        is_lookup = owner.argval == "request" and attribute.argval in attributes
        if is_lookup and key.opname == "LOAD_CONST" and isinstance(key.argval, str):
            yield key.argval


def _is_get(step: dis.Instruction) -> bool:
    return step.opname != "LOAD_CONST" and step.argval in ("get", "getlist")
