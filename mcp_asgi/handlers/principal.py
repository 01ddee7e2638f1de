"""Who calls and where, as plain data that can be stored and outlive the request."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Self

import msgspec

from mcp_asgi.handlers.caller import Caller, is_logged_in
from mcp_asgi.handlers.token import Token

FORMAT_VERSION = 1


class Principal(msgspec.Struct, frozen=True, kw_only=True):
    """Who calls and where. It holds no credential, and is not signed.

    Attributes:
        user_id: The user's id, or None for an anonymous caller.
        user_type: The name of the user's class. If it is set, the user who is loaded must have
            this class and this very id. So a token's subject is never taken for a row's key.
        client_id: The OAuth client that acted for the user.
        scopes: The scopes of the caller's token.
        host: The host that the request was sent to, with any port. None means the app's default.
        mount: The endpoint's path with its parameters filled in, such as "/t/acme/mcp". It is
            None for a server that is not mounted.
        path_params: Those parameters, as text.
        token: What the caller's access token said, but not the token itself.
    """

    user_id: str | None = None
    user_type: str | None = None
    client_id: str | None = None
    scopes: frozenset[str] = frozenset()
    host: str | None = None
    mount: str | None = None
    path_params: Mapping[str, str] = {}
    token: Token | None = None

    @classmethod
    def of(cls, caller: Caller) -> Self:
        """Return the principal of a live call. Handlers have it as `ctx.principal`."""
        user_id, user_type = describe_user(caller.user)
        return cls(
            user_id=user_id,
            user_type=user_type,
            client_id=caller.client_id,
            scopes=caller.scopes,
            host=caller.host_name,
            mount=caller.mount_path,
            path_params={name: str(value) for name, value in caller.path_params.items()},
            token=caller.token and _storable(caller.token),
        )

    def to_json(self) -> str:
        """Return the text to store. Later releases will be able to read it."""
        fields = msgspec.structs.asdict(self) | {"path_params": dict(self.path_params)}
        if self.token is None:
            del fields["token"]
        return msgspec.json.encode({"version": FORMAT_VERSION} | fields, order="sorted").decode()

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        """Read what `to_json` returned. Raise ValueError for anything else."""
        try:
            fields = msgspec.json.decode(text, type=dict[str, Any])
            if (version := fields.get("version")) != FORMAT_VERSION:
                raise ValueError(f"it has version {version!r}, and not {FORMAT_VERSION}")
            if missing := set(cls.__struct_fields__) - {"token", *fields}:
                # A record that has lost its user must not be read as an anonymous caller's.
                raise ValueError(f"it lacks {', '.join(sorted(missing))}")
            return msgspec.convert(fields, cls)
        except (msgspec.DecodeError, ValueError) as error:
            raise ValueError(f"Cannot read this principal: {error}.") from error


def _storable(token: Token) -> Token:
    """A verifier may put objects among the claims, such as the token's own row. Those stay out."""
    return dataclasses.replace(
        token,
        subject=str(token.subject),
        audience=token.audience if isinstance(token.audience, str) else list(token.audience),
        scopes=token.scopes if isinstance(token.scopes, str) else list(token.scopes),
        claims={name: value for name, value in token.claims.items() if _is_json(value)},
    )


def _is_json(value: object) -> bool:
    if isinstance(value, dict):
        return all(isinstance(key, str) and _is_json(each) for key, each in value.items())
    if isinstance(value, list):
        return all(map(_is_json, value))
    return value is None or type(value) in (str, int, float, bool)


def describe_user(user: Any) -> tuple[str | None, str | None]:
    """Return a user's id and the name of their class. An anonymous user has neither."""
    if not is_logged_in(user):
        return None, None
    # Unlike `type()`, `__class__` sees through the lazy objects that hosts keep users in.
    return Caller(user=user).identity(), user.__class__.__name__
