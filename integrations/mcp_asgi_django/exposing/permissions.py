"""A request on which to try a view's permissions for a list of tools, before any call is made."""

import copy
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any

from django.http import QueryDict

from mcp_asgi.expose import Call

_UNKNOWN = "The view's permissions depend on the arguments."


class UnknownArguments(Mapping[str, Any]):
    """Stands for a call's arguments. A check that reads them fails, and so hides nothing."""

    def __getitem__(self, key: str) -> Any:
        raise RuntimeError(_UNKNOWN)

    def __iter__(self) -> Iterator[str]:
        raise RuntimeError(_UNKNOWN)

    def __len__(self) -> int:
        raise RuntimeError(_UNKNOWN)


def trial_request(call: Call, method: str, path: str) -> Any:
    """The caller's request, as if it had been sent to the view with no query and no body."""
    request = copy.copy(call.caller.request)
    request.method, request.path, request.path_info = method, path, path
    request.GET, request.POST, request.resolver_match = QueryDict(), QueryDict(), None
    request._dont_enforce_csrf_checks = True
    return request


def without_arguments(request: Any) -> Any:
    request.GET = request.POST = UnknownArguments()
    return request


def authenticate_once[T](call: Call, key: Hashable, authenticate: Callable[[], T]) -> T:
    """Many views share their authentication, which may query the database."""
    found: dict[Hashable, T] = vars(call.caller.request).setdefault("mcp_logins", {})
    if key not in found:
        found[key] = authenticate()
    return found[key]
