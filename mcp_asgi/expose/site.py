"""What an adapter tells `expose` about an app."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from functools import cached_property
from typing import Any

from mcp_asgi.expose.models import Guess
from mcp_asgi.expose.operation import Operation


class Site(ABC):
    @abstractmethod
    def routes(self) -> Iterable[tuple[str, Any, Any]]:
        """Each path of the app, what is routed there, and the host's own object for the route."""

    @abstractmethod
    def find(self, view: Any) -> Iterable[Operation]:
        """The operations of one view, which may be given by its route's name or its path."""

    @abstractmethod
    def find_all(self, api: Any) -> Iterable[Operation] | None:
        """The operations of a router, a blueprint or the like. None if it is no such thing."""

    def read_model(self, model: Any) -> Guess | None:
        """The schema of one of the host's own forms or serializers."""
        return None

    @cached_property
    def mounts(self) -> list[str]:
        """The paths of the app's MCP endpoints. It is first read in a request, when all exist."""
        return [path for path, routed, _ in self.routes() if is_ours(routed)]


def is_ours(routed: Any) -> bool:
    """Whether a route is one of the MCP endpoint's."""
    return str(getattr(routed, "__module__", "")).startswith("mcp_asgi")
