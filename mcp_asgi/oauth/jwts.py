"""Access tokens that are JWTs, signed with a key that the issuer publishes."""

from collections.abc import Sequence

import jwt
import msgspec

from mcp_asgi.handlers.items import as_tuple
from mcp_asgi.oauth import urls
from mcp_asgi.oauth.keys import KeySet
from mcp_asgi.oauth.tokens import InvalidToken, Token, TokenVerifier
from mcp_asgi.protocol.errors import ConfigurationError

# No HMAC and no "none": with those, a published key would let anyone sign.
ALGORITHMS = (
    *(family + bits for family in ("RS", "PS", "ES") for bits in ("256", "384", "512")),
    "EdDSA",
)

_REASONS: dict[type, str] = {
    jwt.ExpiredSignatureError: "The access token has expired.",
    jwt.ImmatureSignatureError: "The access token is not valid yet.",
    jwt.InvalidIssuerError: "The access token is from another issuer.",
    jwt.InvalidSignatureError: "The access token's signature is wrong.",
}


class _Claims(msgspec.Struct):
    sub: str
    aud: str | list[str]
    exp: float
    scope: str | list[str] | None = None
    scp: str | list[str] | None = None
    client_id: str | None = None
    azp: str | None = None


class JwtVerifier(TokenVerifier):
    """Checks a JWT's signature, issuer and times. It must have `iss`, `sub`, `aud` and `exp`.

    Args:
        issuer: Exactly as in the tokens' `iss`, where a last slash counts.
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
        self._leeway = leeway
        self._keys = KeySet(issuer, jwks_url, self._algorithms, max_age, cooldown)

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
        return Token(
            subject=claims.sub,
            audience=claims.aud,
            scopes=claims.scope or claims.scp or (),
            expires_at=claims.exp,
            client_id=claims.client_id or claims.azp,
            claims=payload,
        )

    verify.steppable = True  # type: ignore[attr-defined]

    async def _key_for(self, token: str) -> jwt.PyJWK:
        header = jwt.get_unverified_header(token)
        if header.get("alg") not in self._algorithms:
            raise InvalidToken("The access token's algorithm is not allowed.")
        key = await self._keys.find(header.get("kid"), header["alg"])
        if key is None:
            raise InvalidToken("The access token was signed with an unknown key.")
        return key
