"""See to it that a REST framework view runs as the caller, and ask whom it would refuse."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from rest_framework.authentication import SessionAuthentication
from rest_framework.exceptions import (
    APIException,
    AuthenticationFailed,
    NotAuthenticated,
    PermissionDenied,
)
lazy from rest_framework.test import force_authenticate  # Slow to import.

from mcp_asgi import ConfigurationError
from mcp_asgi.expose import Call, WrongUser
from mcp_asgi_django.caller import DjangoCaller
from mcp_asgi_django.exposing.permissions import (
    UnknownArguments,
    authenticate_once,
    trial_request,
    without_arguments,
)

_TOOLKIT_FIX = (
    "django-oauth-toolkit's OAuth2Authentication refuses a token that was issued for the MCP "
    "endpoint. Use mcp_asgi_django.authentication.ToolkitAuthentication in its place, or as the "
    "base of your subclass, and list it before SessionAuthentication."
)


def login_problem(callback: Any) -> str | None:
    """Say why the view cannot serve the user of a mount's token, if it cannot."""
    default = callback.cls.authentication_classes
    classes = callback.initkwargs.get("authentication_classes", default)
    # A property gives its classes only for a request, and `authenticate` checks them then.
    return _toolkit_problem(classes) if isinstance(classes, Sequence) else None


def authenticate(request: Any, probe: Any, caller: DjangoCaller) -> None:
    """Prepare `request` for a caller who is logged in. `probe` is a copy that may be used up."""
    wrapped = _wrap(probe, request.resolver_match)
    classes = [type(each) for each in wrapped.authenticators]
    if not classes:
        return  # The view has no users, whoever calls it.
    if caller.given_user is None or caller.has_app_credentials:
        if not any(map(_is_session, classes)):
            _require_user(wrapped)
    elif any(map(_is_toolkit, classes)) and caller.credential:
        # Forcing a user would skip the scope check of `IsAuthenticatedOrTokenHasScope`.
        if problem := _toolkit_problem(classes):
            raise ConfigurationError(problem)
        request.mcp_token_user = caller.given_user
    else:
        force_authenticate(request, *(_read_token(wrapped) or (caller.given_user, None)))


def refuses(callback: Any, method: str, path: str, call: Call) -> bool:
    """Whether the view's permission classes turn the caller away, whatever the arguments."""
    view = callback.cls(**callback.initkwargs)
    view.action_map = getattr(callback, "actions", None) or {}
    view.args, view.kwargs, view.format_kwarg = (), UnknownArguments(), None
    view.request = request = trial_request(call, method, path)
    wrapped = view.request = view.initialize_request(request)
    classes = tuple(map(type, wrapped.authenticators))
    try:
        find_user = partial(_find_user, wrapped, call.caller)
        wrapped.user, wrapped.auth = authenticate_once(call, classes, find_user)
        without_arguments(request)
        wrapped._full_data = UnknownArguments()
        view.check_permissions(wrapped)
    except AuthenticationFailed, NotAuthenticated, PermissionDenied:
        return True
    return False


def _find_user(wrapped: Any, caller: Any) -> tuple[Any, Any]:
    """The user and the token that `authenticate` would leave the view with."""
    if caller.given_user is None or caller.has_app_credentials or not wrapped.authenticators:
        return wrapped.user, wrapped.auth
    wrapped._request.mcp_token_user = caller.given_user
    return _read_token(wrapped) or (caller.given_user, None)


def _wrap(request: Any, match: Any) -> Any:
    """Return REST framework's request, with the authenticators that the view would use."""
    view = match.func.cls(**match.func.initkwargs)
    view.action_map = getattr(match.func, "actions", None) or {}
    view.setup(request, *match.args, **match.kwargs)
    return view.initialize_request(request, *match.args, **match.kwargs)


def _require_user(wrapped: Any) -> None:
    try:
        found = wrapped.successful_authenticator
    except APIException:
        return  # The view will refuse these credentials itself, in its own words.
    if found is None:
        raise WrongUser


def _read_token(wrapped: Any) -> Any:
    """If the view can read the token itself, its permissions get what it makes of it."""
    for each in wrapped.authenticators:
        with suppress(AuthenticationFailed):  # It expects another kind of token.
            if not _is_session(type(each)) and (found := each.authenticate(wrapped)):
                return found
    return None


def _toolkit_problem(classes: Sequence[Any]) -> str | None:
    if not any(map(_is_toolkit, classes)):
        return None
    first = next(each for each in classes if _is_toolkit(each) or _is_session(each))
    return None if getattr(first, "accepts_mcp_tokens", False) else _TOOLKIT_FIX


def _is_session(cls: Any) -> bool:
    return SessionAuthentication in getattr(cls, "__mro__", ())


def _is_toolkit(cls: Any) -> bool:
    bases = getattr(cls, "__mro__", ())
    return any(base.__module__.startswith("oauth2_provider.") for base in bases)
