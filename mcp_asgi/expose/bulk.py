"""Choose which routes of a whole API become tools."""

import re
from collections.abc import Iterable, Iterator, Mapping
from fnmatch import fnmatchcase
from typing import Any

from mcp_asgi.expose.names import path_words, words
from mcp_asgi.expose.operation import Operation
from mcp_asgi.handlers.items import as_prefix, as_tuple
from mcp_asgi.runtime.loggers import get_logger

logger = get_logger()

# A model that is already logged in has no business with these, and they return secrets.
_CREDENTIALS = re.compile(
    r"\b((log|sign) ?(in|on|out|off)|(auth|access|refresh)?tokens?|passwords?|passwd|jwt|oauth2?"
    r"|api ?keys?|t?otp|[2m]fa|auth refresh|authenticate|credentials?)\b"
)
_ITEM = re.compile(r"/\{\w+\}/?$")
_PLURAL = re.compile(r"[^su]s/?$")


def offered(operations: Iterable[Operation]) -> list[Operation]:
    """Of several routes at one path, a request reaches the first."""
    first: dict[tuple[str, str], Operation] = {}
    for each in operations:
        first.setdefault((each.method, each.path), each)
    with_items = {_ITEM.sub("", path) for _, path in first if _ITEM.search(path)}
    for (method, path), each in first.items():
        is_collection = path.rstrip("/") in with_items or _PLURAL.search(path)
        each.is_list = method == "GET" and bool(is_collection) and not _ITEM.search(path)
    return [each for each in first.values() if each.in_bulk]


def is_chosen(name: str, operation: Operation, options: Mapping[str, Any]) -> bool:
    methods = [method.upper() for method in as_tuple(options.get("methods"))]
    if methods and operation.method not in methods:
        return False
    if "actions" in options and operation.action not in as_tuple(options["actions"]):
        return False
    if any(_matching("exclude", name, operation, options)):
        return False
    included = list(_matching("include", name, operation, options))
    if _handles_credentials(operation):
        exact = (name, operation.path)
        if any(glob in exact or _CREDENTIALS.search(" ".join(words(glob))) for glob in included):
            return True
        route = f"{operation.method} {operation.path}"
        logger.info("expose(): %s is left out, as it seems to handle credentials.", route)
        return False
    return bool(included) or "include" not in options


def unused_globs(named: list[tuple[str, Operation]], options: Mapping[str, Any]) -> Iterator[str]:
    for option in ("include", "exclude"):
        used = {glob for pair in named for glob in _matching(option, *pair, options)}
        unused = (glob for glob in as_tuple(options.get(option)) if glob not in used)
        yield from (f"{option}= has {glob!r}, which matches no route" for glob in unused)


def _matching(
    option: str, name: str, operation: Operation, options: Mapping[str, Any]
) -> Iterator[str]:
    known = (
        *(name, name.removeprefix(as_prefix(options.get("prefix", "")))),
        *(operation.name, operation.operation_id, operation.route_name, *operation.tags),
        *(operation.path, f"{operation.method} {operation.path}"),
    )
    for glob in as_tuple(options.get(option)):
        if any(each and fnmatchcase(each, glob) for each in known):
            yield glob


def _handles_credentials(operation: Operation) -> bool:
    names = (operation.name, operation.operation_id, operation.route_name, *operation.tags)
    said = [*words(" ".join(filter(None, names))), *path_words(operation.path)]
    return bool(_CREDENTIALS.search(" ".join(said)))
