"""The handlers of an included SDK or FastMCP server run outside the request.

They have none of its thread-locals, connections or transactions, and may outlast it. With the
app's ORM they would read every tenant's rows and leave connections open, so adapters refuse that.
"""

from contextvars import ContextVar

from mcp_asgi.protocol.errors import ConfigurationError

_included: ContextVar[bool] = ContextVar("mcp_asgi.included", default=False)


class OrmRefused(ConfigurationError):
    def __init__(self) -> None:
        super().__init__(
            "A handler of an included SDK or FastMCP server cannot use the app's ORM: it runs "
            "outside the request, with no tenant and no transaction. Port the handler, by "
            "registering the same function on an mcp_asgi.Server."
        )


def mark_included_handler() -> None:
    """The SDK passes this task's context on to the handler, and to its threads."""
    _included.set(True)


def is_included_handler() -> bool:
    return _included.get()
