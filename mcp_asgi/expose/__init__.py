"""Turn a tool's arguments into a request to a view, and its response into a result."""

from mcp_asgi.expose.inspection import enclosed, form_fields, has_base, layers, query_names, used_by
from mcp_asgi.expose.models import Guess, is_wtform
from mcp_asgi.expose.openapi import FILE, FORM, JSON, MULTIPART, as_json, standalone
from mcp_asgi.expose.operation import (
    ACT_AS_FIX,
    METHODS,
    Operation,
    Segment,
    Subject,
    View,
    doc_of,
    is_view,
    name_of,
)
from mcp_asgi.expose.options import ExposeOptions, check
from mcp_asgi.expose.registration import register
from mcp_asgi.expose.site import Site, is_ours
from mcp_asgi.expose.subrequest import Message, SubRequest, WrongUser, is_forwarded
from mcp_asgi.handlers.call import Call

__all__ = [
    "ACT_AS_FIX",
    "FILE",
    "FORM",
    "JSON",
    "METHODS",
    "MULTIPART",
    "Call",
    "ExposeOptions",
    "Guess",
    "Message",
    "Operation",
    "Segment",
    "Site",
    "SubRequest",
    "Subject",
    "View",
    "WrongUser",
    "as_json",
    "check",
    "doc_of",
    "enclosed",
    "form_fields",
    "has_base",
    "is_forwarded",
    "is_ours",
    "is_view",
    "is_wtform",
    "layers",
    "name_of",
    "query_names",
    "register",
    "standalone",
    "used_by",
]
