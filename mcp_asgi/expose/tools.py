"""One operation of a view, as a tool."""

import copy
import re
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from typing import Any, cast
from urllib.parse import unquote

from mcp_asgi.expose import names, paths, visibility
from mcp_asgi.expose.failures import require_no_crash
from mcp_asgi.expose.fields import Fields
from mcp_asgi.expose.inputs import Inputs, Values
from mcp_asgi.expose.operation import Operation
from mcp_asgi.expose.pages import Form, current_form
from mcp_asgi.expose.results import Results
from mcp_asgi.expose.site import Site
from mcp_asgi.expose.subrequest import SubRequest
from mcp_asgi.handlers.call import Call
from mcp_asgi.handlers.context import Context
from mcp_asgi.handlers.items import Item, Options, check_name, describe, invoke
from mcp_asgi.handlers.repair import InvalidArguments
from mcp_asgi.handlers.signature import Signature
from mcp_asgi.handlers.tools import HINTS
from mcp_asgi.handlers.translation import Visibility
from mcp_asgi.protocol.errors import quoted
from mcp_asgi.protocol.jsonrpc import Json
from mcp_asgi.server.state import ServerState

_PARAMETER = re.compile(r"\{(\w+)\}")
_KEEPS_VALUES = '\nFields that you leave out keep their values, and "" clears one.'
_MAY_CLEAR = "\nA field that you leave out may be cleared."
_HINTS_OF = {
    "GET": {"read_only": True},
    "POST": {"read_only": False},
    "PUT": {"read_only": False, "idempotent": True},
    "PATCH": {"read_only": False},
    "DELETE": {"read_only": False, "destructive": True, "idempotent": True},
}


class ViewTool(Item):
    kind = "tools"

    def __init__(
        self,
        operation: Operation,
        options: Json,
        site: Site,
        page_of: Callable[[str], Operation | None],
        in_bulk: bool,
    ) -> None:
        """`page_of` finds what answers a GET at a path."""
        if operation.problem:
            raise ValueError(operation.problem)
        self.operation, self.in_bulk, self._site = operation, in_bulk, site
        self.login_problem = operation.login_problem
        self.omitted_is_null = operation.method not in ("PUT", "PATCH")  # There null clears.
        self._signature = Signature(operation.send, {})
        self.fields = fields = Fields(operation, options, in_bulk, site.read_model)
        may_redirect = fields.is_html_form or (in_bulk and operation.body_type is not None)
        options = {"success_redirect": None if may_redirect else False} | options
        self._edits = operation.edits and fields.is_form
        self._page = self._page_sender(options, page_of)
        if (self._page or self._edits) and not operation.creates:
            fields.leave_form_optional()
        self._inputs = Inputs(operation, fields, options)
        self._results = Results(fields, options, in_bulk)
        self._variants: dict[frozenset[str], ViewTool] = {}
        options = (
            {"description": self._description(options["name"])}
            | _HINTS_OF[operation.method]
            | options
        )
        listing: Json = describe(self._signature, cast(Options, options)) | {
            "inputSchema": self._fix(dict(options.get("fixed", {}))),
            "outputSchema": self._results.schema,
            "annotations": {HINTS[key]: value for key, value in options.items() if key in HINTS},
        }
        check_name(listing["name"])
        super().__init__(listing, cast(Options, options))
        self.guards += tuple(visibility.guard_for(each, in_bulk) for each in operation.refusals)

    def _description(self, name: str) -> str:
        text = names.description(name, self.operation, self.fields.described, self.in_bulk)
        if self._edits:
            return text + _KEEPS_VALUES
        has_optional = any(
            f.place == "body" and not f.required for f in self.fields.by_name.values()
        )
        is_replacement = self.in_bulk and self.operation.method == "PUT" and has_optional
        return text + _MAY_CLEAR if is_replacement else text

    def _page_sender(
        self, options: Json, page_of: Callable[[str], Operation | None]
    ) -> Signature | None:
        """A form that is sent from a page starts with the values on that page."""
        fields = self.fields
        is_from_page = self._edits or options["success_redirect"] is not False
        if not (fields.is_form and fields.body_keys and is_from_page):
            return None
        page = page_of(self.operation.path)
        if page is None or page.problem or (page.ignores_method and not fields.is_html_form):
            return None
        return Signature(page.send, {})

    def _fix(self, fixed: Json) -> Json:
        """Set the arguments that the client cannot, and return the schema of the others."""
        schema = self.fields.schema(fixed)
        self._fixed, self._accepted = fixed, self._inputs.accepted(schema)
        return schema

    def at(self, names: frozenset[str]) -> ViewTool:
        """The mount's path parameters, such as a tenant, fill the arguments that stand for them."""
        pairs = [*_counterparts(self.operation.path, self._site), *((n, n) for n in names)]
        tool = copy.copy(self)
        fixed = {own: _from_mount(name) for own, name in pairs if name in names} | self._fixed
        tool.listing = self.listing | {"inputSchema": tool._fix(fixed)}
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
        values = self._inputs.parse(call, tool._accepted, fixed)
        if self._page or self._edits:
            return self._fill_in_form(call, values)
        return self._send(self._inputs.request(call, values), values)

    def _send(self, sub: SubRequest, values: Values) -> Awaitable[Json]:
        sub.is_success = partial(self._results.is_success, sub)
        sub.next_call = partial(_next_call, sub)
        return invoke(
            self._signature, sub.call, {"sub": sub}, lambda _: self._results.render(sub, values)
        )

    async def _fill_in_form(self, call: Call, values: Values) -> Json:
        # Some clients send null for every argument that they leave out.
        given = values.parts["body"].get(None, values.parts["body"])
        if not isinstance(given, dict):
            raise InvalidArguments([(("body",), "Input should be an object")])
        given = values.parts["body"] = {key: it for key, it in given.items() if it is not None}
        form = Form()
        if self._page is not None:
            page = self._inputs.page_request(call, values)
            await invoke(self._page, call, {"sub": page}, lambda _: {})
            require_no_crash(page)
            form = current_form(page.response, {*self.fields.body_keys, *given})
            if page.response.status >= 300 and self._edits:
                self._results.render(page, values)  # It raises the view's own refusal.
        if self._edits and (lost := self._would_be_blanked(values, form)):
            problem = "Field required, because its current value cannot be read"
            raise InvalidArguments([((name,), problem) for name in lost])
        values.extras = [name for name in values.extras if name not in form.values]
        return await self._send(self._inputs.request(call, values, form), values)

    def _would_be_blanked(self, values: Values, form: Form) -> list[str]:
        known = {None, *values.parts["body"], *form.values}
        fields = self.fields.by_name.items()
        return [n for n, f in fields if f.place == "body" and not f.is_file and f.key not in known]


def _next_call(sub: SubRequest) -> str:
    """Name the tool that reads what the view has redirected to, such as an order it has made."""
    target = sub.response.location
    if target.netloc not in ("", sub.call.caller.host_name):
        return ""
    for tool in cast(ServerState, sub.call.server).catalog.snapshot("tools").items:
        # The name of a tool that has guards of its own may be a secret.
        is_open = all(isinstance(guard, Visibility) for guard in tool.guards)
        if isinstance(tool, ViewTool) and tool.operation.method == "GET" and is_open:
            found = paths.values_in(unquote(target.path), tool.operation.path) or {}
            fixed = {*tool._fixed, *sub.call.caller.path_params}
            arguments = [f"{key}={quoted(it)}" for key, it in found.items() if key not in fixed]
            if arguments:
                return f" To see where it leads, call {tool.key} with {', '.join(arguments)}."
    return ""


def _counterparts(path: str, site: Site) -> Iterator[tuple[str, str]]:
    """Pair `org` in "/t/{org}/orders" with `tenant`, if there is a mount at "/t/{tenant}/mcp"."""
    for mount in site.mounts:
        for ours, theirs in zip(path.split("/"), mount.split("/"), strict=False):
            if _PARAMETER.sub("{}", ours) != _PARAMETER.sub("{}", theirs):
                break
            yield from zip(_PARAMETER.findall(ours), _PARAMETER.findall(theirs), strict=False)


def _from_mount(name: str) -> Callable[[Context], Any]:
    return lambda context: context.path_params[name]
