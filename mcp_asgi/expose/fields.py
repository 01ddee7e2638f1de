"""A view's path, query and body as a tool's flat arguments."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from mcp_asgi.expose import openapi
from mcp_asgi.expose.models import ModelReader, read_model
from mcp_asgi.expose.names import fitted
from mcp_asgi.expose.openapi import FORM, JSON, MULTIPART
from mcp_asgi.expose.operation import Operation
from mcp_asgi.handlers import schemas
from mcp_asgi.handlers.arguments import Model
from mcp_asgi.handlers.repair import Path
from mcp_asgi.protocol.jsonrpc import Json

Place = Literal["path", "query", "body", "header"]

SKIP_ROWS = "skip_rows"  # Our own argument, for the rest of a response that was cut.
UPLOAD: Json = {
    "type": "object",
    "description": "A file. Send base64 or text.",
    "properties": {key: {"type": "string"} for key in ("name", "content_type", "base64", "text")},
    "required": ["name"],
}
_ETAG = {"type": "string", "description": "The ETag that came with the item when you read it."}
_PAGING = re.compile(r"offset|skip|cursor|page")


@dataclass(slots=True)
class Field:
    place: Place
    key: str | None  # The view's name for it. None stands for the whole body.
    schema: Json
    required: bool
    is_file: bool = False


class Fields:
    """Each part of a request is described exactly, by a user's model, or by a guess."""

    def __init__(
        self, operation: Operation, options: Mapping[str, Any], in_bulk: bool, reader: ModelReader
    ) -> None:
        self.by_name: dict[str, Field] = {}
        self.models: dict[Place, Model] = {}
        self.is_html_form = False
        self.override: Json | None = options.get("input_schema")
        self._operation, self._reader, self._in_bulk = operation, reader, in_bulk
        self._ignore_extra = options["ignore_extra"]
        self._definitions: Json = {}
        found = self.described = _described(operation, options, in_bulk)
        # A plain view that is exposed by itself takes only what the user has described.
        is_guess = not operation.is_exact and (in_bulk or operation.openapi is not None)
        self.guessed: set[Place] = {"query", "body"} if is_guess else set()
        if is_guess:
            read = {name: {"type": "string"} for name in operation.reads_query}
            found.query["properties"] = read | found.query.get("properties", {})
        self._take_models(options)
        for name, segment in operation.segments.items():
            # A converter knows better than a description that only says "string".
            schema = found.path.get(name, {})
            known = segment.schema if schema.get("type", "string") == "string" else {}
            self._add(Field("path", name, schema if "anyOf" in schema else schema | known, True))
        self._spread("query", self._loosened("query", found.query), True)
        if found.body is not None:
            self._add_body(self._loosened("body", found.body), found.body_required)
        if found.takes_etag:
            self._add(Field("header", "if-match", _ETAG, False), "etag")
        if self.override is not None:
            self._take_override(self.override)
        self.extra_place = self._extra_place()
        self._lists_skip_rows = operation.is_list and not any(map(_PAGING.match, self.by_name))

    def _take_models(self, options: Mapping[str, Any]) -> None:
        found, declared = self.described, self._operation.declared
        if (model := options.get("query", declared.get("query"))) is not None:
            schema = self._model("query", model)
            if "properties" not in schema:
                raise ValueError("query= takes a pydantic model, or another class that has fields")
            paging = {} if "query" in options else found.query.get("properties", {})
            found.query = schema | {"properties": schema["properties"] | paging}
        chosen = options if options.keys() & {"form", "body"} else declared
        model = chosen.get("form", chosen.get("body"))
        if model is not None and self._operation.method != "GET":
            found.body, found.body_required = self._model("body", model), True
            if "form" in chosen and found.media_type != MULTIPART:
                found.media_type = FORM
            elif "body" in chosen and self._operation.openapi is None:
                found.media_type = JSON
            found.takes_files |= "body" in self.guessed

    def _model(self, place: Place, model: Any) -> Json:
        if guess := self._reader(model) or read_model(model):
            self.guessed.add(place)
            self.is_html_form |= guess.is_html_form and place == "body"
            self.described.styles |= guess.styles
            return guess.schema
        self.guessed.discard(place)
        self.models[place] = Model(model)
        return schemas.schema_of(self.models[place].adapter, "validation")

    def _loosened(self, place: Place, schema: Json) -> Json:
        return openapi.loosened(schema) if place in self.guessed else schema

    def _add_body(self, schema: Json, required: bool) -> None:
        self._definitions |= schema.get("$defs", {})
        only = _merged(_without_null(schema))
        if "properties" in only and not only.get("additionalProperties"):
            self._spread("body", only, required)
        elif schema == openapi.FILE:
            self._add(Field("body", None, UPLOAD, required, is_file=True), "file")
        elif self.is_form and only.get("type", "object") != "object":
            raise ValueError("its form has no fields. Pass form= with a model of them")
        else:
            whole = {key: value for key, value in schema.items() if key != "$defs"}
            self._add(Field("body", None, whole or {"type": "object"}, required and bool(whole)))

    def _spread(self, place: Place, schema: Json, required: bool) -> None:
        self._definitions |= schema.get("$defs", {})
        properties = schema.get("properties", {})
        # A name that has to be changed must not take one that needs no change.
        for key in sorted(properties, key=lambda key: fitted(key, ".") != key):
            needed = required and key in schema.get("required", ())
            self._add(self._field(place, key, properties[key], needed))

    def _field(self, place: Place, key: str | None, schema: Json, required: bool) -> Field:
        if place == "body" and (self.is_form or self.described.takes_files):
            only = _without_null(schema)
            notes = {"description": schema["description"]} if "description" in schema else {}
            if _is_file(only):
                return Field(place, key, UPLOAD | notes, required, is_file=True)
            if _is_file(only.get("items")):
                return Field(place, key, {"type": "array", "items": UPLOAD} | notes, required, True)
        return Field(place, key, schema, required)

    def _add(self, field: Field, name: str | None = None) -> None:
        name = fitted(name or field.key or "body", ".")
        while name in self.by_name:
            name = fitted(f"{field.place}_{name}", ".")
        self.by_name[name] = field

    def _take_override(self, schema: Json) -> None:
        """An argument that the view has keeps its place. The path cannot be left out."""
        found, self._definitions = self.by_name, schema.get("$defs", {})
        self.by_name = {name: each for name, each in found.items() if each.place == "path"}
        for name, each in schema.get("properties", {}).items():
            old = found.get(name) or Field(self._usual_place, name, {}, False)
            if old.place == "body" and _is_file(each) and self.described.body is None:
                self.described.takes_files = True
            required = old.place == "path" or name in schema.get("required", ())
            new = self._field(old.place, old.key, each, required)
            self.by_name[name] = replace(new, is_file=new.is_file or old.is_file)
        self.guessed.clear()

    @property
    def _usual_place(self) -> Place:
        return "query" if self._operation.method in ("GET", "DELETE") else "body"

    def _extra_place(self) -> Place | None:
        """Where an argument goes that we do not know of, and that the view may."""
        if self.override is not None:
            return self._usual_place if self.override.get("additionalProperties") else None
        place: Place = "query" if self.described.body is None else "body"
        has_whole_body = any(each.key is None for each in self.by_name.values())
        is_open = place in self.guessed and not has_whole_body and not self._ignore_extra
        return place if is_open else None

    @property
    def is_form(self) -> bool:
        return self.described.media_type in (FORM, MULTIPART)

    @property
    def body_keys(self) -> list[str]:
        return [each.key or "" for each in self.by_name.values() if each.place == "body"]

    def leave_form_optional(self) -> None:
        """The form's page may have a value for any field, so a guess must not require one."""
        for each in self.by_name.values():
            each.required &= each.place != "body" or "body" not in self.guessed

    def schema(self, fixed: Collection[str]) -> Json:
        """A fixed name stands for every argument that the view knows by it, in whichever place."""
        shown = {n: f for n, f in self.by_name.items() if n not in fixed and f.key not in fixed}
        schema: Json = {"type": "object", **(self.override or {})}
        schema["properties"] = {name: field.schema for name, field in shown.items()}
        if self._lists_skip_rows:
            schema["properties"].setdefault(SKIP_ROWS, {"type": "integer"})
        schema.pop("required", None)
        if required := [name for name, field in shown.items() if field.required]:
            schema["required"] = required
        if not (self._ignore_extra or self.extra_place or self.override):
            schema["additionalProperties"] = False
        if self._definitions:
            schema["$defs"] = self._definitions
        return openapi.with_short_enums(schema) if self._in_bulk else schema

    def argument_at(self, place: object, location: Path) -> Path:
        """Translate where the view found a problem into the name that the client knows."""
        names = {f.key: name for name, f in self.by_name.items() if f.place == place}
        if None in names:
            return (names[None], *location)
        # Ninja puts the name of the view's own parameter first.
        start = next((at for at, key in enumerate(location[:2]) if key in names), None)
        return location if start is None else (names[location[start]], *location[start + 1 :])


def _described(
    operation: Operation, options: Mapping[str, Any], in_bulk: bool
) -> openapi.Description:
    found = openapi.Description()
    if operation.openapi is not None:
        wants_output = operation.keeps_to_schema and options.get("output_schema", not in_bulk)
        found = openapi.read(*operation.openapi(wants_output is True), wants_output is True)
    writes = operation.method in ("POST", "PUT", "PATCH")
    if found.body is None and writes and operation.body_type:
        found.media_type = operation.body_type
        if in_bulk:
            found.body, found.body_required = {}, False
    if in_bulk and found.body == {} and operation.reads_form:
        found.body = {"properties": operation.reads_form}
    return found


def _without_null(schema: Json) -> Json:
    choices = [each for each in schema.get("anyOf", [schema]) if each != {"type": "null"}]
    return choices[0] if len(choices) == 1 else {}


def _merged(schema: Json) -> Json:
    """A model that inherits from another is described as all of both."""
    parts = [_merged(each) for each in schema.get("allOf", ())]
    if not parts or not all("properties" in each for each in parts):
        return schema
    parts.append(schema)
    return {
        "properties": {k: v for each in parts for k, v in each.get("properties", {}).items()},
        "required": [name for each in parts for name in each.get("required", ())],
    }


def _is_file(node: object) -> bool:
    """Frameworks mark a file as binary. A user's own model has an `Upload`."""
    return isinstance(node, dict) and (
        node.get("format") == "binary"
        or node.get("properties", {}).keys() == UPLOAD["properties"].keys()
        or (node.get("contentMediaType", JSON) != JSON and "contentEncoding" not in node)
    )
