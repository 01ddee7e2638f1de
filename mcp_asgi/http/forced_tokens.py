"""Tokens that a test has made up. Only `mcp_asgi.testing.token_for` adds any."""

from typing import Any

from mcp_asgi.handlers.token import Token

# By the `Authorization` header's value: what the token says, and its user.
FORCED_TOKENS: dict[str | None, tuple[Token, Any]] = {}
