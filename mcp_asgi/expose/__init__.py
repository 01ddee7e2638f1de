"""Turn a tool's arguments into a request to a view, and its response into a result."""

from mcp_asgi.expose.openapi import JSON
from mcp_asgi.expose.operation import (
    ACT_AS_FIX,
    METHODS,
    Operation,
    Segment,
    View,
    doc_of,
    is_view,
    name_of,
)
from mcp_asgi.expose.subrequest import SubRequest, WrongUser, is_forwarded
from mcp_asgi.expose.tools import ExposeOptions, check, register

__all__ = [
    "ACT_AS_FIX",
    "JSON",
    "METHODS",
    "ExposeOptions",
    "Operation",
    "Segment",
    "SubRequest",
    "View",
    "WrongUser",
    "check",
    "doc_of",
    "is_forwarded",
    "is_view",
    "name_of",
    "register",
]
