"""An in-process client for your tests, alone or on your framework's own test client."""

from mcp_asgi.testing.answers import CANCEL, DECLINE
from mcp_asgi.testing.client import AsyncClient, Client, Result

__all__ = ["CANCEL", "DECLINE", "AsyncClient", "Client", "Result"]
