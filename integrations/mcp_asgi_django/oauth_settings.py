"""The settings that let MCP clients log in through django-oauth-toolkit.

A project's settings.py imports this module, so it must not import the toolkit, which reads them.
"""

from typing import Any

TOOLKIT_SETTINGS: dict[str, Any] = {
    # A client gives the URL of a document that describes it.
    "CIMD_ENABLED": True,
    "CIMD_METADATA_FETCHER": "mcp_asgi_django.oauth_clients.DocumentFetcher",
    # Or it registers itself.
    "DCR_ENABLED": True,
    "DCR_REGISTRATION_PERMISSION_CLASSES": ["mcp_asgi_django.oauth_clients.AllowCodeFlow"],
    # With a working registration token, a client could give itself another grant type later.
    "DCR_REGISTRATION_TOKEN_EXPIRE_SECONDS": 0,
    # Claude uses its document only if "none" is listed.
    "OAUTH2_TOKEN_ENDPOINT_AUTH_METHODS_SUPPORTED": [
        "none",
        "client_secret_basic",
        "client_secret_post",
    ],
    # Claude Code waits for the code on any free port of localhost.
    "ALLOW_LOCALHOST_LOOPBACK": True,
    # The official Python client uses a document only if the redirect names its issuer.
    "COMPLIANT_BCP_RFC9700_AUTHZ_RESPONSE_ISS": True,
}
