"""Notice that the web server is stopping.

A server waits for open streams before it stops, and tells the app only afterwards. So we listen
for its signals too, and look at the flags of the object that handles them.
"""

import signal
import sys
from contextlib import suppress
from types import FrameType
from typing import Any
lazy from multiprocessing import current_process

_SIGNALS = (signal.SIGTERM, signal.SIGINT)


class _Chained:
    """A signal handler that takes note, and then lets the server's own run."""

    def __init__(self, previous: Any) -> None:
        self.previous = previous
        self.fired = False

    def __call__(self, number: int, frame: FrameType | None) -> None:
        self.fired = True
        self.previous(number, frame)


def signal_owner() -> Any:
    """The server or worker whose method handles SIGTERM."""
    handler = signal.getsignal(signal.SIGTERM)
    return getattr(getattr(handler, "previous", handler), "__self__", None)


def listen() -> None:
    for number in _SIGNALS:
        handler = signal.getsignal(number)
        if callable(handler) and not isinstance(handler, _Chained):
            with suppress(
                ValueError
            ):  # This is not the main thread. The server's flag must suffice.
                signal.signal(number, _Chained(handler))


def has_begun() -> bool:
    owner = signal_owner()
    if getattr(owner, "alive", True) is False or getattr(owner, "should_exit", False):
        return True
    fired = any(getattr(signal.getsignal(number), "fired", False) for number in _SIGNALS)
    return fired or _hypercorn_is_stopping()


def _hypercorn_is_stopping() -> bool:
    """Its workers get no signal. Each is started with an event, which the main process sets."""
    if "hypercorn" not in sys.modules:
        return False

    event = getattr(current_process(), "_kwargs", {}).get("shutdown_event")
    return event is not None and bool(event.is_set())
