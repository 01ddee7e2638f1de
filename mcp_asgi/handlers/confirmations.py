"""Confirmations for clients that cannot ask: a token that a second call sends back, once."""

import secrets

from itsdangerous import BadData

from mcp_asgi.handlers.context import Context
from mcp_asgi.handlers.question_state import claim, signer_for
from mcp_asgi.protocol.errors import ToolError

_FORMAT = "1."


async def issue_confirmation(ctx: Context, subject: str) -> str:
    """Return a token that is good for this user, mount, tool and subject, as long as a question."""
    signer = await signer_for(ctx._call, "confirmation", subject)
    return signer.sign(_FORMAT + secrets.token_urlsafe(12)).decode()


async def use_confirmation(ctx: Context, subject: str, token: str) -> None:
    """Raise `ToolError`, unless this is the first use of a token that was issued for `subject`."""
    call = ctx._call
    signer = await signer_for(call, "confirmation", subject)
    try:
        signed = signer.unsign(token, int(call.server.question_timeout) + 1)
    except BadData:
        raise ToolError(
            "This confirmation has expired, or what would happen is not what it was given for. "
            "Nothing was done. Call again without it, for a new preview."
        ) from None
    if not await claim(call, signer.get_signature(signed)):
        raise ToolError("This confirmation has been used already. The call may have completed.")
