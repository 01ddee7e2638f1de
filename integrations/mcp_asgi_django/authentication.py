"""A REST framework authentication class for exposed views that use django-oauth-toolkit."""

from typing import Any

from oauth2_provider.contrib.rest_framework import OAuth2Authentication
from oauth2_provider.settings import oauth2_settings


class ToolkitAuthentication(OAuth2Authentication):  # type: ignore[misc]
    """The toolkit's own class, which also accepts the token of a call to an exposed view.

    That token names the MCP endpoint as its resource, and the endpoint has checked it.
    """

    accepts_mcp_tokens = True

    def authenticate(self, request: Any) -> Any:
        user = getattr(request, "mcp_token_user", None)
        if user is None:
            return super().authenticate(request)
        token = request.headers.get("Authorization", "").partition(" ")[2].strip()
        # Another issuer's token has no row, and so meets none of the view's scopes.
        return user, oauth2_settings.OAUTH2_VALIDATOR_CLASS()._load_access_token(token)
