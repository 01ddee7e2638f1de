"""A lock between processes that still works when the files it protects have been deleted."""

import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

if sys.platform != "win32":
    import fcntl

_TIMEOUT_SECONDS = 5
_POLL_SECONDS = 0.001


class _Held(threading.local):
    folders: frozenset[Path] = frozenset()


_held = _Held()


@contextmanager
def lock_folder(folder: Path) -> Iterator[None]:
    """Lock a folder. This is re-entrant, as the collector may close a connection under it."""
    # Windows has no such lock, and does not let anyone delete a file that is open.
    if sys.platform == "win32" or folder in _held.folders:
        yield
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        _held.folders |= {folder}
        _acquire(descriptor, folder)
        yield
    finally:
        # Closing is not enough if a child that was forked meanwhile has the descriptor too.
        fcntl.flock(descriptor, fcntl.LOCK_UN)
        os.close(descriptor)
        _held.folders -= {folder}


def _acquire(descriptor: int, folder: Path) -> None:
    """Poll, so that a suspended process that holds the lock cannot hang the others for good."""
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    while True:
        try:
            return fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if time.monotonic() > deadline:
                raise TimeoutError(f"Another process keeps {folder} locked.") from None
        _sleep(_POLL_SECONDS)


def _sleep(seconds: float) -> None:
    """Do not switch greenlets: the caller holds a lock that may block the whole thread."""
    monkey = sys.modules.get("gevent.monkey")
    (monkey.get_original("time", "sleep") if monkey else time.sleep)(seconds)
