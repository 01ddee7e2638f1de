"""Tools: validated arguments in, content blocks and structured data out."""

import operator
import re
import types
import typing
from collections.abc import Awaitable, Callable, Iterable
from functools import partial, reduce
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Raw

from mcp_asgi.handlers import foreign, output, porting, publishing, schemas, values
from mcp_asgi.handlers.arguments import Arguments
from mcp_asgi.handlers.call import Call
from mcp_asgi.handlers.items import Item, Options, ask_parameters, check_name, describe, invoke
from mcp_asgi.handlers.signature import Signature, is_union
from mcp_asgi.protocol import jsonrpc
from mcp_asgi.protocol.content import Content, Text, ToolResult, block
from mcp_asgi.protocol.jsonrpc import Json

HINTS = {
    "read_only": "readOnlyHint",
    "destructive": "destructiveHint",
    "idempotent": "idempotentHint",
    "open_world": "openWorldHint",
}


class ToolOptions(Options, total=False):
    """What `Server.tool` takes."""

    listed: bool
    read_only: bool
    destructive: bool
    idempotent: bool
    open_world: bool
    rerun: bool
    ui: object  # A file, the name of a template, or a `Ui`.
    app_only: bool
    input_schema: Json
    output_schema: Json
    ignore_extra: bool
    task: bool | Literal["required"]


class Tool(Item):
    kind = "tools"
    omitted_is_null = False  # Its schema shows every default that is null.

    def __init__(self, signature: Signature, options: ToolOptions) -> None:
        self._signature = signature
        signature.reruns = options.get("rerun", False)
        self._may_rerun = any(map(options.get, ("rerun", "read_only", "idempotent")))
        self._arguments = Arguments(
            signature.fields,
            raw_schema=options.get("input_schema"),
            ignore_extra=options.get("ignore_extra", False),
            takes_extra=signature.takes_extra,
            fixed=signature.fixed,
        )
        self._check_inputs(self._arguments.schema, raw="input_schema" in options)
        self.headers = _mirrored_headers(self._arguments.schema)
        self._output: output.ReturnType | None = None
        self._wrap: bool | None = None  # Whether data goes under "result", if a schema says.
        self._check: Callable[[Any], list[Any]] | None = None
        listing: Json = describe(signature, options) | {
            "inputSchema": self._arguments.schema,
            "outputSchema": self._plan_output(options.get("output_schema")),
            "annotations": {HINTS[k]: bool(v) for k, v in options.items() if k in HINTS} or None,
        }
        if options.get("task") is True:
            # Clients refuse a result that lacks the schema's data, as "still running" does.
            del listing["outputSchema"]
        check_name(listing["name"])
        super().__init__(listing, options)

    def _check_inputs(self, schema: Json, raw: bool) -> None:
        signature = self._signature
        if schema["type"] != "object":
            raise ValueError('its input_schema must have "type": "object"')
        unknown = schema.get("properties", {}).keys() - signature.fields.keys()
        if signature.takes_extra:
            unknown &= signature.fixed
        if raw and unknown:
            name = min(unknown)
            raise ValueError(f"its input_schema lists {name!r}, but it has no such parameter")

    def _plan_output(self, raw_schema: Json | None) -> Json | None:
        returns = self._signature.returns
        if raw_schema is not None:
            schema, self._check = raw_schema, schemas.checker(raw_schema)
            self.enforces_output = True
        elif returns in (Any, types.NoneType) or _without_notes(returns) is str:
            return None
        elif _is_content(returns):
            # There is no schema, because some results have no data. Any data is still filtered.
            if data := _data_members(returns):
                self._output = output.ReturnType(reduce(operator.or_, data))
            return None
        else:
            self._output = output.ReturnType(returns)
            schema = self._output.schema
        self._wrap = schema.get("type") != "object"
        return output.as_object(schema)

    def run(self, call: Call) -> Awaitable[Json]:
        call.may_rerun = self._may_rerun
        arguments = self._arguments.parse(bytes(call.params.arguments))
        return invoke(self._signature, call, arguments, partial(self._render, call.version))

    async def prepare(self, call: Call) -> None:
        arguments = self._arguments.parse(bytes(call.params.arguments))
        await ask_parameters(self._signature, call, arguments)

    def _render(self, version: str, value: Any) -> Json:
        is_declared_list = type(value) is list and self._wrap is not None  # It holds no blocks.
        if type(value) not in values.SCALARS and not is_declared_list:
            value = porting.converted(value)
            if isinstance(value, ToolResult):
                return self._render_whole(value, version)
        if self._wrap is None:
            if self._signature.returns is types.NoneType:
                return {"content": []}
            if type(value) is str and value.isascii():  # This always encodes, so skip the check.
                return {"content": [Text(value)]}
            if isinstance(value, str | Content):
                return {"content": _blocks([value], version)}
            if foreign.is_instance(value, foreign.LAZY_STRING + foreign.STORED_FILE):
                return {"content": _blocks([values.converted(value)], version)}
            is_empty = isinstance(value, list) and not value
            if value is None or (is_empty and self._signature.returns is not Any):
                return {"content": []}
            if isinstance(value, list | tuple) and any(isinstance(v, Content) for v in value):
                return {"content": _blocks(value, version)}
        return self._structured(value, self._output)

    def _render_whole(self, value: ToolResult, version: str) -> Json:
        content = [value.content] if isinstance(value.content, str | Content) else value.content
        result: Json = {}
        if value.is_error:
            result["isError"] = True
        elif value.structured is not None or self._wrap is not None:
            declared = None if self._wrap is None else self._output
            result = self._structured(value.structured, declared)
            content = content or result["content"]
        if value.meta:
            result["_meta"] = msgspec.json.decode(output.untyped().dump(value.meta))
        return result | {"content": _blocks(content, version)}

    def _structured(self, value: Any, declared: output.ReturnType | None) -> Json:
        data = (declared or output.untyped()).dump(value)
        if self._check is not None and (problems := self._check(msgspec.json.decode(data))):
            raise ValueError(f"The result does not fit output_schema: {problems}")
        return output.structured(data, self._wrap)


def _mirrored_headers(schema: Json) -> dict[str, tuple[str, ...]]:
    headers = schemas.mirrored_headers(publishing.input_schema(schema, omitted_is_null=False))
    for name in headers:
        if (usable := re.sub("[^a-z0-9]", "-", name)) != name:
            raise ValueError(
                f"gunicorn and nginx drop a header with a name like {name!r}. "
                f"Write mcp_header({usable.removeprefix('mcp-param-').title()!r})"
            )
    return headers


def _blocks(content: Iterable[Any], version: str) -> Raw:
    # Encoded here, so that text which JSON cannot carry fails inside the handler's transaction.
    return jsonrpc.raw([block(each, version) for each in content])


def _is_content(annotation: Any) -> bool:
    """Whether a return type speaks of content blocks, which have no output schema."""
    annotation = _without_notes(annotation)
    if isinstance(annotation, type) and issubclass(annotation, Content | ToolResult):
        return True
    if porting.is_result(annotation):
        return True
    return any(map(_is_content, typing.get_args(annotation)))


def _without_notes(annotation: Any) -> Any:
    is_annotated = typing.get_origin(annotation) is Annotated
    return typing.get_args(annotation)[0] if is_annotated else annotation


def _data_members(annotation: Any) -> list[Any]:
    """The members of a union that are not content."""
    annotation = _without_notes(annotation)
    members = typing.get_args(annotation) if is_union(annotation) else ()
    return [each for each in members if not _is_content(each)]
