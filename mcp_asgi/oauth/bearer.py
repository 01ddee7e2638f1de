"""What `OAuth` and `SiteLogin` share: take a bearer token, and tell others where to get one."""

import re
from abc import abstractmethod
from collections.abc import Awaitable, Mapping
from typing import Any
from urllib.parse import urlsplit

from mcp_asgi.handlers import foreign
from mcp_asgi.handlers.caller import Caller
from mcp_asgi.handlers.token import Token
from mcp_asgi.http.act_as import ActAs as ActAs
from mcp_asgi.http.act_as import add_credentials
from mcp_asgi.http.exchange import Exchange
from mcp_asgi.http.forced_tokens import FORCED_TOKENS
from mcp_asgi.http.login import TokenLogin
from mcp_asgi.oauth import urls
from mcp_asgi.oauth.scopes import Scopes
from mcp_asgi.oauth.tokens import InvalidToken
from mcp_asgi.protocol import jsonrpc
from mcp_asgi.protocol.errors import ConfigurationError, InsufficientScope, McpError, Refusal
from mcp_asgi.protocol.hosts import hostname
from mcp_asgi.protocol.jsonrpc import Json
from mcp_asgi.protocol.replies import JSON, Reply
from mcp_asgi.server.routes import HttpRequest, Route

WELL_KNOWN = "/.well-known/oauth-protected-resource"

_TOKEN = re.compile(r"[!-~]{1,16384}")
_UNQUOTABLE = re.compile(r"[^ !#-\[\]-~]")  # What RFC 6750 bars from a challenge's values.
# Clients insist that the metadata name the very URL that they were given, which on the legacy
# transport is another one. This query asks for that document.
_FOR_SSE = "transport=sse"


class BearerLogin(TokenLogin):
    def __init__(self, scopes: Scopes, act_as: ActAs | None) -> None:
        if act_as is not None and not callable(act_as):
            raise ConfigurationError(
                "act_as= takes a function from the user to headers, as in "
                'lambda user: {"Authorization": "Bearer " + make_token(user.id)}.'
            )
        self._scopes = scopes
        self._act_as, self.has_act_as = act_as, act_as is not None

    @abstractmethod
    def url_of(self, request: HttpRequest) -> str:
        """The endpoint's public URL."""

    @abstractmethod
    def issuer_of(self, request: HttpRequest) -> str: ...

    @abstractmethod
    async def authenticate(self, text: str, url: str, exchange: Exchange) -> tuple[Token, Any]:
        """Return what a token says, and its user. Raise unless it is good for this URL."""

    async def log_in(self, exchange: Exchange) -> None:
        caller = exchange.caller
        if FORCED_TOKENS and (forced := FORCED_TOKENS.get(exchange.headers.get("authorization"))):
            token, user = forced
            # An audit record is written later, when the test's own database may be gone.
            exchange.may_audit = False
        else:
            url = self.url_of(exchange)  # This comes first, as no challenge can be made without it.
            token, user = await self.authenticate(_bearer(exchange), url, exchange)
        caller.token, caller.client_id = token, token.client_id
        caller.scopes, caller.is_read_only = self._scopes.granted_by(token), token.read_only
        if not caller.scopes.issuperset(self._scopes.required):
            raise InsufficientScope(self._scopes.required)
        exchange.expires_at = token.expires_at or exchange.expires_at
        await self.become(caller, user)

    async def become(self, caller: Caller, user: Any) -> None:
        caller.log_in(user)
        if self._act_as:
            await add_credentials(caller, self._act_as, user)

    def requested_url(self, request: HttpRequest) -> str:
        """The URL that the client was given."""
        return self.url_of(request) + ("/sse" if _is_legacy(request) else "")

    def challenge(self, exchange: Exchange, error: McpError) -> str:
        values: dict[str, str] = {}
        scopes = self._scopes.to_ask_for()
        if isinstance(error, InsufficientScope):
            scopes = self._scopes.to_ask_for(exchange.caller.scopes, error.scopes)
            values["error"] = "insufficient_scope"
        elif isinstance(error, InvalidToken):
            values["error"] = "invalid_token"
        query = f"?{_FOR_SSE}" if _is_legacy(exchange) else ""
        values["resource_metadata"] = self.url_of(exchange) + WELL_KNOWN + query
        if scopes:
            values["scope"] = " ".join(scopes)
        if "error" in values:
            values["error_description"] = error.message[:200]
        return "Bearer " + ", ".join(f'{k}="{_UNQUOTABLE.sub("?", v)}"' for k, v in values.items())

    def routes(self) -> list[Route]:
        # Challenges point at the first, which a prefix cannot put out of reach.
        return [
            Route("metadata", WELL_KNOWN, self._metadata, public=True),
            Route("well_known", WELL_KNOWN, self._metadata, public=True, at_root=True),
        ]

    def _metadata(self, request: HttpRequest, body: bytes) -> Reply:
        document = self._document(self.requested_url(request), self.issuer_of(request))
        return Reply(200, JSON, jsonrpc.encode(document))

    def _document(self, resource: str, issuer: str) -> Json:
        return {
            "resource": resource,
            "authorization_servers": [issuer],
            "bearer_methods_supported": ["header"],
            # Even if empty: without it, clients ask for every scope that the issuer has.
            "scopes_supported": self._scopes.to_ask_for(),
        }


class PublicUrl:
    """An endpoint's URL, with `{name}` for a path parameter, or first in its host a subdomain."""

    def __init__(self, template: str, what: str) -> None:
        self.template = urls.canonical(urls.check_identifier(template, what, True))
        self._subdomain = urls.subdomain_parameter(self.template)

    def parameters(self, request: HttpRequest) -> Mapping[str, Any]:
        """Nothing comes from the Host header, but for a subdomain that the URL leaves open."""
        if self._subdomain is None:
            return request.caller.path_params
        return {self._subdomain: host_of(request).partition(".")[0], **request.caller.path_params}

    def of(self, request: HttpRequest) -> str:
        return urls.filled(self.template, self.parameters(request))

    def check_host(self, request: HttpRequest) -> None:
        if self._subdomain and urlsplit(self.of(request)).hostname != host_of(request):
            raise Refusal(421, f"The request's Host does not fit {self.template}.")


def host_of(request: HttpRequest) -> str:
    return hostname(request.validated_host() or request.headers.get("host") or "")


async def none_if_missing(loading: Awaitable[Any]) -> Any:
    """Await a user. An ORM's error for a row that does not exist counts as None."""
    try:
        return await loading
    except Exception as error:
        if not foreign.is_instance(error, foreign.MISSING_ROW):
            raise
        return None


def _bearer(exchange: Exchange) -> str:
    scheme, _, text = (exchange.headers.get("authorization") or "").partition(" ")
    if scheme.lower() != "bearer":
        raise Refusal(401, "This needs an OAuth access token, in the Authorization header.")
    if not _TOKEN.fullmatch(text := text.strip(" ")):
        raise InvalidToken("The access token is malformed.")
    return text


def _is_legacy(request: HttpRequest) -> bool:
    if request.route in ("metadata", "well_known"):
        return request.query == _FOR_SSE
    return request.route in ("sse", "messages")
