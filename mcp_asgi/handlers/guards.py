"""Use a host's view decorators as guards."""

from collections.abc import Callable, Sequence
from typing import Any

from mcp_asgi.protocol.errors import ConfigurationError

View = Callable[..., Any]
# A view decorator, or a REST framework class. FastAPI's `Depends(...)` is typed as Any, and fits.
Guard = Callable[..., Any]


class ResponseReturned(Exception):
    """A guard or a handler returned the host's response, such as a redirect to its login."""

    def __init__(self, response: Any) -> None:
        super().__init__(f"A handler returned a {type(response).__name__}. Return plain data.")
        self.response = response


class Passed:
    """Marks the response that a guard's inner view returns. Mix it into the host's response."""

    mcp_passed = True


def require_passed(outcome: object) -> None:
    if getattr(outcome, "mcp_passed", False) is not True:
        raise ResponseReturned(outcome)


def decorate(view: View, guards: Sequence[Any]) -> View:
    """Wrap a view in the host's decorators, with the first outermost."""
    for guard in reversed(guards):
        try:
            view = guard(view)
        except Exception as error:
            raise _not_a_decorator(guard) from error
        if not callable(view):
            raise _not_a_decorator(guard)
    return view


def _not_a_decorator(guard: object) -> ConfigurationError:
    return ConfigurationError(f"The guard {guard!r} must be a decorator for this host's views.")
