"""Read the URLconf: each pattern, with the includes that lead to it and its path."""

import inspect
import re
from collections.abc import Iterator, Sequence
from typing import Any

from django.urls import LocalePrefixPattern, URLResolver
from django.utils.regex_helper import normalize

from mcp_asgi.expose import Segment
from mcp_asgi_django.exposing import ninja

Chain = list[Any]  # A URL pattern, after the includes that lead to it.


def chains(patterns: Sequence[Any], includes: Chain) -> Iterator[Chain]:
    routes = set()
    for each in patterns:
        if isinstance(each, URLResolver):
            yield from chains(each.url_patterns, [*includes, each])
        # Ninja repeats a pattern for each of its operations. Only the first is ever reached.
        elif not ninja.operations_at(each.callback) or str(each.pattern) not in routes:
            routes.add(str(each.pattern))
            yield [*includes, each]


def namespace_of(chain: Chain) -> str:
    """As in "shop:api:", or empty."""
    return "".join(f"{each.namespace}:" for each in chain[:-1] if each.namespace)


def template(chain: Chain) -> tuple[str | None, dict[str, Segment]]:
    """Return the path as `reverse` would see it. A language's prefix is added for each call."""
    patterns = [each.pattern for each in chain if not isinstance(each.pattern, LocalePrefixPattern)]
    regex = "".join(each.regex.pattern.removeprefix("^") for each in patterns)
    try:
        form, groups = max(normalize(regex), key=lambda each: len(each[1]))
    except NotImplementedError, ValueError:
        return None, {}
    if not form and "|" in regex:
        return None, {}
    converters = {name: each for pattern in patterns for name, each in pattern.converters.items()}
    names = _names(groups, chain[-1].callback)
    segments = {names[group]: _segment(converters.get(group)) for group in groups}
    form = form.replace("{", "{{").replace("}", "}}")
    return "/" + re.sub(r"%\((\w+)\)s", lambda found: f"{{{names[found[1]]}}}", form), segments


def _names(groups: list[str], callback: Any) -> dict[str, str]:
    """An unnamed group, which Django calls `_0`, is named for the parameter that it fills."""
    names = {group: group for group in groups}
    if unnamed := [group for group in groups if re.fullmatch(r"_\d+", group)]:
        cls = getattr(callback, "view_class", None)
        handler = getattr(cls, "get", None) or getattr(cls, "post", None)
        code = getattr(inspect.unwrap(handler or callback), "__code__", None)
        own = code.co_varnames[2 if handler else 1 : code.co_argcount] if code else ()
        for index, group in enumerate(unnamed):
            is_known = index < len(own) and own[index] not in groups
            names[group] = own[index] if is_known else f"path_part_{index + 1}"
    return names


def _segment(converter: Any) -> Segment:
    return Segment.of(converter, lambda value: str(converter.to_url(value) if converter else value))
