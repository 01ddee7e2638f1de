"""The form in a question: the schema that the client shows, and the check of its answer."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import msgspec

from mcp_asgi.handlers.arguments import Arguments
from mcp_asgi.handlers.repair import InvalidArguments
from mcp_asgi.protocol.errors import ToolError
from mcp_asgi.protocol.jsonrpc import Json


class Form:
    """`kind` is a flat model, a single type such as `bool`, or a JSON Schema."""

    def __init__(self, kind: Any) -> None:
        self._raw = isinstance(kind, Mapping)
        if self._raw:
            self._arguments = Arguments({}, raw_schema=dict(kind), takes_extra=True)
            self.schema = self._arguments.schema
            return
        self._arguments = Arguments({"value": kind}, ignore_extra=True)
        inner = self._arguments.schema["properties"]["value"]
        self._single = inner.get("type") != "object"
        outer = self._arguments.schema if self._single else inner
        fields = {name: _flat(name, each) for name, each in outer.get("properties", {}).items()}
        self.schema = {"type": "object", "properties": fields}
        if "required" in outer:
            self.schema["required"] = outer["required"]

    def read(self, content: Json) -> Any:
        whole = self._raw or self._single
        try:
            values = self._arguments.parse(
                msgspec.json.encode(content if whole else {"value": content})
            )
        except InvalidArguments as error:
            problems = error.message.partition("\n")[2].replace("- value.", "- ")
            raise ToolError(f"The answer does not fit the form:\n{problems}") from None
        return values if self._raw else values["value"]


def _flat(name: str, schema: Json) -> Json:
    """Fit a field to the small subset of JSON Schema that forms allow."""
    choices = [each for each in schema.get("anyOf", [schema]) if each.get("type") != "null"]
    field = {k: v for k, v in (choices[0] | schema).items() if k != "anyOf" and v is not None}
    kind = field.get("type")
    items = field["items"] if kind == "array" else {}
    choice_list = "enum" in items and items.get("type") == "string"
    if kind not in ("string", "integer", "number", "boolean") and not choice_list:
        raise ValueError(f"the form field {name!r} must be text, a number, a bool or a choice")
    if field.get("format") not in ("email", "uri", "date", "date-time"):
        field.pop("format", None)
    return field


_typed_form = lru_cache(256)(Form)


def form_for(kind: Any) -> Form:
    return Form(kind) if isinstance(kind, Mapping) else _typed_form(kind)
