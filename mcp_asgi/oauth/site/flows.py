"""Authlib's authorization server, on our clients and grants. All of this blocks.

Authlib checks each request, and words the errors. `Grants` issues the tokens, because that must be
atomic across workers.
"""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple
from urllib.parse import parse_qs

from authlib.oauth2 import rfc6749, rfc7009, rfc7636, rfc9207
from authlib.oauth2.rfc6749.responses import JsonResponse

from mcp_asgi.oauth.site import redirects
from mcp_asgi.oauth.site.clients import Client
from mcp_asgi.oauth.site.grants import Access, Code, Grants, Reused
from mcp_asgi.oauth.site.metadata import AUTH_METHODS
from mcp_asgi.oauth.site.provider import Provider
from mcp_asgi.protocol import jsonrpc
from mcp_asgi.protocol.replies import Reply
from mcp_asgi.server.routes import HttpRequest


class Parameters(rfc6749.OAuth2Payload):
    """A query or a form. Scopes that we do not know, such as "openid", are left out."""

    def __init__(self, text: str, known_scopes: Collection[str]) -> None:
        self._lists = parse_qs(text)
        self._values = {name: values[0] for name, values in self._lists.items()}
        asked = dict.fromkeys(self._values.get("scope", "").split())
        self._values["scope"] = " ".join(each for each in asked if each in known_scopes)

    @property
    def data(self) -> Mapping[str, str]:
        return self._values

    @property
    def datalist(self) -> Mapping[str, list[str]]:
        return self._lists


class Request(rfc6749.OAuth2Request[Client, Any]):
    def __init__(self, request: HttpRequest, parameters: Parameters) -> None:
        # Authlib wants a URL only to see that it is secure, and `tenant_of` has seen to that.
        headers = {"Authorization": request.headers.get("authorization") or ""}
        super().__init__(request.method, "https://localhost/", headers=headers)
        self.payload = parameters

    @property
    def form(self) -> Mapping[str, str]:
        return self.payload.data


class Flows(rfc6749.AuthorizationServer[Client, Any, Reply]):
    """The server for one request. `text` is its query or its form."""

    def __init__(self, provider: Provider, request: HttpRequest, text: str) -> None:
        super().__init__()
        self.tenant, self.clients = provider.tenant_of(request), provider.clients
        self.grants = provider.grants(self.tenant)
        self.request = Request(request, Parameters(text, provider.all_scopes()))
        self.register_grant(CodeFlow, [Pkce()])
        self.register_grant(RefreshFlow)
        self.register_endpoint(Revocation(self.grants))
        self.register_extension(Issuer(self.tenant.url))

    def check_token_request(self) -> tuple[Any, Access]:
        """Return the flow that can answer the request, and what its user has allowed."""
        lists = self.request.payload.datalist
        if any(len(values) > 1 for name, values in lists.items() if name != "resource"):
            raise rfc6749.InvalidRequestError("A parameter is given twice.")
        flow = self.get_token_grant(self.request)
        flow.validate_token_request()
        self.check_resource()
        return flow, (self.request.authorization_code or self.request.refresh_token).access

    def issue_tokens(self, flow: Any) -> Reply:
        self.clients.keep(self.request.client)
        try:
            return self.handle_response(*self.encode_response(flow.create_token_response()))
        except Reused:
            raise rfc6749.InvalidGrantError("It has been used already. Log in again.") from None

    def check_resource(self) -> None:
        if not all(map(self.tenant.is_resource, self.request.payload.datalist.get("resource", ()))):
            raise rfc6749.OAuth2Error("The resource is not this endpoint.", error="invalid_target")

    # What Authlib needs of a framework

    def query_client(self, client_id: str) -> Client | None:
        return self.clients.get(client_id)

    def create_oauth2_request(self, request: Any) -> Request:
        return self.request

    def handle_response(self, status: int | None, body: Any, headers: list[Any]) -> Reply:
        return Reply(status or 200, dict(headers), jsonrpc.encode(body) if body != "" else b"")

    def send_signal(self, name: str, *args: Any, **kwargs: Any) -> None:
        """Nothing listens."""


class Issuer(rfc9207.IssuerParameter):
    def __init__(self, url: str) -> None:
        self._url = url

    def get_issuer(self) -> str:
        return self._url


class Pkce(rfc7636.CodeChallenge):
    SUPPORTED_CODE_CHALLENGE_METHOD = ["S256"]  # noqa: RUF012

    def is_code_challenge_required(self, request: Any) -> bool:
        return True

    def get_authorization_code_challenge(self, authorization_code: Any) -> str:
        return str(authorization_code.code.code_challenge)

    def get_authorization_code_challenge_method(self, authorization_code: Any) -> str:
        return "S256"


class PresentedCode(NamedTuple):
    code: Code
    access: Access
    has_redirect_uri: bool  # OAuth 2.1 leaves it out of the token request, and relies on PKCE.

    def get_redirect_uri(self) -> str | None:
        return self.code.redirect_uri if self.has_redirect_uri else None


class PresentedToken(NamedTuple):
    grant_key: str
    access: Access

    def check_client(self, client: Client) -> bool:
        return self.access.client_id == client.id

    def get_scope(self) -> str:
        return " ".join(self.access.scopes)


class CodeFlow(rfc6749.AuthorizationCodeGrant[Client, Any, Any]):
    """Here Authlib's "user" is the `Access` that the consent page has given."""

    TOKEN_ENDPOINT_AUTH_METHODS = AUTH_METHODS
    server: Flows

    def validate_requested_scope(self) -> None:
        self.server.check_resource()

    def save_authorization_code(self, code: str, request: Any) -> None:
        challenge, uri = request.payload.data["code_challenge"], request.payload.redirect_uri
        destination = redirects.destination(self.redirect_uri or "")
        self.server.clients.keep(request.client)
        self.server.grants.add_code(code, Code(request.user, challenge, uri, destination))

    def query_authorization_code(self, code: str, client: Client) -> PresentedCode | None:
        found = self.server.grants.find_code(code)
        if found is None or found[1].access.client_id != client.id:
            return None
        return PresentedCode(found[1], found[1].access, "redirect_uri" in self.request.form)

    def create_token_response(self) -> JsonResponse:
        may_refresh = self.client.check_grant_type("refresh_token")
        return JsonResponse(self.server.grants.redeem(self.request.form["code"], may_refresh))


class RefreshFlow(rfc6749.RefreshTokenGrant[Client, Any, Any]):
    TOKEN_ENDPOINT_AUTH_METHODS = AUTH_METHODS
    server: Flows

    def authenticate_refresh_token(self, refresh_token: str) -> PresentedToken | None:
        found = self.server.grants.find_by_refresh_token(refresh_token)
        return found and PresentedToken(found.record.key, found.grant.access)

    def create_token_response(self) -> JsonResponse:
        request = self.request
        scopes = (request.payload.scope or request.refresh_token.get_scope()).split()
        return JsonResponse(self.server.grants.refresh(request.form["refresh_token"], scopes))


class Revocation(rfc7009.RevocationEndpoint[Client, Any, Any]):
    """Either of a grant's tokens ends all of it."""

    def __init__(self, grants: Grants) -> None:
        super().__init__()
        self._grants = grants

    def query_token(self, token_string: str, token_type_hint: str) -> PresentedToken | None:
        if token_type_hint == "access_token":
            token = self._grants.find_token(token_string)
            return token and PresentedToken(token[0].tag, token[1])
        found = self._grants.find_by_refresh_token(token_string)
        return found and PresentedToken(found.record.key, found.grant.access)

    def revoke_token(self, token: PresentedToken, request: Any) -> None:
        self._grants.revoke(token.grant_key)
