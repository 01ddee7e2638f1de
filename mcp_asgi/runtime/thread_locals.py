"""Keep a paused handler's thread-locals.

Middleware that sets one, such as the current tenant, clears it when the view returns. A handler
that streams has only paused then, and would go on as nobody's, or as everybody's.
"""

import _thread
import gc
import sys
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import Any

from greenlet import getcurrent

from mcp_asgi.runtime.threads import gevent_active

_UNSET = object()


class ThreadLocals:
    """The values that this thread has now, in every `threading.local`."""

    def __init__(self) -> None:
        self._kept = [(values, values.copy()) for values in _own_values() if values]

    @contextmanager
    def restored(self) -> Iterator[None]:
        """Undo what has been changed since. Afterwards redo it, for the thread's next request."""
        changes = [
            (values, name, then, now)
            for values, kept in self._kept
            for name, then in kept.items()
            if (now := values.get(name, _UNSET)) is not then
        ]
        for values, name, then, _ in changes:
            values[name] = then
        try:
            yield
        finally:
            for values, name, _, now in changes:
                values[name] = now
                if now is _UNSET:
                    del values[name]


def _own_values() -> Iterator[dict[str, Any]]:
    if gevent_active():
        found = sys.modules["gevent.local"].all_local_dicts_for_greenlet(getcurrent())
        yield from (values for _, values in found)
        return
    for reference in _all_locals(len(sys.modules)):
        if (local := reference()) is not None:
            with suppress(Exception):  # A subclass's `__init__` runs, if it is new to this thread.
                yield _thread._local.__getattribute__(local, "__dict__")


@lru_cache(1)
def _all_locals(modules: int) -> list[weakref.ref[Any]]:
    """Python keeps no list. The search takes milliseconds, so only an import repeats it."""
    kinds: list[type] = [_thread._local]
    for kind in kinds:
        kinds += type.__subclasses__(kind)
    return [weakref.ref(each) for each in gc.get_referrers(*kinds) if type(each) in kinds]
