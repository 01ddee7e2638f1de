"""What we need to know of a web server, and WSGI and ASGI do not tell.

All of it is optional: with a server that is not recognised, the cautious answer applies.
"""

import argparse
import os
import select
import socket
import sys
import threading
from collections.abc import Callable, Mapping
from functools import cache
from io import BytesIO
from tempfile import SpooledTemporaryFile
from typing import Any

from mcp_asgi.http import shutdown
from mcp_asgi.runtime.threads import gevent_active

Environ = dict[str, Any]

# A server that says only that it has several threads may have no more than this.
_FEWEST_THREADS = 2
_SERVERLESS_VARIABLES = ("AWS_LAMBDA_FUNCTION_NAME", "FUNCTIONS_WORKER_RUNTIME")


def is_granian(environ: Environ) -> bool:
    return bool(environ.get("SERVER_SOFTWARE") == "Granian")


def _is_uwsgi(environ: Environ) -> bool:
    return "uwsgi.version" in environ


def is_serverless(scope: Mapping[str, Any]) -> bool:
    """Whether this is AWS Lambda or Azure Functions, whose adapters send only whole responses."""
    return "aws.event" in scope or any(name in os.environ for name in _SERVERLESS_VARIABLES)


def body_reader(environ: Environ) -> Callable[[int], bytes] | None:
    """A function that reads the body to its end with no length to go by, if the server has one."""
    source = environ["wsgi.input"]
    if _is_uwsgi(environ):
        is_chunked = "HTTP_TRANSFER_ENCODING" in environ and not environ.get("CONTENT_LENGTH")
        return (lambda _: sys.modules["uwsgi"].chunked_read()) if is_chunked else source.read
    is_stored = isinstance(source, BytesIO | SpooledTemporaryFile)
    ends = is_stored or environ.get("wsgi.input_terminated") or is_granian(environ)
    return source.read if ends else None


def threads(environ: Environ) -> int | None:
    """How many requests this WSGI worker is sure to serve at once. None means no fixed number."""
    if gevent_active():
        return None
    if not environ.get("wsgi.multithread"):
        return 1
    if environ.get("SERVER_SOFTWARE", "").startswith(("WSGIServer", "Werkzeug")):
        return None  # The development servers start a thread for each request.
    if "waitress.client_disconnected" in environ:
        return sum(thread.name.startswith("waitress-") for thread in threading.enumerate())
    if is_granian(environ):
        return _granian_threads()
    if _is_uwsgi(environ):
        return int(sys.modules["uwsgi"].cores)
    if "gunicorn.socket" in environ:
        settings = getattr(shutdown.signal_owner(), "cfg", None)
        return getattr(settings, "threads", _FEWEST_THREADS)
    return 1 if _is_on_asgirefs_thread() else _FEWEST_THREADS


def _is_on_asgirefs_thread() -> bool:
    """asgiref's `WsgiToAsgi` claims to have several threads, and runs all requests on one."""
    sync = sys.modules.get("asgiref.sync")
    return sync is not None and hasattr(sync.SyncToAsync.threadlocal, "main_event_loop")


@cache
def _granian_threads() -> int:
    """granian claims to have several threads even if it was started with one."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    default = os.environ.get("GRANIAN_BLOCKING_THREADS", _FEWEST_THREADS)
    parser.add_argument("--blocking-threads", type=int, default=default)
    return int(parser.parse_known_args()[0].blocking_threads)


def socket_of(environ: Environ) -> socket.socket | None:
    channel = getattr(environ.get("waitress.client_disconnected"), "__self__", None)
    own = environ.get("gunicorn.socket") or environ.get("werkzeug.socket")
    return own or getattr(channel, "socket", None)


def client_left(environ: Environ) -> bool:
    """Whether the client has closed its connection. This neither waits nor writes."""
    if waitress_check := environ.get("waitress.client_disconnected"):
        return bool(waitress_check())  # waitress reads its sockets itself, on another thread.
    if (connection := socket_of(environ)) is None:
        return False
    try:
        readable = select.select([connection], [], [], 0)[0]
        return bool(readable) and not connection.recv(1, socket.MSG_PEEK)
    except ConnectionError:
        return True
    except OSError, ValueError:  # TLS sockets cannot peek.
        return False
