"""Open a request for a principal, and run some work inside it as a view.

The request goes through the app's middleware to the principal's mount, in this process and with
no network. It carries an `OpenedRequest` in its environ or scope. A client can put only text
there, so nothing that comes over the network can pass for one.
"""

import asyncio
import io
import sys
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping
from contextvars import Context
from typing import Any
from urllib.parse import urlsplit

from mcp_asgi.handlers.caller import Caller, is_active, readable
from mcp_asgi.handlers.failures import Failure
from mcp_asgi.handlers.principal import Principal, describe_user
from mcp_asgi.handlers.translation import explain, translate
from mcp_asgi.http.act_as import ActAs, add_credentials
from mcp_asgi.http.endpoint import Endpoint, mount_key
from mcp_asgi.http.exchange import HostResponse, Replaced
from mcp_asgi.http.wsgi_bodies import Environ
from mcp_asgi.protocol.errors import ConfigurationError, McpError, Refusal
from mcp_asgi.runtime.job import HANDLER_THREADS, Job
from mcp_asgi.runtime.pools import pool
from mcp_asgi.runtime.threads import background_loop
from mcp_asgi.runtime.waiting import in_thread, run_blocking

# Takes a principal's `user_id`, and returns that user or None.
UserLoader = Callable[[str], object]

PRINCIPAL = "mcp_asgi.principal"  # Where the app's middleware finds the principal.
_OPENED = "mcp_asgi.opened_request"


class RequestRefused(Refusal):
    """The work has not run: the user is gone, the mount is not there, or middleware refused."""


class RequestOpener(ABC):
    """Runs work in one app's requests. Each adapter has a subclass, which implements `send`."""

    load_user: UserLoader | None = None
    act_as: ActAs | None = None  # By default, that of the mount's `OAuth` or `SiteLogin` applies.
    server_loop: asyncio.AbstractEventLoop | None = None  # Set if this process serves on a loop.

    @property
    def can_load_users(self) -> bool:
        return self.load_user is not None

    def check(self, principal: Principal) -> None:
        """Raise ConfigurationError if no request could ever be opened for this principal."""
        if principal.user_id is not None and principal.token is None and not self.can_load_users:
            raise ConfigurationError(
                "Work that runs later must load its user again. "
                "Pass load_user=, a function from a user's id to the user."
            )

    async def run[T](
        self,
        principal: Principal,
        work: Callable[[Caller], Awaitable[T]],
        *,
        transaction: bool = True,
    ) -> T:
        """Return what `work` returns or raise what it raises, once the request has ended.

        Args:
            transaction: Whether Django's `ATOMIC_REQUESTS` covers the work. Pass False if the
                work only runs handlers, since each of those gets a transaction of its own.
        """
        opened = self._open(principal, work, transaction)
        await self.send(opened)
        return opened.result

    def run_from_thread[T](
        self,
        principal: Principal,
        work: Callable[[Caller], Awaitable[T]],
        *,
        transaction: bool = True,
    ) -> T:
        """Do as `run` does, from a thread that has no event loop, such as a job worker's."""
        opened = self._open(principal, work, transaction)
        self._send_from_thread(opened)
        return opened.result

    def _open[T](
        self, principal: Principal, work: Callable[[Caller], Awaitable[T]], transaction: bool
    ) -> OpenedRequest[T]:
        self.check(principal)
        return OpenedRequest(principal, work, transaction, self.load_user, self.act_as)

    def _send_from_thread(self, opened: OpenedRequest[Any]) -> None:
        asyncio.run_coroutine_threadsafe(self.send(opened), self.loop()).result()

    def loop(self) -> asyncio.AbstractEventLoop:
        """The web server's loop if there is one, as the app's async clients are tied to that."""
        loop = self.server_loop
        return loop if loop is not None and loop.is_running() else background_loop()

    @abstractmethod
    async def send(self, opened: OpenedRequest[Any]) -> None:
        """Pass the request through the app. Its view calls `run_work`. End with `conclude`."""


class WsgiOpener(RequestOpener):
    """Gives each request a thread and empty context variables, as a WSGI server would."""

    async def send(self, opened: OpenedRequest[Any]) -> None:
        threads = pool("request", HANDLER_THREADS)
        await in_thread(threads, lambda: Context().run(self._send_on_thread, opened))

    def _send_from_thread(self, opened: OpenedRequest[Any]) -> None:
        # The calling thread may be inside a request of its own, as with an eager job queue.
        pool("request", HANDLER_THREADS).submit(
            Context().run, self._send_on_thread, opened
        ).result()

    def _send_on_thread(self, opened: OpenedRequest[Any]) -> None:
        outcome: HostResponse | Exception
        try:
            outcome = self.call_app(opened)
        except Exception as problem:
            outcome = problem
        run_blocking(opened.conclude(outcome))

    @abstractmethod
    def call_app(self, opened: OpenedRequest[Any]) -> HostResponse:
        """Pass the request through the app on this thread, and close the response."""


class OpenedRequest[T]:
    """One request for a principal, on its way through the app."""

    result: T
    caller: Caller | None = None  # This is set once the work has started.
    refusal: RequestRefused | None = None  # Why the work must not start.
    _raised: Exception | None = None  # What the work has raised.

    def __init__(
        self,
        principal: Principal,
        work: Callable[[Caller], Awaitable[T]],
        transaction: bool,
        load_user: UserLoader | None,
        act_as: ActAs | None = None,
    ) -> None:
        self.principal = principal
        self.work = work
        self.transaction = transaction
        self.load_user = load_user
        self.path = principal.mount or "/"
        self._act_as = act_as
        # The user whom the host loads. A token's user is left to `log_in`, as in the call itself.
        self.host_user_id = None if principal.token else principal.user_id

    # Before the request

    def markers(self) -> dict[str, Any]:
        """The entries by which the request's environ or scope is known for an opened one."""
        return {_OPENED: self, PRINCIPAL: self.principal}

    def environ(self, default_host: str, script_name: str) -> Environ:
        """The WSGI environ of an empty POST. It claims HTTPS, so that nothing redirects it."""
        host, prefix = self.principal.host or default_host, script_name.rstrip("/")
        has_prefix = f"{self.path}/".startswith(f"{prefix}/")
        path = self.path.removeprefix(prefix) if has_prefix else self.path
        return self.markers() | {
            "REQUEST_METHOD": "POST",
            "SCRIPT_NAME": prefix.encode().decode("latin-1"),
            "PATH_INFO": path.encode().decode("latin-1"),
            "QUERY_STRING": "",
            "CONTENT_LENGTH": "0",
            "HTTP_HOST": host,
            "HTTP_ACCEPT": "application/json",
            "REMOTE_ADDR": "127.0.0.1",
            "SERVER_NAME": host.partition(":")[0],
            "SERVER_PORT": "443",
            "SERVER_PROTOCOL": "HTTP/1.1",
            "wsgi.version": (1, 0),
            "wsgi.url_scheme": "https",
            "wsgi.input": io.BytesIO(),
            "wsgi.errors": sys.stderr,
            "wsgi.multithread": True,
            "wsgi.multiprocess": True,
            "wsgi.run_once": False,
        }

    # Inside the request

    async def log_in(self, caller: Caller, endpoint: Endpoint | None, user: Any = None) -> None:
        """Log in `user`, whom the host has loaded, or else the principal's. This may refuse."""
        login, token = endpoint and endpoint.login, self.principal.token
        if token is not None:
            caller.token, caller.is_read_only = token, token.read_only
        if self.principal.user_id is None:
            return
        if user is None or token is not None:
            user = self.check_user(await self._load_user(caller, endpoint))
        if user is None:
            return
        if login and self._act_as is None:
            await login.become(caller, user)
        else:
            caller.log_in(user)
        if self._act_as is not None:
            await add_credentials(caller, self._act_as, user)

    async def _load_user(self, caller: Caller, endpoint: Endpoint | None) -> Any:
        user_id, token = self.principal.user_id, self.principal.token
        if token is not None and endpoint and endpoint.login:
            try:
                return await endpoint.login.user_of(token, caller)
            except Refusal as refusal:
                self.refuse(401, refusal.message)
                return None
        return self.load_user and await Job(caller).run(self.load_user, user_id)

    def check_user(self, user: Any) -> Any:
        """Return a loaded user if they may act for the principal. Else refuse, and return None."""
        user_id, user_type = self.principal.user_id, self.principal.user_type
        if not is_active(user):
            self.refuse(401, f"The app has no active user {user_id!r}.")
        elif user_type is not None and describe_user(user) != (user_id, user_type):
            self.refuse(
                401,
                f"The principal names the {user_type} {user_id!r}, and the user who was loaded "
                "is another. Pass a load_user= that returns the same user as your login.",
            )
        return user if self.refusal is None else None

    def refuse(self, status: int, reason: str) -> None:
        """Keep the work from starting. The first reason counts."""
        self.refusal = self.refusal or RequestRefused(status, reason)

    async def run_work(self, caller: Caller, endpoint: Endpoint | None) -> None:
        """Run the work in the view, which must then fail if the caller has a `failure`."""
        if self.refusal is not None or self.caller is not None:
            raise RuntimeError("The work of an opened request runs once, and never if refused.")
        principal, self.caller = self.principal, caller
        caller.scopes, caller.client_id = principal.scopes, principal.client_id
        caller.host_name, caller.mount_path = principal.host, principal.mount
        server_name = endpoint.server.name if endpoint else ""
        caller.mount_key = mount_key(server_name, principal.host, self.path)
        try:
            self.result = await self.work(caller)
        except Exception as problem:
            self._raised = problem
            caller.fail(Failure.of(problem, await translate(caller, problem, "an opened request")))

    # After the request

    async def conclude(self, outcome: HostResponse | Exception) -> None:
        """Take the app's response or exception, and raise unless all has gone well."""
        if (caller := self.caller) is None:
            raise self.refusal or self._not_reached(outcome)
        error: McpError | None = None
        if isinstance(outcome, HostResponse):
            error = Replaced() if caller.failure is None and outcome.status != 200 else None
        elif caller.failure is None or not is_or_holds(outcome, caller.failure.exception):
            error = await explain(Caller(), outcome, "an opened request")
        await caller.finish(error)
        if problem := self._raised or error:
            raise problem

    def _not_reached(self, outcome: HostResponse | Exception) -> Exception:
        if isinstance(outcome, Exception):
            return outcome
        answer, advice = f"status {outcome.status}", "Check the user, host and path parameters."
        if location := outcome.header("location"):
            answer = f"a redirect to {urlsplit(location)._replace(query='').geturl()}"
        elif detail := readable(outcome.body):
            answer += f" ({detail})"
        if outcome.status >= 500:
            advice = "The app's log should have the cause."
        return RequestRefused(
            outcome.status if outcome.status >= 400 else 403,
            f"The app answered POST {self.principal.host or ''}{self.path} with {answer}, "
            f"from its middleware or its router, before the work could start. {advice}",
        )


def opened_request(environ_or_scope: Mapping[str, Any]) -> OpenedRequest[Any] | None:
    """Return the opened request that this is, or None for one that came over the network."""
    found = environ_or_scope.get(_OPENED)
    return found if isinstance(found, OpenedRequest) else None


def is_or_holds(problem: Exception, wanted: Exception) -> bool:
    """Whether this is the wanted exception. Middleware that has a task group raises a group."""
    if isinstance(problem, ExceptionGroup):
        return problem.subgroup(lambda each: each is wanted) is not None
    return problem is wanted
