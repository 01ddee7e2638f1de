"""Log a test in at a mount that takes only OAuth tokens."""

import secrets
from collections.abc import Sequence

from mcp_asgi.handlers.caller import user_id_of
from mcp_asgi.handlers.token import Token
from mcp_asgi.http.forced_tokens import FORCED_TOKENS


def token_for(
    user: object, *, scopes: Sequence[str] = (), read_only: bool = False
) -> dict[str, str]:
    """Return `headers=` that any `SiteLogin` or `OAuth` in this process takes for this user's."""
    header = f"Bearer test_{secrets.token_urlsafe(32)}"
    token = Token(
        subject=user_id_of(user),
        audience=(),
        scopes=scopes,
        client_id="test",
        client_name="Test",
        read_only=read_only,
    )
    FORCED_TOKENS[header] = token, user
    return {"Authorization": header}
