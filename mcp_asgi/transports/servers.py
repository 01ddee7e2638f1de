"""What we need to know of the web server, and neither WSGI nor ASGI tells.

All of it is optional: with a server that is not recognised, the cautious answer applies.
"""

import inspect
import select
import signal
import socket
import threading
import traceback
from contextlib import suppress
from types import FrameType
from typing import Any

from mcp_asgi.runtime.threads import gevent_active

Environ = dict[str, Any]

_ASSUMED_THREADS = 4


def threads(environ: Environ) -> int | None:
    """How many requests this WSGI worker serves at once. None means no fixed number."""
    software = environ.get("SERVER_SOFTWARE", "")
    if gevent_active():
        return None
    if not environ.get("wsgi.multithread"):
        return 1
    if software.startswith(("WSGIServer", "Werkzeug")):  # The development servers.
        return None
    if "waitress.client_disconnected" in environ:
        return sum(thread.name.startswith("waitress-") for thread in threading.enumerate())
    settings = getattr(_signal_owner(), "cfg", None)
    return getattr(settings, "threads", _ASSUMED_THREADS)


def client_left(environ: Environ) -> bool:
    """Whether the client has closed a connection that we have not written to yet."""
    connection = environ.get("gunicorn.socket") or environ.get("werkzeug.socket")
    if connection is None:
        return bool(environ.get("waitress.client_disconnected", bool)())
    try:
        readable = select.select([connection], [], [], 0)[0]
        return bool(readable) and not connection.recv(1, socket.MSG_PEEK)
    except ConnectionError:
        return True
    except (OSError, ValueError):  # TLS sockets cannot peek.
        return False


def socket_of(environ: Environ) -> socket.socket | None:
    channel = getattr(environ.get("waitress.client_disconnected"), "__self__", None)
    own = environ.get("gunicorn.socket") or environ.get("werkzeug.socket")
    return own or getattr(channel, "socket", None)


def send_head(environ: Environ) -> None:
    """Send the head of a reply that has no body. waitress would keep it until the work ends."""
    if "waitress.client_disconnected" in environ:
        for frame, _ in traceback.walk_stack(None):
            if frame.f_globals.get("__name__") == "waitress.task":
                with suppress(Exception):  # The client has gone, or middleware holds the reply.
                    frame.f_locals["self"].write(b"")
                return


def close_after_reply(environ: Environ) -> None:
    """Keep the client from queueing a request behind work that goes on after the reply.

    WSGI forbids `Connection: close`, so this has to reach into the server.
    """
    with suppress(AttributeError, LookupError, TypeError):
        if "gunicorn.socket" in environ:
            inspect.getclosurevars(environ["wsgi.early_hints"]).nonlocals["resp"].force_close()
        else:
            channel = environ["waitress.client_disconnected"].__self__
            channel.requests[0].headers["CONNECTION"] = "close"


class _Chained:
    """A signal handler that takes note, and then lets the server's own run."""

    def __init__(self, previous: Any) -> None:
        self.previous = previous
        self.fired = False

    def __call__(self, number: int, frame: FrameType | None) -> None:
        self.fired = True
        self.previous(number, frame)


def _signal_owner() -> Any:
    """The server or worker whose method handles SIGTERM."""
    handler = signal.getsignal(signal.SIGTERM)
    return getattr(getattr(handler, "previous", handler), "__self__", None)


def listen_for_shutdown() -> None:
    """Servers wait for open streams before they stop, and tell the app only afterwards."""
    for number in (signal.SIGTERM, signal.SIGINT):
        handler = signal.getsignal(number)
        if callable(handler) and not isinstance(handler, _Chained):
            with suppress(ValueError):  # Not the main thread. The owner's flag has to do.
                signal.signal(number, _Chained(handler))


def shutting_down() -> bool:
    owner = _signal_owner()
    if getattr(owner, "alive", True) is False or getattr(owner, "should_exit", False):
        return True
    return any(
        getattr(signal.getsignal(n), "fired", False) for n in (signal.SIGTERM, signal.SIGINT)
    )
