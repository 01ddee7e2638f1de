"""Catch a guard that is written above `@mcp.tool`, where it would protect nothing."""

import sys
from collections.abc import Callable
from pathlib import Path
from types import FrameType
from typing import Any

from mcp_asgi.handlers.signature import innermost
from mcp_asgi.protocol.errors import ConfigurationError


def user_frame() -> FrameType:
    """The nearest frame outside this package."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("mcp_asgi."):
        frame = frame.f_back
    return frame


def user_folder() -> Path:
    """The folder of the module that is calling us. Relative paths start there."""
    frame = user_frame()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("mcp_asgi_"):
        frame = frame.f_back
    return Path(frame.f_code.co_filename).absolute().parent


def watch(function: Callable[..., Any], frame: FrameType) -> Callable[[], None] | None:
    """If more decorators follow ours, return a check to run once they have been applied.

    Those that hand the function back, as another `@mcp.tool` or a route does, are harmless.
    """
    code = getattr(innermost(function), "__code__", None)
    if code is None or code not in frame.f_code.co_consts:
        return None
    last_line = max(line or 0 for _, _, line in code.co_lines())
    if not code.co_firstlineno < frame.f_lineno < last_line:
        return None

    def check() -> None:
        if frame.f_locals.get(code.co_name, function) is not function:
            raise ConfigurationError(
                f"{code.co_qualname} has a decorator above the server's, where calls would skip "
                f"it ({code.co_filename}:{code.co_firstlineno}). Put the server's decorator on top."
            )

    return check
