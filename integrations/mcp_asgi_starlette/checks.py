"""Warn of earlier routes that take an endpoint's requests, since the first that matches wins."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from starlette.routing import BaseRoute, Match

from mcp_asgi.host import get_logger

logger = get_logger()

# One of these fits each of Starlette's convertors.
_EXAMPLE_VALUES = ("00000000-0000-4000-8000-000000000000", "987654321")


def warn_if_shadowed(earlier: Sequence[BaseRoute], added: Sequence[Any]) -> None:
    for other in earlier:
        if taken := [route.path for route in added if _shadows(other, route)]:
            logger.warning(
                "The earlier route %r takes requests for %s. Call mount() before adding it.",
                other,
                ", ".join(taken),
            )


def _shadows(other: BaseRoute, route: Any) -> bool:
    path = _example(route)
    scope = {"type": "http", "path": path, "root_path": "", "headers": []}
    with suppress(Exception):  # An app's own class of route may need more of a request than this.
        # A catch-all for a single-page app takes only GET, with which older clients open streams.
        return any(other.matches(scope | {"method": m})[0] == Match.FULL for m in ("GET", "POST"))
    return False


def _example(route: Any) -> str:
    values = {
        name: next((each for each in _EXAMPLE_VALUES if re.fullmatch(kind.regex, each)), "")
        for name, kind in route.param_convertors.items()
    }
    return str(route.path_format.format(**values))
