"""Django REST framework's authentication, permission and throttle classes as guards."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

lazy from rest_framework.exceptions import APIException
lazy from rest_framework.permissions import IsAuthenticated
lazy from rest_framework.views import APIView

from mcp_asgi_django.users import set_user

# A method that marks each kind of class, and the view attribute that lists that kind.
_KINDS = {
    "authenticate": "authentication_classes",
    "has_permission": "permission_classes",
    "allow_request": "throttle_classes",
}


def _kind(guard: Any) -> str | None:
    if hasattr(guard, "operator_class"):  # IsAdminUser | IsOwner
        return "permission_classes"
    found = (kind for method, kind in _KINDS.items() if hasattr(guard, method))
    return next(found, None) if isinstance(guard, type) else None


def as_decorators(guards: Sequence[Any]) -> list[Any]:
    """Replace the REST framework classes among some guards by one decorator, which goes first."""
    classes = {kind: [g for g in guards if _kind(g) == kind] for kind in _KINDS.values()}
    others = [guard for guard in guards if _kind(guard) is None]
    return others if len(others) == len(guards) else [_guard(classes), *others]


def _guard(classes: dict[str, list[Any]]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:

    # Alone, authentication classes would let anonymous callers through.
    if classes["authentication_classes"] and not classes["permission_classes"]:
        classes["permission_classes"] = [IsAuthenticated]
    authenticates = bool(classes["authentication_classes"])
    if not authenticates:
        del classes["authentication_classes"]
    view_class: Any = type("McpView", (APIView,), classes)

    def decorator(view: Callable[..., Any]) -> Callable[..., Any]:
        def guarded(request: Any, **path_params: Any) -> Any:
            _admit(view_class(args=(), kwargs=path_params), request, authenticates)
            return view(request, **path_params)

        return guarded

    return decorator


def _admit(view: Any, request: Any, authenticates: bool) -> None:
    """Run an APIView's checks without its content negotiation, which refuses event streams."""
    request._dont_enforce_csrf_checks = True  # The endpoint's Origin check stands in for it.
    user = getattr(request, "user", None)
    if not authenticates and getattr(user, "is_authenticated", False):
        view.get_authenticators = lambda: [_KnownUser(user, getattr(request, "auth", None))]
    wrapped = view.request = view.initialize_request(request)
    try:
        set_user(request, wrapped.user)
        view.check_permissions(wrapped)
        view.check_throttles(wrapped)
    except APIException as error:
        error.auth_header = view.get_authenticate_header(wrapped)
        raise


class _KnownUser:
    """An authenticator for a user whom the mount, or the session, has already authenticated."""

    def __init__(self, user: Any, token: Any) -> None:
        self.authenticate = lambda request: (user, token)
        self.authenticate_header = lambda request: None


def explain(error: Any) -> tuple[int, object, dict[str, str]] | None:
    """Return the status, detail and headers of a REST framework exception."""
    module = sys.modules.get("rest_framework.exceptions")
    if module is None or not isinstance(error, module.APIException):
        return None
    headers = {}
    if getattr(error, "auth_header", None):
        headers["WWW-Authenticate"] = error.auth_header
    if getattr(error, "wait", None):
        headers["Retry-After"] = str(int(error.wait))
    return error.status_code, error.detail, headers
