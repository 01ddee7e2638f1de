"""What `manage.py mcp stdio` and `flask mcp stdio` share."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from pkgutil import resolve_name
from typing import Any

from mcp_asgi.handlers.caller import Caller
from mcp_asgi.http.endpoint import Endpoint
from mcp_asgi.protocol.errors import ConfigurationError
from mcp_asgi.runtime.job import HANDLER_THREADS
from mcp_asgi.runtime.loggers import get_logger
from mcp_asgi.runtime.pools import pool
from mcp_asgi.runtime.waiting import in_thread, run_blocking
from mcp_asgi.server.server import Server, as_server
from mcp_asgi.stdio.connection import Host, Work

logger = get_logger()


def on_threads(request: Callable[[], AbstractContextManager[Caller]]) -> Host:
    """Return a host that gives each message a thread and a request, as a WSGI server would."""

    def run(work: Work) -> None:
        failure = None
        try:
            with request() as caller:
                run_blocking(work(caller))
                if (failure := caller.failure) is not None:
                    raise failure.exception  # The host ends the request as that of a failed view.
        except Exception as problem:
            if failure is None or problem is not failure.exception:
                raise

    return lambda work: in_thread(pool("request", HANDLER_THREADS), lambda: run(work))


def choose_server(target: str | None, mounts: Iterable[Endpoint], has_user: bool) -> Server:
    """Return the server at `module:name`, or the only one that the app has mounted."""
    mounts = list(mounts)
    servers = {mount.mcp for mount in mounts} if target is None else {as_server(named(target))}
    if len(servers) != 1:
        raise ConfigurationError(
            f"The app mounts {len(servers)} MCP servers. Name the one to serve, as module:name."
        )
    [server] = servers
    if not has_user and any(m.mcp is server and (m.guards or m.login) for m in mounts):
        logger.warning("Serving with no user. A mount's auth= guards its URL, and not stdio.")
    return server


def named(target: str) -> Any:
    try:
        return resolve_name(target)
    except (ImportError, AttributeError, ValueError) as error:
        raise ConfigurationError(f"Cannot load {target!r}: {error}") from error
