"""Keep a paused handler's thread-locals.

Middleware that sets one, such as the current tenant, clears it when the view returns. A handler
that streams has only paused then, and would go on as nobody's, or as everybody's.
"""

import _thread
import gc
import sys
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import Any

from greenlet import getcurrent

from mcp_asgi.runtime.threads import gevent_active

Values = dict[str, Any]

_UNSET = object()


class ThreadLocals:
    """The values that this thread has now, in every `threading.local`."""

    def __init__(self) -> None:
        self._kept = [(kind, values, values.copy()) for kind, values in _own_values() if values]

    @contextmanager
    def restored(self) -> Iterator[None]:
        """Undo what others have changed. Afterwards redo it, for the thread's next request."""
        theirs = []
        for kind, values, kept in self._kept:
            for name in _to_restore(kind, values, kept):
                theirs.append((values, name, values.get(name, _UNSET)))
                values[name] = kept[name]
        try:
            yield
        finally:
            self._kept = [(kind, values, values.copy()) for kind, values, _ in self._kept]
            for values, name, value in theirs:
                values[name] = value
                if value is _UNSET:
                    del values[name]


def _to_restore(kind: type, values: Values, kept: Values) -> list[str]:
    """Not a connection or an ORM's session, which has been closed. Its owner will open another.

    A subclass of `local` that held one keeps state about it too, so all of that stays as it is.
    """
    changed = [name for name, value in kept.items() if values.get(name, _UNSET) is not value]
    plain = [name for name in changed if not _is_resource(type(kept[name]))]
    return plain if plain == changed or kind is threading.local else []


def _is_resource(kind: type) -> bool:
    return hasattr(kind, "close") and (hasattr(kind, "commit") or hasattr(kind, "__exit__"))


def _own_values() -> Iterator[tuple[type, Values]]:
    if gevent_active():
        found = sys.modules["gevent.local"].all_local_dicts_for_greenlet(getcurrent())
        yield from ((kind, values) for (kind, _), values in found)
        return
    for reference in _all_locals(len(sys.modules)):
        if (local := reference()) is not None:
            with suppress(Exception):  # A subclass's `__init__` runs, if it is new to this thread.
                yield type(local), _thread._local.__getattribute__(local, "__dict__")


@lru_cache(1)
def _all_locals(modules: int) -> list[weakref.ref[Any]]:
    """Python keeps no list. The search takes milliseconds, so only an import repeats it."""
    kinds: list[type] = [_thread._local]
    for kind in kinds:
        kinds += type.__subclasses__(kind)
    return [weakref.ref(each) for each in gc.get_referrers(*kinds) if type(each) in kinds]
