"""Values that go in a URL's path."""

import re
from typing import Any
from urllib.parse import unquote

from mcp_asgi.expose.encoding import as_text
from mcp_asgi.expose.operation import Segment
from mcp_asgi.expose.subrequest import PathValue
from mcp_asgi.protocol.jsonrpc import Json

MAX_SEGMENT = 2000  # Routers rely on a web server to keep URLs short.

# Control characters, and segments that are empty or would climb if anything normalised them.
_UNSAFE = re.compile(r"[\x00-\x1f\x7f]|(^|[/\\])\.\.?($|[/\\])|(^|[/\\])[/\\]|^$")
_PATH_TYPES: dict[Any, tuple[tuple[type, ...], str]] = {
    "integer": ((int,), "Input should be a valid integer"),
    "number": ((int, float), "Input should be a valid number"),
}
_SCALAR = ((str, int, float, bool), "Input should be a string or a number")


def problem_with(value: Any, schema: Json) -> str | None:
    kind = schema.get("type")
    types, problem = _PATH_TYPES.get(kind if isinstance(kind, str) else None, _SCALAR)
    if not isinstance(value, types) or (kind == "number" and abs(value) > 1e300):  # type: ignore[arg-type]
        return problem
    if len(as_text(value)) > MAX_SEGMENT:
        return f"This goes in a URL, so it can have {MAX_SEGMENT} characters at most"
    if isinstance(value, str) and (_UNSAFE.search(value) or _UNSAFE.search(unquote(value))):
        return (
            "This goes in a URL, so it cannot have empty, '.' or '..' parts or control characters"
        )
    return None


def path_value(segment: Segment, value: Any, is_fixed: bool) -> PathValue:
    if is_fixed and not isinstance(value, str):
        return PathValue(value, segment.to_text(value), True)
    if not is_fixed and segment.schema.get("type") == "number":
        value = float(value)  # Flask's converter needs a decimal point.
    return PathValue(value, as_text(value), is_fixed)


def values_in(path: str, template: str) -> dict[str, str] | None:
    """Read the parameters from a path. It may have a prefix, unless that leaves it in doubt."""
    wanted, given = template.split("/")[1:], path.split("/")[1:]
    if not wanted[0].startswith("{"):
        given = given[-len(wanted) :]
    if len(given) != len(wanted):
        return None
    values = {}
    for ours, theirs in zip(wanted, given, strict=True):
        if (parameter := re.fullmatch(r"\{(\w+)\}", ours)) and theirs:
            values[parameter[1]] = theirs
        elif ours != theirs:
            return None
    return values
