"""Add the tools of some views, or of whole APIs, to a server."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from mcp_asgi.expose import bulk, names
from mcp_asgi.expose.operation import METHODS, Operation
from mcp_asgi.expose.options import check, label
from mcp_asgi.expose.site import Site
from mcp_asgi.expose.tools import ViewTool
from mcp_asgi.handlers.items import as_prefix, as_tuple
from mcp_asgi.protocol.errors import ConfigurationError
from mcp_asgi.runtime.loggers import get_logger
from mcp_asgi.server.server import Server, naming, state_of

logger = get_logger()

_FOR_ONE_VIEW = ("name", "title", "description", "query", "body", "form", "input_schema")


def register(
    server: Server,
    views: Sequence[object],
    options: Mapping[str, Any],
    site: Site,
    report: Callable[[str], None] | None = None,
) -> None:
    """Add the tools of all the views, or none.

    With `report`, a view that has a mistake is left out and the others are added. That is for an
    app that is already serving, where an exception would stop every tool.
    """
    check(server, views, options)
    registration = _Registration(server, options, site)
    found = [(view, site.find_all(view)) for view in views]
    # Single views go first, because they keep their names.
    for view, operations in sorted(found, key=lambda pair: pair[1] is not None):
        with _reporting(label(view), report):
            if operations is None:
                registration.add_view(view)
            else:
                registration.add_api(label(view), list(operations))
    with _reporting(label(*views), report):
        if options.keys() & {"include", "exclude"} and all(each is None for _, each in found):
            raise ValueError("include= and exclude= choose among the routes of a whole API")
        registration.finish(label(*views))


@contextmanager
def _reporting(subject: str, report: Callable[[str], None] | None) -> Iterator[None]:
    try:
        with naming(subject):
            yield
    except Exception as error:
        if report is None:
            raise
        is_ours = isinstance(error, ConfigurationError)
        report(str(error) if is_ours else f"{subject}: {type(error).__name__}: {error}.")


class _Registration:
    def __init__(self, server: Server, options: Mapping[str, Any], site: Site) -> None:
        self._server, self._state, self._site = server, state_of(server), site
        self._options = {"ignore_extra": self._state.ignore_extra, **options}
        self._tools: dict[str, ViewTool] = {}
        self._candidates: list[tuple[str, Operation]] = []  # What the globs could choose from.

    def add_view(self, view: object) -> None:
        def page_of(path: str) -> Operation | None:
            return next((each for each in self._site.find(path) if each.method == "GET"), None)

        tools, chosen = {}, _chosen([*self._site.find(view)], self._options)
        for name, operation in _named(chosen, self._options).items():
            if not self._is_free(name, operation):
                raise ValueError(f"the name {name!r} is taken. Pass name= or prefix=")
            options = self._options | {"name": name}
            tools[name] = ViewTool(operation, options, self._site, page_of, in_bulk=False)
        self._keep(tools)

    def add_api(self, subject: str, operations: list[Operation]) -> None:
        given = self._options
        if wrong := [option for option in _FOR_ONE_VIEW if option in given]:
            raise ValueError(f"{wrong[0]}= is for one view. Expose that view first, by itself")
        if not operations:
            raise ValueError("none of its routes is in the app. Add it to the app first")
        pages = {each.path: each for each in reversed(operations) if each.method == "GET"}
        offered, singles = bulk.offered(operations), self._exposed_singly()
        offered = [each for each in offered if _route(each) not in singles]
        unique = names.unique_names(offered, as_prefix(given.get("prefix", "")), self._is_free)
        named, tools = dict(zip(unique, offered, strict=True)), {}
        self._candidates += named.items()
        for name, operation in named.items():
            if not bulk.is_chosen(name, operation, given):
                continue
            try:
                options = given | {"name": name}
                tools[name] = ViewTool(operation, options, self._site, pages.get, in_bulk=True)
            except Exception as error:  # Describing a view runs some of the app's code.
                cause = error if type(error) is ValueError else f"{type(error).__name__}: {error}"
                route = f"{operation.method} {operation.path}"
                logger.warning("%s: %s is left out: %s.", subject, route, cause)
        self._keep(tools)

    def _keep(self, tools: dict[str, ViewTool]) -> None:
        for state in self._state.with_parents():
            for tool in tools.values():
                state.check_login(tool)
        self._tools |= tools

    def _exposed_singly(self) -> set[tuple[str, str, int]]:
        """A second tool for such a route would get around the options that it was given."""
        tools = [*self._state.catalog.items["tools"].values(), *self._tools.values()]
        return {_route(t.operation) for t in tools if isinstance(t, ViewTool) and not t.in_bulk}

    def _is_free(self, name: str, operation: Operation) -> bool:
        """An app factory that runs again, as in tests, exposes the same views of a new app."""
        old = self._state.catalog.items["tools"].get(name)
        if name in self._tools or not isinstance(old, ViewTool):
            return old is None and name not in self._tools
        same = (old.operation.method, old.operation.path) == (operation.method, operation.path)
        return same and old.operation.site is not operation.site

    def finish(self, subject: str) -> None:
        for problem in bulk.unused_globs(self._candidates, self._options):
            logger.warning("%s: %s.", subject, problem)
        fields = [each for tool in self._tools.values() for each in tool.fields.by_name.items()]
        known = {name for argument, field in fields for name in (argument, field.key)}
        if self._tools and (unknown := self._options.get("fixed", {}).keys() - known):
            raise ValueError(f"fixed= has {min(unknown)!r}, which is no argument")
        for name, tool in self._tools.items():
            if name in self._state.catalog.items["tools"]:
                self._server.remove_tool(name)
            self._state.add(tool)


def _route(operation: Operation) -> tuple[str, str, int]:
    return operation.method, operation.path, id(operation.site)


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
    prefix = as_prefix(options.get("prefix", ""))
    if "name" not in options:
        return {names.fitted(prefix + name): each for name, each in named.items()}
    if len(named) > 1:
        raise ValueError(f"name= is for one tool, not {', '.join(named)}. Choose by methods=")
    return {prefix + options["name"]: operations[0]}
