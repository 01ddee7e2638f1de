"""The endpoints that clients call with no user at hand: metadata, registration and tokens."""

import time
from collections.abc import Awaitable, Callable

from authlib.oauth2 import rfc6749
from msgspec.structs import asdict

from mcp_asgi.http.ratelimit import RateLimit
from mcp_asgi.oauth.site import metadata
from mcp_asgi.oauth.site.flows import Flows
from mcp_asgi.oauth.site.provider import Provider
from mcp_asgi.pages.page import MAX_FORM_BYTES
from mcp_asgi.protocol import jsonrpc
from mcp_asgi.protocol.errors import McpError
from mcp_asgi.protocol.jsonrpc import Json
from mcp_asgi.protocol.replies import JSON, Reply
from mcp_asgi.runtime.job import steppable
from mcp_asgi.runtime.waiting import blocking
from mcp_asgi.server.routes import HttpRequest, Route

# For each address. All the users of a hosted client come from a few.
REGISTRATION_LIMIT = "120/minute"
TOKEN_LIMIT = "1200/minute"

_OAUTH = "/.well-known/oauth-authorization-server"
_OPENID = "/.well-known/openid-configuration"

View = Callable[[HttpRequest, bytes], Awaitable[Reply]]


class Issuer:
    def __init__(self, provider: Provider) -> None:
        self._provider = provider
        self._registrations = provider.rate_limit(REGISTRATION_LIMIT, "registration")
        self._tokens = provider.rate_limit(TOKEN_LIMIT, "token")

    def routes(self) -> list[Route]:
        return [
            Route("issuer", _OAUTH, self._oauth_metadata, public=True),
            Route("issuer_at_root", _OAUTH, self._oauth_metadata, public=True, at_root=True),
            # Of the places where clients look, this is the only one that is under a prefix.
            Route("openid", _OPENID, self._openid_metadata, public=True),
            Route("keys", "/oauth/keys", lambda *_: _json(200, {"keys": []}), public=True),
            self._post("register", self._register, self._registrations),
            self._post("token", self._token, self._tokens),
            self._post("revoke", self._revoke, self._tokens),
        ]

    def _post(self, name: str, view: View, limit: RateLimit) -> Route:
        @steppable
        async def serve(request: HttpRequest, body: bytes) -> Reply:
            try:
                await limit.hit(request.address)
                self._provider.mount.server.store.writer.wake()  # It deletes what has expired.
                return await view(request, body)
            except McpError as error:
                # Clients discard their tokens on most errors, but not on this one.
                reply = _error(error.status, "temporarily_unavailable", error.message)
                reply.headers |= error.headers
                return reply

        path = f"/oauth/{name}"
        return Route(name, path, serve, ("POST",), public=True, max_body_size=MAX_FORM_BYTES)

    # Metadata

    def _oauth_metadata(self, request: HttpRequest, body: bytes) -> Reply:
        return _json(200, self._metadata(request))

    def _openid_metadata(self, request: HttpRequest, body: bytes) -> Reply:
        """We issue no ID tokens, but clients refuse this document without these three fields."""
        document = self._metadata(request)
        document["jwks_uri"] = document["issuer"] + "/oauth/keys"
        document["subject_types_supported"] = ["public"]
        document["id_token_signing_alg_values_supported"] = ["RS256"]
        return _json(200, document)

    def _metadata(self, request: HttpRequest) -> Json:
        url = self._provider.tenant_of(request).url
        return {
            "issuer": url,
            "authorization_endpoint": url + "/oauth/authorize",
            "token_endpoint": url + "/oauth/token",
            "registration_endpoint": url + "/oauth/register",
            "revocation_endpoint": url + "/oauth/revoke",
            "scopes_supported": list(self._provider.usual_scopes),
            "response_types_supported": ["code"],
            "response_modes_supported": ["query"],
            "grant_types_supported": metadata.GRANT_TYPES,
            "token_endpoint_auth_methods_supported": metadata.AUTH_METHODS,
            "revocation_endpoint_auth_methods_supported": metadata.AUTH_METHODS,
            "code_challenge_methods_supported": ["S256"],
            "client_id_metadata_document_supported": True,
            "authorization_response_iss_parameter_supported": True,
        }

    # Registration and tokens

    async def _register(self, request: HttpRequest, body: bytes) -> Reply:
        try:
            described = metadata.read(metadata.decode_object(body), may_have_secret=True)
        except metadata.BadMetadata as error:
            return _error(400, error.code, str(error))
        client_id, secret = await blocking(self._provider.clients.register, described)
        answer = asdict(described) | {"client_id": client_id, "response_types": ["code"]}
        answer["client_id_issued_at"] = int(time.time())
        if secret is not None:
            answer |= {"client_secret": secret, "client_secret_expires_at": 0}
        return _json(201, answer)

    async def _token(self, request: HttpRequest, body: bytes) -> Reply:
        flows = Flows(self._provider, request, body.decode(errors="replace"))
        try:
            flow, access = await blocking(flows.check_token_request)
            if await self._provider.accounts.user_of(request.caller, access) is None:
                raise rfc6749.InvalidGrantError("The user must log in again.")
            return await blocking(flows.issue_tokens, flow)
        except rfc6749.OAuth2Error as error:
            return flows.handle_error_response(flows.request, error)

    async def _revoke(self, request: HttpRequest, body: bytes) -> Reply:
        flows = Flows(self._provider, request, body.decode(errors="replace"))
        return await blocking(lambda: flows.create_endpoint_response("revocation"))


def _json(status: int, document: Json) -> Reply:
    return Reply(status, JSON | {"Cache-Control": "no-store"}, jsonrpc.encode(document))


def _error(status: int, code: str, description: str) -> Reply:
    return _json(status, {"error": code, "error_description": description})
