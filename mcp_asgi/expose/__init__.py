"""Existing views as tools. An adapter describes its views and sends sub-requests. This maps."""

from mcp_asgi.expose.openapi import JSON
from mcp_asgi.expose.operation import METHODS, Operation, Segment, doc_of, is_view, name_of
from mcp_asgi.expose.subrequest import SubRequest, is_forwarded
from mcp_asgi.expose.tools import ExposeOptions, check, register

__all__ = [
    "JSON",
    "METHODS",
    "ExposeOptions",
    "Operation",
    "Segment",
    "SubRequest",
    "check",
    "doc_of",
    "is_forwarded",
    "is_view",
    "name_of",
    "register",
]
