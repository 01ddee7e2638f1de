"""Accept the access tokens that django-oauth-toolkit issues in this same project."""

from typing import Any

from django.urls import URLPattern, path
from oauth2_provider.settings import oauth2_settings
from oauth2_provider.views import OAuthServerMetadataView
from oauthlib.common import Request

from mcp_asgi.oauth import InvalidToken, Token, TokenVerifier
from mcp_asgi_django.oauth_clients import RegistrationView
from mcp_asgi_django.users import load_by_key


def toolkit_urls(prefix: str = "") -> list[URLPattern]:
    """What MCP clients need beside the toolkit's own URLs, which are included at `prefix`.

    Put these in the root URLconf, before the toolkit's.
    """
    prefix = prefix.strip("/")
    metadata = f".well-known/oauth-authorization-server/{prefix}".rstrip("/")
    return [
        path(f"{prefix}/register/".lstrip("/"), RegistrationView.as_view()),
        # Clients look for this at the root of the site, wherever the toolkit is.
        path(metadata, OAuthServerMetadataView.as_view()),
    ]


class ToolkitVerifier(TokenVerifier):
    """`issuer` is the public URL at which the toolkit's URLs are included, with no last slash.

    The toolkit takes a token that names no resource to be good everywhere, and one for a URL to
    be good for all below it. Here neither is enough: the token must name this endpoint.
    """

    def verify(self, token: str, resource: str) -> Token:
        # Through the project's validator, so that its own rules and introspection apply.
        request: Any = Request(resource)
        if not oauth2_settings.OAUTH2_VALIDATOR_CLASS().validate_bearer_token(token, [], request):
            reason = (getattr(request, "oauth2_error", None) or {}).get("error_description")
            raise InvalidToken(str(reason)) if reason else InvalidToken
        row = request.access_token
        client_id = request.client.client_id if request.client else None
        return Token(
            subject=str(request.user.pk if request.user else client_id),
            audience=row.resource or (),
            scopes=request.scopes,
            expires_at=row.expires.timestamp(),
            client_id=client_id,
            claims={"user": request.user, "access_token": row},
        )

    def find_user(self, token: Token) -> Any:
        """A token that a client got for itself has no user, and so is refused."""
        # A task has stored what its token said, and that has no objects among its claims.
        return token.claims["user"] if "user" in token.claims else load_by_key(token.subject)
