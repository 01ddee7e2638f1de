"""Loggers that come into being when they are first used.

By default `dictConfig` disables every logger that exists when it runs, and a `wsgi.py` imports
this package before Django applies `LOGGING`. A logger that does not exist yet is left alone.
"""

import logging
from typing import Any, cast


class _LazyLogger:
    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, method_name: str) -> Any:
        method = getattr(logging.getLogger(self._name), method_name)
        setattr(self, method_name, method)
        return method


def get_logger(name: str = "mcp_asgi") -> logging.Logger:
    """Return a stand-in that has the logger's methods."""
    return cast(logging.Logger, _LazyLogger(name))
