"""Access tokens that are JWTs, signed with a key that the issuer publishes."""

import re
from collections.abc import Sequence

import jwt
import msgspec

from mcp_asgi.handlers.items import as_tuple
from mcp_asgi.handlers.token import Token
from mcp_asgi.oauth import urls
from mcp_asgi.oauth.keys import KeySet
from mcp_asgi.oauth.tokens import InvalidToken, TokenVerifier
from mcp_asgi.protocol.errors import ConfigurationError
from mcp_asgi.runtime.job import steppable

# No HMAC and no "none": with those, a published key would let anyone sign.
ALGORITHMS = (
    *(family + bits for family in ("RS", "PS", "ES") for bits in ("256", "384", "512")),
    "EdDSA",
)

# An issuer signs other things with the same keys, such as "logout+jwt" and "oauth-id-jag+jwt".
_ACCESS_TOKEN_TYPE = re.compile(r"(application/)?(jwt|jose|([\w.-]+-)?at\+jwt)", re.IGNORECASE)

_REASONS: dict[type, str] = {
    jwt.ExpiredSignatureError: "The access token has expired.",
    jwt.ImmatureSignatureError: "The access token is not valid yet.",
    jwt.InvalidIssuerError: "The access token is from another issuer.",
    jwt.InvalidSignatureError: "The access token's signature is wrong.",
}


class _Claims(msgspec.Struct):
    sub: str
    exp: float
    aud: str | list[str] | None = None
    scope: str | list[str] | None = None
    scp: str | list[str] | None = None
    client_id: str | None = None
    azp: str | None = None
    cid: str | None = None  # Okta's name for the client.
    appid: str | None = None  # Entra's, in its tokens of version 1.
    token_use: str | None = None  # Cognito's: "access" or "id".


class JwtVerifier(TokenVerifier):
    """Checks a JWT's signature, issuer and times. It must have `iss`, `sub`, `aud` and `exp`.

    Args:
        issuer: Exactly as in the tokens' `iss`, where a last slash counts.
        client_ids: Tokens of these clients need no `aud`, which Cognito leaves out. Name only
            clients that serve this endpoint alone.
        jwks_url: Where the keys are. By default the issuer's metadata says.
        allow_http: Let `jwks_url` be plain HTTP, on a private network.
        algorithms: Those to accept. By default, all that use a public key.
        leeway: Seconds by which the issuer's clock may be ahead.
        max_age: Seconds after which the keys are fetched again.
        cooldown: The least seconds between two fetches.
    """

    def __init__(
        self,
        issuer: str,
        *,
        client_ids: Sequence[str] = (),
        jwks_url: str | None = None,
        allow_http: bool = False,
        algorithms: Sequence[str] = ALGORITHMS,
        leeway: float = 60,
        max_age: float = 300,
        cooldown: float = 10,
    ) -> None:
        super().__init__(issuer)
        if jwks_url is not None:
            urls.check_secure(jwks_url, "Without allow_http=True, jwks_url=", allow_http)
        self._algorithms = as_tuple(algorithms)
        if not self._algorithms or not set(ALGORITHMS).issuperset(self._algorithms):
            raise ConfigurationError(f"algorithms= takes some of {', '.join(ALGORITHMS)}.")
        self._leeway, self._client_ids = leeway, as_tuple(client_ids)
        self._keys = KeySet(issuer, jwks_url, self._algorithms, max_age, cooldown)

    @steppable
    async def verify(self, token: str, resource: str) -> Token:
        try:
            payload = jwt.decode(
                token,
                await self._key_for(token),
                self._algorithms,
                {"verify_aud": False, "require": ["iss"]},  # OAuth checks the audience.
                issuer=[self.issuer],
                leeway=self._leeway,
            )
            claims = msgspec.convert(payload, _Claims)
        except msgspec.ValidationError as error:
            raise InvalidToken(f"The access token's claims are wrong: {error}.") from None
        except (jwt.PyJWTError, ValueError, TypeError, OverflowError, RecursionError) as error:
            reason = _REASONS.get(type(error), "The access token is not a valid JWT.")
            raise InvalidToken(reason) from None
        if "cnf" in payload:  # It is good only with proof of a key, as by DPoP.
            raise InvalidToken("The access token is bound to a key. Send a bearer token.")
        if claims.token_use == "id":
            raise InvalidToken("This is an ID token. Send an access token.")
        client_id = claims.client_id or claims.azp or claims.cid or claims.appid
        if claims.aud is None and client_id not in self._client_ids:
            raise InvalidToken("The access token has no `aud`, nor a client from client_ids=.")
        return Token(
            subject=claims.sub,
            audience=resource if claims.aud is None else claims.aud,
            scopes=claims.scope or claims.scp or (),
            expires_at=claims.exp,
            client_id=client_id,
            claims=payload,
        )

    async def _key_for(self, token: str) -> jwt.PyJWK:
        header = jwt.get_unverified_header(token)
        if header.get("alg") not in self._algorithms:
            raise InvalidToken("The access token's algorithm is not allowed.")
        if not _ACCESS_TOKEN_TYPE.fullmatch(str(header.get("typ", "JWT"))):
            raise InvalidToken("This JWT's `typ` says that it is not an access token.")
        key = await self._keys.find(header.get("kid"), header["alg"])
        if key is None:
            raise InvalidToken("The access token was signed with an unknown key.")
        return key
