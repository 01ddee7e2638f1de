"""`Server`: what users register their functions on."""

import inspect
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, ClassVar, Never, Unpack, overload

from pydantic import PydanticUserError

from mcp_asgi.backplane.hub import Hub, open_backplane
from mcp_asgi.handlers import porting
from mcp_asgi.handlers.completions import Completable, check_completer
from mcp_asgi.handlers.guards import Guard
from mcp_asgi.handlers.items import Options, as_prefix, check_options
from mcp_asgi.handlers.prompts import Prompt
from mcp_asgi.handlers.resources import CacheScope, ResourceOptions, cache_hints, resource
from mcp_asgi.handlers.signature import Signature
from mcp_asgi.handlers.tools import HINTS, Tool, ToolOptions
from mcp_asgi.protocol.content import Icon
from mcp_asgi.protocol.errors import ConfigurationError
from mcp_asgi.server import placement
from mcp_asgi.server.state import ServerState
from mcp_asgi.server.upstreams import ForeignServer, Includable, UpstreamOptions
from mcp_asgi.server.watchdog import Watchdog
from mcp_asgi.store.choice import StoreChoice


class Server:
    """A set of tools, resources and prompts. Mount it in an app, or serve it over stdio.

    Args:
        name: Shown to clients. It also keeps servers that share a backplane apart.
        backplane: A Redis URL, for several machines. None is a private SQLite file.
        store: A SQLAlchemy engine or URL, for logins, tasks and audit records. None is the site's
            database on Django, and elsewhere a private SQLite file.
        tasks: Where tools with `task=` run. None is a pool of threads in the web process.
        secret: Signs the state of questions. By default, the host's secret key is used.
        timeout: Seconds after which a handler is cancelled.
        question_timeout: Seconds that a client has to answer a question.
        max_calls: Handlers that may run at once in one process.
        page_size: Items in one page of a list.
        cache_ttl: Seconds for which clients may keep lists.
        cache_scope: "public" lets shared caches keep lists that no guard filters.
        ignore_extra: Drop unknown arguments of tools, and do not refuse them.
        log_arguments: Put arguments in the log record of each call.
    """

    # These are built on this layer, so the package's `__init__` plugs them in.
    _install_built_in: ClassVar[Callable[[Server, str], object]]
    _include_upstream: ClassVar[Callable[..., object]]

    def __init__(
        self,
        name: str,
        *,
        version: str = "0",
        title: str | None = None,
        instructions: str | None = None,
        website_url: str | None = None,
        icons: Sequence[Icon] | None = None,
        backplane: str | None = None,
        store: object = None,
        tasks: object = None,
        secret: str | bytes | None = None,
        timeout: float | None = None,
        question_timeout: float = 600,
        max_calls: int = 1000,
        page_size: int = 1000,
        cache_ttl: float = 0,
        cache_scope: CacheScope = "private",
        ignore_extra: bool = False,
        log_arguments: bool = False,
        **unknown: Never,
    ) -> None:
        if unknown:
            advice = porting.SERVER_OPTIONS.get(option := min(unknown), "")
            raise TypeError(f"Server() has no option {option}=. {advice}".rstrip())
        if min(page_size, max_calls, question_timeout) <= 0:
            raise ConfigurationError("page_size=, max_calls= and question_timeout= must exceed 0.")
        with naming(f"Server({name!r})"):
            list_hints = cache_hints(cache_ttl, cache_scope)
        info = {
            "title": title and str(title),
            "websiteUrl": website_url,
            "icons": porting.as_json(icons),
        }
        # The file that defines a server is what its project's processes have in common.
        project = os.path.realpath(placement.user_frame().f_code.co_filename)
        self.name = name
        self._state = ServerState(
            name=name,
            info={"name": name, "version": version} | {k: v for k, v in info.items() if v},
            instructions=instructions,
            backplane=backplane,
            hub=Hub(open_backplane(backplane, name, project)),
            store=StoreChoice(store),
            secret=secret,
            timeout=timeout,
            question_timeout=question_timeout,
            page_size=page_size,
            list_hints=list_hints,
            ignore_extra=ignore_extra,
            log_arguments=log_arguments,
            watchdog=Watchdog(max_calls),
            task_backend=tasks,
            new_built_in=lambda name: Server._install_built_in(self, name),
        )

    @property
    def instructions(self) -> str | None:
        """What clients are told about using this server."""
        return self._state.instructions

    @instructions.setter
    def instructions(self, text: str | None) -> None:
        self._state.instructions = text

    if not TYPE_CHECKING:  # To a type checker, this would make every name look valid.

        def __getattr__(self, name: str) -> Never:
            advice = porting.SERVER_METHODS.get(name, "")
            raise AttributeError(f"A Server has no attribute {name!r}. {advice}".rstrip())

    # Registering

    @overload
    def tool[F: Callable[..., Any]](self, function: F, /, **options: Unpack[ToolOptions]) -> F: ...
    @overload
    def tool[F: Callable[..., Any]](
        self, function: str = ..., /, **options: Unpack[ToolOptions]
    ) -> Callable[[F], F]: ...
    def tool(self, function: Any = None, /, **options: Unpack[ToolOptions]) -> Any:
        """Offer a function as a tool. Its signature gives the schemas."""
        porting.spread_annotations(options, HINTS)
        options.setdefault("ignore_extra", self._state.ignore_extra)
        return self._decorate(
            function,
            options,
            ToolOptions,
            lambda signature: self._state.add(Tool(signature, options)),
        )

    def resource[F: Callable[..., Any]](
        self, uri: str, **options: Unpack[ResourceOptions]
    ) -> Callable[[F], F]:
        """Offer a function as the resource at a URI, or at all that fit a `{template}`."""
        if not isinstance(uri, str):
            raise ConfigurationError(f'{_name(uri)}: write @mcp.resource("scheme://path").')
        return self._decorate(  # type: ignore[no-any-return]
            None,
            options,
            ResourceOptions,
            lambda found: self._state.add(resource(found, uri, options)),
        )

    @overload
    def prompt[F: Callable[..., Any]](self, function: F, /, **options: Unpack[Options]) -> F: ...
    @overload
    def prompt[F: Callable[..., Any]](
        self, function: str = ..., /, **options: Unpack[Options]
    ) -> Callable[[F], F]: ...
    def prompt(self, function: Any = None, /, **options: Unpack[Options]) -> Any:
        """Offer a function as a prompt. It returns text, blocks or messages."""
        return self._decorate(
            function,
            options,
            Options,
            lambda signature: self._state.add(Prompt(signature, options)),
        )

    @overload
    def completion[F: Callable[..., Any]](self, function: F, /) -> F: ...
    @overload
    def completion[F: Callable[..., Any]](
        self, ref: str = ..., argument: str = ..., /
    ) -> Callable[[F], F]: ...
    def completion(self, ref: Any = None, argument: str | None = None, /) -> Any:
        """Suggest values for an argument of the prompt or URI template `ref`, or for all.

        The function takes any of `value`, `argument`, `arguments` and `ref`.
        """

        def register(signature: Signature) -> None:
            check_completer(signature)
            items = self._state.catalog.items
            item = items["prompts"].get(ref) or items["resourceTemplates"].get(ref)
            if not isinstance(ref, str):
                self._state.completers[:] = [signature]
            elif isinstance(item, Completable):
                item.completers[argument] = signature
            else:
                raise ValueError(f"{ref!r} is not a prompt or URI template. Register that first")

        return self._decorate(ref if callable(ref) else None, {}, Options, register)

    def skills(
        self,
        folder: str | os.PathLike[str],
        *,
        guards: Sequence[Guard] = (),
        scopes: Sequence[str] = (),
    ) -> None:
        """Offer the skills in a folder. A relative path starts at the calling module's folder."""
        with naming(f"skills({str(folder)!r})"):
            self._state.built_in("skills").add_folder(folder, {"guards": guards, "scopes": scopes})

    def middleware[F: Callable[..., Any]](self, hook: F) -> F:
        """Run a generator around each request: `result = yield` stands for the request."""
        if not (inspect.isgeneratorfunction(hook) or inspect.isasyncgenfunction(hook)):
            raise ConfigurationError(f"{_name(hook)}: middleware takes `ctx` and must yield once.")
        self._state.hooks.append(hook)
        return hook

    def _decorate(
        self, function: Any, options: Any, allowed: Any, register: Callable[[Signature], None]
    ) -> Any:
        if isinstance(function, str):
            options.setdefault("name", function)
            function = None

        def decorator[F: Callable[..., Any]](function: F) -> F:
            frame = placement.user_frame()
            with naming(_name(function)):
                if not callable(function):
                    raise ValueError("that is not a function")
                check_options(options, allowed)
                signature = Signature(function, frame.f_locals)
                signature.check_guards("guards" in options)
                register(signature)
            if check := placement.watch(function, frame):
                for server in self._state.with_parents():
                    server.pending_checks.append(check)
            return function

        return decorator if function is None else decorator(function)

    # Changing and combining

    def remove_tool(self, name: str) -> None:
        """Withdraw a tool in this process, and tell clients."""
        self._state.remove("tools", name)

    def remove_prompt(self, name: str) -> None:
        """Withdraw a prompt in this process, and tell clients."""
        self._state.remove("prompts", name)

    def remove_resource(self, uri: str) -> None:
        """Withdraw a resource or template in this process, and tell clients."""
        self._state.remove("resourceTemplates" if "{" in uri else "resources", uri)

    def include(
        self,
        other: Server | Includable,
        prefix: str = "",
        *,
        guards: Sequence[Guard] = (),
        scopes: Sequence[str] = (),
        listed: bool = True,
        **upstream_options: Unpack[UpstreamOptions],
    ) -> None:
        """Offer all that another server offers, now and later, with names as `prefix_name`.

        URIs stay as they are. `other` is a `Server`, or whatever the gateway can reach.
        With `listed=False`, clients find its tools by search.
        """
        options: ToolOptions = {"guards": guards, "scopes": scopes, "listed": listed}
        prefix = as_prefix(prefix)
        if not isinstance(other, Server):
            Server._include_upstream(self, other, prefix, options, **upstream_options)
            self._state.install_for_sources()
            return
        with naming(f"include({other.name!r})"):
            if upstream_options or other._state in self._state.with_parents():
                raise ValueError(
                    "it must be another server, and takes prefix, guards, scopes and listed"
                )
            self._state.include(other._state, prefix, options)

    # Notifying

    def notify_resource_updated(self, uri: str) -> None:
        """Tell the clients that subscribed to a resource. Call it from any thread or process."""
        self._state.notify("notifications/resources/updated", str(uri))

    def notify_tools_changed(self) -> None:
        """Tell clients to list the tools again."""
        self._state.notify("notifications/tools/list_changed")

    def notify_prompts_changed(self) -> None:
        """Tell clients to list the prompts again."""
        self._state.notify("notifications/prompts/list_changed")

    def notify_resources_changed(self) -> None:
        """Tell clients to list the resources again."""
        self._state.notify("notifications/resources/list_changed")


AnyServer = Server | ForeignServer


def state_of(server: Server) -> ServerState:
    """Return what stands behind a server. It is for this package and its adapters."""
    return server._state


def as_server(server: AnyServer) -> Server:
    """Return our own server as it is, and put the gateway in front of anyone else's."""
    if isinstance(server, Server):
        return server
    if not any(cls.__module__.startswith(("mcp.", "fastmcp.")) for cls in type(server).__mro__):
        raise ConfigurationError(f"Expected a Server, not {server!r}. Check the arguments' order.")
    front = Server(server.name, instructions=server.instructions)
    front.include(server)
    return front


def _name(function: object) -> str:
    return getattr(function, "__qualname__", None) or repr(function)


@contextmanager
def naming(subject: str) -> Iterator[None]:
    try:
        yield
    except PydanticUserError as error:
        raise ConfigurationError(
            f"{subject}: one of its types has no JSON form. Use plain types or dataclasses, "
            f"or pydantic models, which alone can read ORM objects. {error.message.split('. ')[0]}"
        ) from None
    except ValueError as error:
        raise ConfigurationError(f"{subject}: {error}.") from None
