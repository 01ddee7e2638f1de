"""Make django-oauth-toolkit accept MCP clients as they describe themselves.

Those clients list every grant type, authentication method and redirect URI that they can use. The
toolkit refuses a client if it does not support one of them, so they are left out before it looks.
"""

import json
from copy import copy
from typing import Any

from django.http import HttpRequest
from oauth2_provider.cimd import SafeMetadataFetcher
from oauth2_provider.models import get_application_model
from oauth2_provider.views import DynamicClientRegistrationView

Metadata = dict[str, Any]

_CODE_FLOW = ("authorization_code", "refresh_token")


class DocumentFetcher(SafeMetadataFetcher):  # type: ignore[misc]
    """For `CIMD_METADATA_FETCHER`. The toolkit still does the fetching, with all its checks."""

    def fetch(self, client_id: str) -> tuple[Metadata, int]:
        metadata, max_age = super().fetch(client_id)
        return _supported_part(metadata), max_age


class RegistrationView(DynamicClientRegistrationView):  # type: ignore[misc]
    """Takes the place of the toolkit's view at `register/`."""

    def post(self, request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
        if metadata := _metadata_in(request):
            # The toolkit has no hook between reading the body and judging it.
            request = copy(request)
            request._body = json.dumps(_supported_part(metadata)).encode()
        return super().post(request, *args, **kwargs)


class AllowCodeFlow:
    """Let anyone register a client that gets tokens only with a user's consent.

    The toolkit's `AllowAllDCRPermission` also lets a stranger register for client credentials, and
    so get a token with every scope for the site's own API.
    """

    def has_permission(self, request: HttpRequest) -> bool:
        return all(grant in _CODE_FLOW for grant in _listed(_metadata_in(request), "grant_types"))


def _supported_part(metadata: Metadata) -> Metadata:
    """Anything malformed stays as it is, for the toolkit to refuse in its own words."""
    changes: Metadata = {}
    grants = _listed(metadata, "grant_types")
    if "authorization_code" in grants:
        changes["grant_types"] = [grant for grant in grants if grant in _CODE_FLOW]

    # ChatGPT prefers to sign its token requests, and says here that it can do without.
    methods = _listed(metadata, "token_endpoint_auth_methods_supported")
    if metadata.get("token_endpoint_auth_method") == "private_key_jwt" and "none" in methods:
        changes["token_endpoint_auth_method"] = "none"

    schemes = tuple(f"{scheme}:" for scheme in get_application_model()().get_allowed_schemes())
    if uris := [uri for uri in _listed(metadata, "redirect_uris") if str(uri).startswith(schemes)]:
        changes["redirect_uris"] = uris
    return metadata | changes


def _metadata_in(request: HttpRequest) -> Metadata:
    try:
        metadata = json.loads(request.body)
    except ValueError:
        return {}
    return metadata if isinstance(metadata, dict) else {}


def _listed(metadata: Metadata, name: str) -> list[Any]:
    value = metadata.get(name)
    return value if isinstance(value, list) else []
