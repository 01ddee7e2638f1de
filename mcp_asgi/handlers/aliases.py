"""See through `type` statements, since what one hides may be a dependency or a question."""

import sys
import types
import typing
from collections.abc import Mapping
from typing import Annotated, Any, TypeAliasType


def evaluated(annotation: Any, globals: dict[str, Any], locals: Mapping[str, Any]) -> Any:
    """Return the annotation with no forward reference or alias in it. NameError may be raised."""
    return expanded(_without_strings(annotation, globals, locals))


def expanded(annotation: Any, outer: frozenset[TypeAliasType] = frozenset()) -> Any:
    """An alias that refers to itself stays where it does so."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    alias = origin or annotation
    if isinstance(alias, TypeAliasType):
        return annotation if alias in outer else _value_of(alias, arguments, outer)
    inner = tuple(expanded(each, outer) for each in arguments)
    if all(new is old for new, old in zip(inner, arguments, strict=True)):
        return annotation
    return Annotated[*inner] if origin is Annotated else origin[inner]


def _value_of(alias: TypeAliasType, arguments: tuple[Any, ...], outer: frozenset[Any]) -> Any:
    module = sys.modules.get(alias.__module__ or "")
    value = _without_strings(alias.__value__, getattr(module, "__dict__", {}), {})
    value = expanded(value, outer | {alias})
    # The value may use its parameters in another order than the alias lists them.
    given = {
        name: expanded(each, outer)
        for name, each in zip(alias.__type_params__, arguments, strict=False)
    }
    if isinstance(value, typing.TypeVar):
        return given.get(value, value)
    used = getattr(value, "__parameters__", ()) if given else ()
    return value[*(given.get(each, each) for each in used)] if used else value


def _without_strings(annotation: Any, globals: dict[str, Any], locals: Mapping[str, Any]) -> Any:
    holder = types.SimpleNamespace(__annotations__={"it": annotation})
    return typing.get_type_hints(holder, globals, locals, include_extras=True)["it"]
