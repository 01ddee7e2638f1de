"""Choose among a view's operations, and offer each as a tool."""

import copy
import re
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from types import UnionType
from typing import Any, cast

from mcp_asgi.expose.inputs import Inputs
from mcp_asgi.expose.operation import METHODS, Operation, View
from mcp_asgi.expose.results import Results
from mcp_asgi.handlers.call import Call
from mcp_asgi.handlers.context import Context
from mcp_asgi.handlers.items import (
    Item,
    Options,
    as_prefix,
    as_tuple,
    check_name,
    check_options,
    describe,
    invoke,
)
from mcp_asgi.handlers.signature import Signature
from mcp_asgi.handlers.tools import HINTS
from mcp_asgi.protocol.errors import ConfigurationError
from mcp_asgi.protocol.jsonrpc import Json
from mcp_asgi.server.server import Server, naming, state_of

# Each path of an app, what is routed there, and the host's own object for the route.
Routes = Callable[[], Iterable[tuple[str, Any, Any]]]

_PARAMETER = re.compile(r"\{(\w+)\}")
_HINTS_OF = {
    "GET": {"read_only": True},
    "POST": {"read_only": False},
    "PUT": {"read_only": False, "idempotent": True},
    "PATCH": {"read_only": False},
    "DELETE": {"read_only": False, "destructive": True, "idempotent": True},
}


class ExposeOptions(Options, total=False):
    """What `expose` takes, beside the options of a tool.

    Attributes:
        methods: Only these HTTP methods become tools.
        actions: Only these actions of a viewset do.
        prefix: Goes before each tool's name.
        query: A model of the query string.
        body: A model of the JSON body.
        form: A model of the form that the view reads.
        fixed: Arguments that the client cannot set: values, or functions of the `Context`.
        max_size: The largest response, in bytes. The default is 1 MiB.
        success_redirect: The view reports success by redirecting, as a form's view does.
    """

    methods: Sequence[str]
    actions: Sequence[str]
    prefix: str
    query: type[object]
    body: type[object] | UnionType
    form: type[object]
    fixed: Mapping[str, object]
    max_size: int
    success_redirect: bool
    read_only: bool
    destructive: bool
    idempotent: bool
    open_world: bool
    output_schema: Json | None
    ignore_extra: bool


class ViewTool(Item):
    kind = "tools"

    def __init__(self, operation: Operation, options: Json, routes: Routes) -> None:
        self.operation = operation
        self.login_problem = operation.login_problem
        self.omitted_is_null = operation.method not in ("PUT", "PATCH")  # There null clears.
        self._routes = routes
        self._signature = Signature(operation.send, {})
        self.inputs = inputs = Inputs(operation, options)
        own = inputs.described.output if operation.keeps_to_schema else None
        self._results = Results(
            inputs, options.get("output_schema", own), options.get("success_redirect", False)
        )
        self._fixed = dict(options.get("fixed", {}))
        self._variants: dict[frozenset[str], ViewTool] = {}
        text = operation.description or inputs.described.text
        defaults = {"description": text or f"{operation.method} {operation.path}"}
        options = defaults | _HINTS_OF[operation.method] | options
        listing: Json = describe(self._signature, cast(Options, options)) | {
            "inputSchema": inputs.schema(self._fixed),
            "outputSchema": self._results.schema,
            "annotations": {HINTS[key]: value for key, value in options.items() if key in HINTS},
        }
        check_name(listing["name"])
        super().__init__(listing, cast(Options, options))

    def at(self, names: frozenset[str]) -> "ViewTool":
        """The mount's path parameters, such as a tenant, fill the arguments that stand for them."""
        pairs = [*_counterparts(self.operation.path, self._routes), *((n, n) for n in names)]
        tool = copy.copy(self)
        tool._fixed = {own: _from_mount(name) for own, name in pairs if name in names} | self._fixed
        tool.listing = self.listing | {"inputSchema": self.inputs.schema(tool._fixed)}
        tool._encode()
        return tool

    def run(self, call: Call) -> Awaitable[Json]:
        tool = self
        if names := frozenset(call.caller.path_params):
            tool = self._variants.get(names) or self._variants.setdefault(names, self.at(names))
        fixed = {
            name: source(Context(call)) if callable(source) else source
            for name, source in tool._fixed.items()
        }
        call.caller.holds_events = True  # The view may set cookies.
        sub = self.inputs.request(call, tool.listing["inputSchema"], fixed)
        sub.is_success = partial(self._results.is_success, sub)
        return invoke(self._signature, call, {"sub": sub}, lambda _: self._results.render(sub))


def _counterparts(path: str, routes: Routes) -> Iterator[tuple[str, str]]:
    """Pair `org` in "/t/{org}/orders" with `tenant`, if there is a mount at "/t/{tenant}/mcp"."""
    for mount, routed, _ in routes():
        if str(getattr(routed, "__module__", "")).startswith("mcp_asgi"):
            for ours, theirs in zip(path.split("/"), mount.split("/"), strict=False):
                if _PARAMETER.sub("{}", ours) != _PARAMETER.sub("{}", theirs):
                    break
                yield from zip(_PARAMETER.findall(ours), _PARAMETER.findall(theirs), strict=False)


def _from_mount(name: str) -> Callable[[Context], Any]:
    return lambda context: context.path_params[name]


def check(server: Server, views: Sequence[View], options: Mapping[str, Any]) -> None:
    """Raise for the mistakes that show without a look at the app's routes."""
    if not isinstance(server, Server):
        raise ConfigurationError(f"expose() expected a Server, not {server!r}. Check the order.")
    with naming(f"expose({', '.join(map(_label, views))})"):
        if not views or not all(callable(view) or isinstance(view, str) for view in views):
            raise ValueError("name each view by its function, its class or its route's name")
        check_options(options, ExposeOptions)
        if unknown := {each.upper() for each in as_tuple(options.get("methods"))} - {*METHODS}:
            raise ValueError(f"methods= takes some of {', '.join(METHODS)}, not {min(unknown)!r}")
        if "body" in options and "form" in options:
            raise ValueError("a request has one body. Pass body= or form=")
        if "name" in options and len(views) > 1:
            raise ValueError("name= is for one tool. Expose the views one by one, or pass prefix=")
        if not isinstance(size := options.get("max_size", 1), int) or size <= 0:
            raise ValueError("max_size= is a number of bytes above 0")


def register(
    server: Server,
    views: Sequence[View],
    options: Mapping[str, Any],
    find: Callable[[View], Iterable[Operation]],
    routes: Routes,
) -> None:
    """Add the tools of all the views, or none. `find` gives the operations of one view."""
    check(server, views, options)
    tools: dict[str, ViewTool] = {}
    for view in views:
        with naming(f"expose({_label(view)})"):
            for name, operation in _named(_chosen([*find(view)], options), options).items():
                own = {"ignore_extra": state_of(server).ignore_extra, **options, "name": name}
                if name in tools or not _is_free(server, name, operation):
                    raise ValueError(f"the name {name!r} is taken. Pass name= or prefix=")
                tools[name] = ViewTool(operation, own, routes)
    _check_fixed(views, options, tools.values())
    for state in state_of(server).with_parents():
        for tool in tools.values():
            state.check_login(tool)
    for name, tool in tools.items():
        if name in state_of(server).catalog.items["tools"]:
            server.remove_tool(name)
        state_of(server).add(tool)


def _check_fixed(
    views: Sequence[View], options: Mapping[str, Any], tools: Iterable[ViewTool]
) -> None:
    fields = [each for tool in tools for each in tool.inputs.fields.items()]
    known = {name for argument, field in fields for name in (argument, field.key)}
    if unknown := options.get("fixed", {}).keys() - known:
        labels = ", ".join(map(_label, views))
        raise ConfigurationError(
            f"expose({labels}): fixed= has {min(unknown)!r}, which is no argument."
        )


def _is_free(server: Server, name: str, operation: Operation) -> bool:
    """An app factory that runs again, as in tests, exposes the same views of a new app."""
    old = state_of(server).catalog.items["tools"].get(name)
    if not isinstance(old, ViewTool):
        return old is None
    same = (old.operation.method, old.operation.path) == (operation.method, operation.path)
    return same and old.operation.site is not operation.site


def _chosen(operations: list[Operation], options: Mapping[str, Any]) -> list[Operation]:
    if not operations:
        raise ValueError("no route leads to it. Pass the view as it is routed, or its route's name")
    methods = {method.upper() for method in as_tuple(options.get("methods"))}
    has_body = "body" in options or "form" in options
    if "actions" in options:
        actions, known = as_tuple(options["actions"]), {each.action for each in operations}
        if unknown := set(actions) - known:
            listed = ", ".join(sorted(filter(None, known))) or "none, as it is not a viewset"
            raise ValueError(f"it has no action {min(unknown)!r}. It has: {listed}")
        operations = [each for each in operations if each.action in actions]
    assumed = {"POST" if has_body else "GET"}
    chosen = [o for o in operations if o.method in (methods or (assumed if o.guessed else METHODS))]
    if not chosen:
        offered = ", ".join(dict.fromkeys(each.method for each in operations))
        raise ValueError(f"methods= leaves nothing of it. It takes {offered}")
    if has_body and all(each.method == "GET" for each in chosen):
        raise ValueError("a GET request has no body. Pass query=")
    return chosen


def _named(operations: list[Operation], options: Mapping[str, Any]) -> dict[str, Operation]:
    counts = Counter(each.name for each in operations)
    named: dict[str, Operation] = {}
    for each in operations:
        name = each.name + (f"_{each.method.lower()}" if counts[each.name] > 1 else "")
        if (other := named.setdefault(name, each)) is not each:
            raise ValueError(
                f"it is at both {other.path!r} and {each.path!r}. Pass one of those in its place"
            )
    if "name" in options:
        if len(named) > 1:
            raise ValueError(f"name= is for one tool, not {', '.join(named)}. Choose by methods=")
        named = {options["name"]: operations[0]}
    prefix = as_prefix(options.get("prefix", ""))
    return {prefix + name: each for name, each in named.items()}


def _label(view: Any) -> str:
    return getattr(getattr(view, "view_class", view), "__name__", None) or repr(view)
