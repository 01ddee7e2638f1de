"""What we need to know of a WSGI server, and WSGI does not tell.

All of it is optional: with a server that is not recognised, the cautious answer applies.
"""

import argparse
import os
import select
import socket
import threading
from functools import cache
from typing import Any

from mcp_asgi.http import shutdown
from mcp_asgi.runtime.threads import gevent_active

Environ = dict[str, Any]

# A server that says only that it has several threads may have no more than this.
_FEWEST_THREADS = 2


def is_granian(environ: Environ) -> bool:
    return bool(environ.get("SERVER_SOFTWARE") == "Granian")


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
    gunicorn_settings = getattr(shutdown.signal_owner(), "cfg", None)
    return getattr(gunicorn_settings, "threads", _FEWEST_THREADS)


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
    except (OSError, ValueError):  # TLS sockets cannot peek.
        return False
