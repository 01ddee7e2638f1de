"""What a server offers: the part that tools, resources and prompts have in common."""

import copy
import difflib
import re
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from inspect import isawaitable
from typing import Any, ClassVar, Literal, Self, TypedDict

from mcp_asgi.handlers import foreign, model_apis, porting, publishing
from mcp_asgi.handlers.call import Call
from mcp_asgi.handlers.context import Context
from mcp_asgi.handlers.guards import Guard, ResponseReturned
from mcp_asgi.handlers.question_state import Unanswered
from mcp_asgi.handlers.questions import Lookup
from mcp_asgi.handlers.signature import Signature
from mcp_asgi.handlers.translation import Visibility
from mcp_asgi.protocol import jsonrpc
from mcp_asgi.protocol.content import Icon
from mcp_asgi.protocol.errors import ConfigurationError, InsufficientScope
from mcp_asgi.protocol.jsonrpc import Argument, Json
from mcp_asgi.runtime.job import Stopped

Kind = Literal["tools", "prompts", "resources", "resourceTemplates"]
Render = Callable[[Any], Json]

_NAME = re.compile(r"[A-Za-z0-9_.-]{1,128}")
SCOPE = re.compile(r"[!#-\[\]-~]+")
_PLAIN = frozenset({str, int, float, bool, dict, list, type(None)})
# The options that a built-in extension serves, and its name.
_SERVED_BY = {"ui": "apps", "app_only": "apps", "task": "tasks"}


class Options(TypedDict, total=False):
    """What `tool`, `resource` and `prompt` all take."""

    name: str
    title: str
    description: str
    icons: Sequence[Icon]
    meta: Json
    guards: Sequence[Guard]
    scopes: Sequence[str]
    timeout: float


class Item(ABC):
    kind: Kind
    key_field: ClassVar[str] = "name"
    headers: dict[str, tuple[str, ...]] = {}  # noqa: RUF012  Arguments repeated in headers.
    middleware: tuple[list[Any], ...] = ()  # From the servers that it was included from.
    login_problem: str | None = None  # Why it cannot serve a token's user without `act_as=`.
    needs: tuple[str, ...] = ()  # The built-in extensions that a server must have to offer it.
    is_local = False  # Whether it is left out when its server is included in another.
    is_listed = True  # If not, clients find it by search.
    # These say how a tool's schemas are listed. `listing` itself keeps the exact ones.
    is_relayed = False  # Whether the listing is another server's, and goes out unchanged.
    omitted_is_null = True  # Whether leaving out an argument that shows no default means null.
    enforces_output = False  # Whether each result is checked against the output schema itself.

    def __init__(self, listing: Json, options: Options) -> None:
        self.listing = {key: value for key, value in listing.items() if value is not None}
        self.guards = as_tuple(options.get("guards"))
        self.scopes: tuple[str, ...] = as_tuple(options.get("scopes"))
        self.timeout = options.get("timeout")
        self.options: Mapping[str, Any] = options
        self.needs += tuple({name for option, name in _SERVED_BY.items() if options.get(option)})
        if not all(isinstance(scope, str) and SCOPE.fullmatch(scope) for scope in self.scopes):
            raise ValueError("scopes= takes a list of words without spaces or quotes")
        self._unlist_if_asked(options)
        self._encode()

    def _unlist_if_asked(self, options: Mapping[str, Any]) -> None:
        if self.kind == "tools" and self.is_listed and not options.get("listed", True):
            self.is_listed, self.needs = False, (*self.needs, "search")

    def _encode(self) -> None:
        self.key: str = self.listing[self.key_field]
        listing = dict(self.listing)
        if self.kind == "tools" and not self.is_relayed:
            listing["inputSchema"] = publishing.input_schema(
                listing["inputSchema"], self.omitted_is_null
            )
            if schema := listing.get("outputSchema"):
                listing["outputSchema"] = publishing.output_schema(schema, self.enforces_output)
            model_apis.warn(listing)
        self.encoded = jsonrpc.raw(listing)

    def update_listing(self, changes: Json) -> None:
        """Change how the item is listed. Call it before the item is in a catalog."""
        self.listing = self.listing | changes
        self._encode()

    def included(self, prefix: str, options: Options, middleware: list[Any]) -> Self:
        """Return the item as another server offers it."""
        item = copy.copy(self)
        item.listing = self.listing | {"name": prefix + self.listing["name"]}
        item.guards = (*as_tuple(options.get("guards")), *self.guards)
        item.scopes = (*as_tuple(options.get("scopes")), *self.scopes)
        item.middleware = (middleware, *self.middleware)
        item._unlist_if_asked(options)
        item._encode()
        return item

    def at(self, names: frozenset[str]) -> Item:
        """Return the item as a mount with these path parameters offers it."""
        return self

    async def admit(self, call: Call) -> None:
        """Raise unless the caller may use this item."""
        for guard in self.guards:
            if not isinstance(guard, Visibility):
                await call.caller.check(guard, call.job)
        self.check_scopes(call.caller.scopes)

    def check_scopes(self, granted: frozenset[str]) -> None:
        if not granted.issuperset(self.scopes):
            raise InsufficientScope(self.scopes)

    @abstractmethod
    def run(self, call: Call) -> Awaitable[Json]: ...

    async def prepare(self, call: Call) -> None:  # noqa: B027
        """Do what needs the client before a run that comes later, such as checking arguments."""

    async def complete(self, argument: Argument, call: Call) -> Json:
        return {"completion": {"values": []}}


def as_tuple(value: Any) -> tuple[Any, ...]:
    if value is None:
        return ()
    return tuple(value) if isinstance(value, list | tuple | set | frozenset) else (value,)


def as_prefix(prefix: str) -> str:
    return prefix + "_" if prefix[-1:].isalnum() else prefix


def check_options(options: Mapping[str, Any], allowed: Any) -> None:
    """Raise for an option that the TypedDict `allowed` does not have."""
    if unknown := options.keys() - allowed.__optional_keys__:
        option = min(unknown)
        if advice := porting.OPTIONS.get(option):
            raise ValueError(f"{option}= is not an option. {advice}")
        nearest = difflib.get_close_matches(option, allowed.__optional_keys__, 1, 0)
        raise ValueError(f"{option}= is not an option. Did you mean {nearest[0]}=?")


def describe(signature: Signature, options: Options) -> Json:
    name = options.get("name") or signature.name.rpartition(".")[2]
    title, description = options.get("title"), options.get("description", signature.description)
    return {
        "name": name,
        "title": title and str(title),
        "description": description and str(description),
        "icons": porting.as_json(options.get("icons")),
        "_meta": options.get("meta"),
    }


def check_name(name: str) -> None:
    if not _NAME.fullmatch(name):
        raise ValueError(
            f"{name!r} is not a valid name. Pass name= with up to 128 letters, digits, _ - or ."
        )


def invoke(signature: Signature, call: Call, arguments: Json, render: Render) -> Awaitable[Json]:
    """Run a handler inside whatever the host puts around a view, such as a transaction."""
    call.has_run = True
    return call.caller.around(signature, partial(_run_handler, signature, call, arguments, render))


async def ask_parameters(signature: Signature, call: Call, arguments: Json) -> None:
    """Get the answers that a handler's parameters ask for, and do not run its body."""

    async def ask(dependencies: Json) -> Json:
        return await _answers(signature, call, _injected(signature, call, arguments | dependencies))

    if signature.questions:
        await call.caller.around(signature, ask)


async def _run_handler(
    signature: Signature, call: Call, arguments: Json, render: Render, dependencies: Json
) -> Json:
    caller = call.caller
    if signature.is_decorated and signature.contexts:
        # Fix the identity now. An answer is verified before a decorator can log anyone in.
        with suppress(ConfigurationError):
            caller.identity()
    caller.output.acknowledge()
    if signature.injects:
        values = _injected(signature, call, arguments | dependencies)
        if signature.questions:
            values |= await _answers(signature, call, values)
        first = (values.pop(signature.requests[0]),) if signature.request_first else ()
        start = partial(signature.function, *first, **values)
    else:
        start = partial(signature.function, **arguments)
    if signature.is_async:
        result = start()
    else:
        result = await call.job.run_sync(partial(_on_thread, start, signature, call, render))
    if type(result) is not dict:  # A plain decorator may have returned a coroutine.
        result = _finish(await call.job.run_async(result), signature, call, render)
    if caller.headers_sent:
        caller.check_session()
    return result  # type: ignore[no-any-return]


def _on_thread(start: Callable[[], Any], signature: Signature, call: Call, render: Render) -> Any:
    if call.job.cancelled:  # The call was cancelled while it waited for a thread.
        raise Stopped
    value = start()
    if type(value) not in _PLAIN and isawaitable(foreign.unproxied(value)):
        return value
    # Rendering may query a database, so it stays on the handler's thread.
    return _finish(value, signature, call, render)


def _finish(value: Any, signature: Signature, call: Call, render: Render) -> Json:
    if call.saw_cancellation or call.is_abandoned():
        raise Stopped  # Its work is half done or no longer wanted, so the host must roll it back.
    if call.question_state is not None and call.question_state.open:
        raise Unanswered  # The handler caught this exception when it asked.
    if type(value) not in _PLAIN:
        value = foreign.unproxied(value)
        if call.caller.is_response(value, signature):
            raise ResponseReturned(value)
    return render(value)


def _injected(signature: Signature, call: Call, arguments: Json) -> Json:
    if signature.contexts:
        arguments.update(dict.fromkeys(signature.contexts, Context(call)))
    if signature.requests:
        arguments.update(dict.fromkeys(signature.requests, call.caller.request))
    return arguments


async def _answers(signature: Signature, call: Call, values: Json) -> Json:
    """Return the values of the parameters that ask, or end the run to get them."""
    questions, answers = {}, {}
    for name, question in signature.questions.items():
        if (lookup := question.lookup) is None:
            questions[name] = question.filled(values)
        elif (message := await _message(lookup, name, call, values)) is not None:
            questions[name] = question.filled(values, message)
        else:
            answers[name] = copy.copy(lookup.unasked)
    given = call.get_question_state().ask([*questions.values()])
    return answers | dict(zip(questions, given, strict=True))


async def _message(lookup: Lookup, name: str, call: Call, values: Json) -> str | None:
    known = {"request": call.caller.request, "ctx": Context(call)} | values
    message = await call.job.run(
        partial(lookup.function, **{key: known[key] for key in lookup.names})
    )
    kept = call.get_question_state().kept
    if message is not None:
        kept[name] = str(message)
    # Once a question has been asked, a "no" counts even if there is no longer a need to ask.
    return kept.get(name)
