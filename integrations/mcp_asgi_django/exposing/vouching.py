"""Let a REST framework view accept the user whom the mount's own login found."""

import copy
from contextlib import suppress
from functools import cache
from typing import Any


def accept_vouched_users(cls: Any) -> None:
    """Extend an exposed view's class. Nothing changes for requests other than our own."""
    own = vars(cls).get("initialize_request")
    if hasattr(own, "mcp_vouches"):
        return

    def initialize_request(view: Any, request: Any, *args: Any, **kwargs: Any) -> Any:
        original = own.__get__(view) if own else super(cls, view).initialize_request
        wrapped = original(request, *args, **kwargs)
        if (user := getattr(request, "mcp_vouched", None)) is not None and wrapped.authenticators:
            wrapped.authenticators = [_authenticator(view.get_authenticators(), request, user)]
        return wrapped

    vars(initialize_request)["mcp_vouches"] = True
    cls.initialize_request = initialize_request


def _authenticator(own: list[Any], request: Any, user: Any) -> Any:
    """The toolkit would refuse a token that names the endpoint and not the view's URL.

    Its permissions check scopes only if its own class has authenticated, so a copy of that does.
    """
    token = request.headers.get("Authorization", "").partition(" ")[2].strip()
    toolkit = next(filter(_is_toolkits, own), None)
    if toolkit is None or not token:
        return _Vouching(own, user)
    from oauth2_provider.settings import oauth2_settings

    row = oauth2_settings.OAUTH2_VALIDATOR_CLASS()._load_access_token(token)
    stand_in = copy.copy(toolkit)
    # A subclass's own checks expect one of the toolkit's tokens. Without one, no scope is met.
    stand_in.__class__ = _trusting(toolkit.__class__ if row else None)
    stand_in.mcp_found = (user, row)
    return stand_in


@cache
def _trusting(cls: type | None) -> type:
    """Replace the toolkit's own `authenticate`, and keep what a project's subclass adds to it."""
    from oauth2_provider.contrib.rest_framework import OAuth2Authentication

    class Trusting(OAuth2Authentication):  # type: ignore[misc]
        def authenticate(self, request: Any) -> Any:
            return self.mcp_found

    if cls is None or cls is OAuth2Authentication:
        return Trusting
    return type(cls.__name__, (cls, Trusting), {})


def _is_toolkits(authenticator: Any) -> bool:
    return any(cls.__module__.startswith("oauth2_provider.") for cls in type(authenticator).__mro__)


class _Vouching:
    def __init__(self, own: list[Any], user: Any) -> None:
        self._own, self.given_user = own, user

    def authenticate(self, request: Any) -> tuple[Any, Any]:
        """If the view can read the token itself, its permissions get what it makes of it."""
        from rest_framework.authentication import SessionAuthentication
        from rest_framework.exceptions import AuthenticationFailed

        for each in self._own:
            with suppress(AuthenticationFailed):  # It is another kind of token.
                if not isinstance(each, SessionAuthentication) and (
                    found := each.authenticate(request)
                ):
                    return found  # type: ignore[no-any-return]
        return self.given_user, None
