"""An in-process client for your tests, alone or on your framework's own test client."""

from mcp_asgi.testing.answers import CANCEL, DECLINE
from mcp_asgi.testing.client import AsyncClient, Client, Result
from mcp_asgi.testing.tokens import token_for

__all__ = ["CANCEL", "DECLINE", "AsyncClient", "Client", "Result", "token_for"]
