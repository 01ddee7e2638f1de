"""The host interface: all of the core that an adapter needs, beside the names in `mcp_asgi`.

An adapter subclasses `Caller` to say who calls, and an `Exchange` to say what was sent. It adds
the routes of an `Endpoint` to its app, and runs that inside a view. docs/adapters.md builds one.
Its `RequestOpener` runs work in a request for a `Principal`, as docs/principal.md shows.
"""

from mcp_asgi.handlers.caller import Caller, is_logged_in
from mcp_asgi.handlers.confirmations import issue_confirmation, use_confirmation
from mcp_asgi.handlers.failures import Failure, Unexpected, Unfinished
from mcp_asgi.handlers.guards import Passed, decorate, require_passed
from mcp_asgi.handlers.handler import Handler
from mcp_asgi.handlers.outside import OrmRefused, is_included_handler
from mcp_asgi.handlers.principal import Principal
from mcp_asgi.handlers.translation import explain
from mcp_asgi.http.asgi import AsgiExchange, headers_of, read_body, split_path
from mcp_asgi.http.asgi_wrapper import (
    AsgiApp,
    AsgiWrapper,
    Receive,
    Scope,
    Send,
    decoded,
    send_whole,
    start_message,
)
from mcp_asgi.http.endpoint import METHODS, Endpoint
from mcp_asgi.http.exchange import (
    DISCARD_BYTES,
    WRAPPER,
    Disconnected,
    Exchange,
    HostResponse,
    Replaced,
    TooLarge,
)
from mcp_asgi.http.mount import Auth, MountOptions
from mcp_asgi.http.opener import (
    PRINCIPAL,
    OpenedRequest,
    RequestOpener,
    RequestRefused,
    UserLoader,
    WsgiOpener,
    is_or_holds,
    opened_request,
)
from mcp_asgi.http.wsgi import WsgiExchange, before_guards, guarded_reply, handle
from mcp_asgi.http.wsgi_bodies import Environ, StartResponse, StreamBody, WsgiApp
from mcp_asgi.http.wsgi_wrapper import call_wrapped
from mcp_asgi.protocol.headers import exceeds
from mcp_asgi.protocol.jsonrpc import Json
from mcp_asgi.protocol.replies import Chunks, Reply
from mcp_asgi.runtime import timers
from mcp_asgi.runtime.job import Job
from mcp_asgi.runtime.loggers import get_logger
from mcp_asgi.runtime.pools import pool
from mcp_asgi.runtime.waiting import Signal, in_thread, run_blocking
from mcp_asgi.server.routes import HttpRequest, Route
from mcp_asgi.server.server import AnyServer, state_of
from mcp_asgi.stdio.commands import (
    choose_server,
    in_requests,
    load_named,
    principal_from_options,
    try_principal,
)
from mcp_asgi.stdio.connection import MessageRunner
from mcp_asgi.stdio.pipes import take_over
from mcp_asgi.store.base import (
    PURGE_ROWS,
    READ_COLUMNS,
    Record,
    Store,
    as_row,
    digest,
    from_row,
    host_tag,
    row_id,
    unavailable_on,
)
from mcp_asgi.store.choice import file_store
from mcp_asgi.terminal.commands import call_in_app, list_in_app, split_target
from mcp_asgi.terminal.stdout import stdout_to_stderr

__all__ = [
    "DISCARD_BYTES",
    "METHODS",
    "PRINCIPAL",
    "PURGE_ROWS",
    "READ_COLUMNS",
    "WRAPPER",
    "AnyServer",
    "AsgiApp",
    "AsgiExchange",
    "AsgiWrapper",
    "Auth",
    "Caller",
    "Chunks",
    "Disconnected",
    "Endpoint",
    "Environ",
    "Exchange",
    "Failure",
    "Handler",
    "HostResponse",
    "HttpRequest",
    "Job",
    "Json",
    "MessageRunner",
    "MountOptions",
    "OpenedRequest",
    "OrmRefused",
    "Passed",
    "Principal",
    "Receive",
    "Record",
    "Replaced",
    "Reply",
    "RequestOpener",
    "RequestRefused",
    "Route",
    "Scope",
    "Send",
    "Signal",
    "StartResponse",
    "Store",
    "StreamBody",
    "TooLarge",
    "Unexpected",
    "Unfinished",
    "UserLoader",
    "WsgiApp",
    "WsgiExchange",
    "WsgiOpener",
    "as_row",
    "before_guards",
    "call_in_app",
    "call_wrapped",
    "choose_server",
    "decoded",
    "decorate",
    "digest",
    "exceeds",
    "explain",
    "file_store",
    "from_row",
    "get_logger",
    "guarded_reply",
    "handle",
    "headers_of",
    "host_tag",
    "in_requests",
    "in_thread",
    "is_included_handler",
    "is_logged_in",
    "is_or_holds",
    "issue_confirmation",
    "list_in_app",
    "load_named",
    "opened_request",
    "pool",
    "principal_from_options",
    "read_body",
    "require_passed",
    "row_id",
    "run_blocking",
    "send_whole",
    "split_path",
    "split_target",
    "start_message",
    "state_of",
    "stdout_to_stderr",
    "take_over",
    "timers",
    "try_principal",
    "unavailable_on",
    "use_confirmation",
]
