"""Hide a tool from those whom its view's own permissions are sure to refuse."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

from mcp_asgi.handlers.call import Call
from mcp_asgi.handlers.caller import is_logged_in
from mcp_asgi.handlers.translation import Visibility
from mcp_asgi.runtime.loggers import get_logger

logger = get_logger()


@lru_cache(4096)
def guard_for(refuses: Callable[[Call], Any], hides_from_anonymous: bool) -> Visibility:
    """Views that have a check in common share its guard, so that a list runs it once."""
    return _OwnPermission(refuses, hides_from_anonymous)


class _OwnPermission(Visibility):
    def __init__(self, refuses: Callable[[Call], Any], hides_from_anonymous: bool) -> None:
        self._refuses, self._hides_from_anonymous = refuses, hides_from_anonymous

    async def shows(self, call: Call) -> bool:
        try:
            if not await call.job.run(self._refuses, call):
                return True
        except Exception:  # It needs an argument, for example.
            logger.debug("A view's permissions cannot be checked for a list", exc_info=True)
            return True
        # An anonymous client that calls the tool is asked to log in.
        return not (self._hides_from_anonymous or await call.job.run(_has_user, call))


def _has_user(call: Call) -> bool:
    return is_logged_in(call.caller.user)
