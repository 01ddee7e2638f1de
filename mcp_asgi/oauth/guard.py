"""`OAuth`: accept requests that have an access token, and tell others where to get one."""

import re
import time
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from typing import Any
from urllib.parse import urlsplit

from mcp_asgi.handlers.caller import is_active
from mcp_asgi.handlers.items import SCOPE, as_tuple
from mcp_asgi.http.exchange import Exchange
from mcp_asgi.http.mount import TokenLogin
from mcp_asgi.http.origins import hostname
from mcp_asgi.oauth import urls
from mcp_asgi.oauth.tokens import InvalidToken, Token, TokenVerifier
from mcp_asgi.protocol import jsonrpc
from mcp_asgi.protocol.errors import ConfigurationError, InsufficientScope, McpError, Refusal
from mcp_asgi.protocol.jsonrpc import Json
from mcp_asgi.protocol.replies import JSON, Reply
from mcp_asgi.runtime.job import Job
from mcp_asgi.server.routes import HttpRequest, Route

WELL_KNOWN = "/.well-known/oauth-protected-resource"

_TOKEN = re.compile(r"[!-~]{1,16384}")
_HEADER_NAME = re.compile(r"[A-Za-z0-9-]+")
_HEADER_VALUE = re.compile(r"[ -~]+")
_UNQUOTABLE = re.compile(r"[^ !#-\[\]-~]")  # What RFC 6750 bars from a challenge's values.
# Django's and SQLAlchemy's, by name, as the core imports neither.
_NO_SUCH_ROW = {"ObjectDoesNotExist", "NoResultFound"}
# Clients insist that the metadata name the very URL that they were given, which on the legacy
# transport is another one. This query asks for that document.
_FOR_SSE = "transport=sse"
_MAX_HELD = 1000  # Characters. nginx answers 502 if all of a response's headers pass 4 KiB.

# The user is of the app's own type, which only the app knows.
ActAs = Callable[[Any], Mapping[str, str] | Awaitable[Mapping[str, str]]]


class OAuth(TokenLogin):
    """A guard for `auth=`, alone or in a list. It runs before all of the host's own.

    Args:
        resource: The endpoint's public URL, which tokens must have as their audience. `{name}`
            in its path stands for a path parameter, and first in its host for any subdomain.
        verifier: Reads the tokens of one authorization server.
        user: A `def` or `async def` function from a `Token` to the app's user, or to None.
        act_as: A `def` or `async def` function from that user to headers that the app's own auth
            accepts. Guards, dependencies and exposed views get them in place of the token.
        scopes: Every request needs all of these. Clients ask for them when they log in.
        optional_scopes: Clients ask for these too, but only the items that name them need them.
        implied_scopes: For each broad scope, the narrower ones that it includes.
        audience: Another audience to accept, for an issuer that has its own name for the app.
    """

    def __init__(
        self,
        resource: str,
        verifier: TokenVerifier,
        *,
        user: Callable[[Token], object] | None = None,
        act_as: ActAs | None = None,
        scopes: Sequence[str] = (),
        optional_scopes: Sequence[str] = (),
        implied_scopes: Mapping[str, Sequence[str]] | None = None,
        audience: str | None = None,
    ) -> None:
        self.resource = urls.canonical(urls.check_identifier(resource, "The resource", True))
        self._subdomain = urls.subdomain_parameter(self.resource)
        if not isinstance(verifier, TokenVerifier):
            raise ConfigurationError(f"OAuth takes a TokenVerifier second, not {verifier!r}.")
        find_user = user or verifier.find_user
        if not callable(find_user):
            raise ConfigurationError(
                "OAuth needs user=, a function from a Token to your user or None. To let in "
                "everyone who has an account at the issuer, pass user=lambda token: token."
            )
        if act_as is not None and not callable(act_as):
            raise ConfigurationError(
                "act_as= takes a function from the user to headers, as in "
                'lambda user: {"Authorization": "Bearer " + make_token(user.id)}.'
            )
        self._act_as, self.has_act_as = act_as, act_as is not None
        self._verifier, self._find_user, self._audience = verifier, find_user, audience
        self._required = _checked(scopes, "scopes")
        self._asked = self._required + _checked(optional_scopes, "optional_scopes")
        self._implied = {
            broad: _checked(narrow, "implied_scopes")
            for broad, narrow in (implied_scopes or {}).items()
        }

    async def log_in(self, exchange: Exchange) -> None:
        caller = exchange.caller
        job = Job(caller)
        if self._subdomain and urlsplit(self._url(exchange)).hostname != _host(exchange):
            raise Refusal(421, f"The request's Host does not fit {self.resource}.")
        token = await self._verified(_bearer(exchange), exchange, job)
        self._check(token, exchange)
        user = await self._user_of(token, job)
        caller.client_id = token.client_id
        caller.scopes = self._with_implied(token.scopes)
        if not caller.scopes.issuperset(self._required):
            raise InsufficientScope(self._required)
        exchange.expires_at = token.expires_at or exchange.expires_at
        caller.log_in(user)
        if self._act_as is not None and (headers := _as_headers(await job.run(self._act_as, user))):
            caller.act_as(headers)

    async def _verified(self, text: str, exchange: Exchange, job: Job) -> Token:
        verify: Any = self._verifier.verify
        resource = self._requested_url(exchange)
        if getattr(verify, "steppable", False):  # It needs no thread or event loop of its own.
            token = await verify(text, resource)
        else:
            token = await job.run(verify, text, resource)
        if not token:
            raise InvalidToken
        if not isinstance(token, Token):
            raise ConfigurationError(f"{verify.__qualname__} must return a Token or None.")
        return token

    def _check(self, token: Token, exchange: Exchange) -> None:
        if token.expires_at is not None and not time.time() < token.expires_at:
            raise InvalidToken("The access token has expired.")
        resource = self._url(exchange)
        ours = {resource, self._requested_url(exchange)}
        if self._audience:
            ours.add(urls.canonical(urls.filled(self._audience, self._parameters(exchange))))
        theirs = (each for each in as_tuple(token.audience) if isinstance(each, str))
        if ours.isdisjoint(map(urls.canonical, theirs)):
            raise InvalidToken(f"The access token was not issued for {resource}.")

    async def _user_of(self, token: Token, job: Job) -> Any:
        try:
            user = await job.run(self._find_user, token)
        except Exception as error:
            if _NO_SUCH_ROW.isdisjoint(cls.__name__ for cls in type(error).__mro__):
                raise
            user = None
        if user is True:  # Everyone would be the same user, and own each other's sessions.
            raise ConfigurationError("OAuth's user= must return the user, not True.")
        if not is_active(user):
            # Not a 401, which would send the client round the same login for ever.
            raise Refusal(403, "The access token's user has no active account here.")
        return user

    def _with_implied(self, granted: str | Collection[str]) -> frozenset[str]:
        scopes = set(granted.split() if isinstance(granted, str) else granted)
        while more := {new for each in scopes for new in self._implied.get(each, ())} - scopes:
            scopes |= more
        return frozenset(scopes)

    def _parameters(self, exchange: HttpRequest) -> Mapping[str, Any]:
        """Nothing comes from the Host header, but for a subdomain that `resource` leaves open."""
        if self._subdomain is None:
            return exchange.caller.path_params
        return {self._subdomain: _host(exchange).partition(".")[0], **exchange.caller.path_params}

    def _url(self, exchange: HttpRequest) -> str:
        return urls.filled(self.resource, self._parameters(exchange))

    def _requested_url(self, exchange: HttpRequest) -> str:
        """The URL that the client was given."""
        return self._url(exchange) + ("/sse" if _is_legacy(exchange) else "")

    def challenge(self, exchange: Exchange, error: McpError) -> str:
        values: dict[str, str] = {}
        scopes = self._asked
        if isinstance(error, InsufficientScope):
            # Clients before 2026-07-28 may ask for these alone, and so drop what they had.
            scopes = (*scopes, *self._scopes_to_keep(exchange.caller.scopes), *error.scopes)
            values["error"] = "insufficient_scope"
        elif isinstance(error, InvalidToken):
            values["error"] = "invalid_token"
        query = f"?{_FOR_SSE}" if _is_legacy(exchange) else ""
        values["resource_metadata"] = self._url(exchange) + WELL_KNOWN + query
        if scopes:
            values["scope"] = " ".join(_unique(scopes))
        if "error" in values:
            values["error_description"] = error.message[:200]
        return "Bearer " + ", ".join(f'{k}="{_UNQUOTABLE.sub("?", v)}"' for k, v in values.items())

    def _scopes_to_keep(self, scopes: frozenset[str]) -> list[str]:
        """The scopes to ask for again. Not those that are implied: the issuer may not know them."""
        implied = {narrow for broad in scopes for narrow in self._implied.get(broad, ())}
        held = sorted(filter(SCOPE.fullmatch, scopes - implied - {"offline_access"}))
        return held if len(" ".join(held)) <= _MAX_HELD else []

    def routes(self) -> list[Route]:
        # Challenges point at the first, which a prefix cannot put out of reach.
        return [
            Route("metadata", WELL_KNOWN, self._metadata, public=True),
            Route("well_known", WELL_KNOWN, self._metadata, public=True, at_root=True),
        ]

    def _metadata(self, request: HttpRequest, body: bytes) -> Reply:
        document = self.document(**self._parameters(request)) | {
            "resource": self._requested_url(request)
        }
        return Reply(200, JSON, jsonrpc.encode(document))

    def document(self, /, **path_params: Any) -> Json:
        """The protected resource metadata (RFC 9728), for serving at a URL of your own."""
        return {
            "resource": urls.filled(self.resource, path_params),
            "authorization_servers": [self._verifier.issuer],
            "bearer_methods_supported": ["header"],
            # Even if empty: without it, clients ask for every scope that the issuer has.
            "scopes_supported": _unique(self._asked),
        }


def _bearer(exchange: Exchange) -> str:
    scheme, _, text = (exchange.headers.get("authorization") or "").partition(" ")
    if scheme.lower() != "bearer":
        raise Refusal(401, "This needs an OAuth access token, in the Authorization header.")
    if not _TOKEN.fullmatch(text := text.strip(" ")):
        raise InvalidToken("The access token is malformed.")
    return text


def _as_headers(returned: object) -> dict[str, str]:
    """Check what `act_as=` returned. The errors show no value, because those are credentials."""
    if not isinstance(returned, Mapping):
        kind = type(returned).__name__
        raise ConfigurationError(f"act_as= must return a dict of headers, not a {kind}.")
    for name, value in returned.items():
        if not isinstance(name, str) or not _HEADER_NAME.fullmatch(name):
            raise ConfigurationError('act_as= must return header names such as "X-Api-Key".')
        if not isinstance(value, str) or not _HEADER_VALUE.fullmatch(value):
            raise ConfigurationError(f"act_as= must give {name} as a str of one line, in ASCII.")
    return {name.lower(): value for name, value in returned.items()}


def _host(exchange: HttpRequest) -> str:
    return hostname(exchange.validated_host() or exchange.headers.get("host") or "")


def _is_legacy(exchange: HttpRequest) -> bool:
    if exchange.route in ("metadata", "well_known"):
        return exchange.query == _FOR_SSE
    return exchange.route in ("sse", "messages")


def _checked(scopes: Sequence[str], option: str) -> tuple[str, ...]:
    for scope in as_tuple(scopes):
        if not isinstance(scope, str) or not SCOPE.fullmatch(scope):
            raise ConfigurationError(
                f"{option}= has {scope!r}. It takes a list of words without spaces or quotes."
            )
        if scope == "offline_access":
            raise ConfigurationError(f"Take offline_access out of {option}=. Clients add it.")
    return as_tuple(scopes)


def _unique(scopes: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(scopes))
