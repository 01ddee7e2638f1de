"""A view's path, query and body as a tool's flat arguments, and a request made from those."""

import re
import secrets
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal
from urllib.parse import unquote, urlencode

import msgspec
from pydantic import ValidationError

from mcp_asgi.expose import openapi
from mcp_asgi.expose.openapi import FORM, MULTIPART
from mcp_asgi.expose.operation import Operation
from mcp_asgi.expose.subrequest import PathValue, SubRequest
from mcp_asgi.handlers import schemas
from mcp_asgi.handlers.arguments import Model, problems_of
from mcp_asgi.handlers.call import Call
from mcp_asgi.handlers.repair import InvalidArguments, Path, Problems, repaired
from mcp_asgi.protocol.jsonrpc import Json

Place = Literal["path", "query", "body"]

# Routers and views rely on a web server to keep URLs short.
MAX_SEGMENT, MAX_QUERY = 2000, 65536

_ACCEPT = "application/json, */*;q=0.1"
# Control characters, and segments that are empty or would climb if anything normalised them.
_UNSAFE = re.compile(r"[\x00-\x1f\x7f]|(^|[/\\])\.\.?($|[/\\])|(^|[/\\])[/\\]|^$")
_PATH_TYPES: dict[Any, tuple[tuple[type, ...], str]] = {
    "integer": ((int,), "Input should be a valid integer"),
    "number": ((int, float), "Input should be a valid number"),
}
_SCALAR = ((str, int, float, bool), "Input should be a string or a number")


@dataclass(slots=True)
class Field:
    place: Place
    key: str | None  # The view's name for it. None stands for the whole body.
    schema: Json
    required: bool


class Inputs:
    """The view validates what its framework describes. We validate what a user's model does."""

    def __init__(self, operation: Operation, options: Mapping[str, Any]) -> None:
        self._operation = operation
        self._ignore_extra = options["ignore_extra"]
        self._max_size = options.get("max_size", 2**20)
        self._models: dict[Place, Model] = {}
        self._definitions: Json = {}
        self.fields: dict[str, Field] = {}
        found = self.described = (
            openapi.read(*operation.openapi()) if operation.openapi else openapi.Description()
        )
        self._take_models(options)
        for name, segment in operation.segments.items():
            # A converter knows better than a description that only says "string".
            schema = found.path.get(name, {})
            known = segment.schema if schema.get("type", "string") == "string" else {}
            self._add(Field("path", name, schema if "anyOf" in schema else schema | known, True))
        self._spread("query", found.query, True)
        if found.body is not None:
            self._add_body(found.body, found.body_required)

    def _take_models(self, options: Mapping[str, Any]) -> None:
        found = self.described
        if "query" in options:
            found.query = self._model("query", options["query"])
        model = options.get("form", options.get("body"))
        if model is not None and self._operation.method != "GET":
            found.body, found.body_required = self._model("body", model), True
            found.media_type = FORM if "form" in options else found.media_type

    def _model(self, place: Place, model: Any) -> Json:
        self._models[place] = Model(model)
        schema = schemas.schema_of(self._models[place].adapter, "validation")
        if place == "query" and "properties" not in schema:
            raise ValueError("query= takes a pydantic model, a dataclass or a TypedDict")
        return schema

    def _add_body(self, schema: Json, required: bool) -> None:
        self._definitions |= schema.get("$defs", {})
        choices = [each for each in schema.get("anyOf", [schema]) if each != {"type": "null"}]
        only = choices[0] if len(choices) == 1 else {}
        if "properties" in only and not only.get("additionalProperties"):
            self._spread("body", only, required)
        elif self._is_form and only.get("type", "object") != "object":
            raise ValueError("its form has no fields. Pass form= with a model of them")
        else:
            whole = {key: value for key, value in schema.items() if key != "$defs"}
            self._add(Field("body", None, whole or {"type": "object"}, required and bool(whole)))

    def _spread(self, place: Place, schema: Json, required: bool) -> None:
        self._definitions |= schema.get("$defs", {})
        for key, each in schema.get("properties", {}).items():
            needed = required and key in schema.get("required", ())
            if not (place == "body" and any(_is_file(node) for node, _ in schemas.walk(each))):
                self._add(Field(place, key, each, needed))
            elif needed:
                raise ValueError(f"it needs the file {key!r}, and a tool cannot upload. Write one")

    def _add(self, field: Field) -> None:
        name = field.key or "body"
        while name in self.fields:
            name = f"{field.place}_{name}"
        self.fields[name] = field

    @property
    def _is_form(self) -> bool:
        return self.described.media_type in (FORM, MULTIPART)

    def schema(self, fixed: Collection[str]) -> Json:
        """A fixed name stands for every argument that the view knows by it, in whichever place."""
        shown = {n: f for n, f in self.fields.items() if n not in fixed and f.key not in fixed}
        schema: Json = {"type": "object", "properties": {n: f.schema for n, f in shown.items()}}
        if required := [name for name, field in shown.items() if field.required]:
            schema["required"] = required
        if not self._ignore_extra:
            schema["additionalProperties"] = False
        return schema | ({"$defs": self._definitions} if self._definitions else {})

    def request(self, call: Call, schema: Json, fixed: Json) -> SubRequest:
        """Build the sub-request from a client's arguments, and from the fixed ones."""
        data = bytes(call.params.arguments)
        given, problems = repaired(data, schema, self._ignore_extra, typed=True)
        parts: dict[Place, dict[Any, Any]] = {"path": {}, "query": {}, "body": {}}
        for name, field in self.fields.items():
            if (source := name if name in fixed else field.key) in fixed:
                parts[field.place][field.key] = self._placed(field, fixed[source], True)
            elif name not in given:
                problems += [((name,), "Field required")] if field.required else []
            elif problem := _problem_with(field, given[name], fixed):
                problems.append(((name,), problem))
            else:
                parts[field.place][field.key] = self._placed(field, given[name], False)
        for place in self._models:
            problems += self._apply_model(place, parts[place])
        if problems:
            raise InvalidArguments(list(dict.fromkeys(problems)))
        return self._sub_request(call, parts)

    def _placed(self, field: Field, value: Any, is_fixed: bool) -> Any:
        """A fixed value need not be JSON: a mount's converter may have made it."""
        if field.place != "path":
            return _as_json(value) if is_fixed else value
        segment = self._operation.segments[field.key or ""]
        if is_fixed and not isinstance(value, str):
            return PathValue(value, segment.to_text(value), True)
        if not is_fixed and segment.schema.get("type") == "number":
            value = float(value)  # Flask's converter needs a decimal point.
        return PathValue(value, _text(value), is_fixed)

    def _apply_model(self, place: Place, values: dict[Any, Any]) -> Problems:
        """Check the values. Add the model's defaults, as a view knows only its own."""
        model, data = self._models[place], msgspec.json.encode(values.get(None, values))
        try:
            valid = model.validator(data)(data, strict=True)
        except ValidationError as error:
            return [(self.argument_at(place, at), problem) for at, problem in problems_of(error)]
        left = [f for f in self.fields.values() if f.place == place and f.key not in values]
        if left and self._operation.method != "PATCH":
            # A schema has no `default` for what a factory makes.
            made = model.adapter.dump_python(
                valid, mode="json", by_alias=True, warnings=False, fallback=str
            )
            defaults = {f.key: f.schema.get("default", made.get(f.key)) for f in left if f.key}
            values |= {key: each for key, each in defaults.items() if each is not None}
        return []

    def argument_at(self, place: object, location: Path) -> Path:
        """Translate where the view found a problem into the name that the client knows."""
        names = {f.key: name for name, f in self.fields.items() if f.place == place}
        if None in names:
            return (names[None], *location)
        # Ninja puts the name of the view's own parameter first.
        start = next((at for at, key in enumerate(location[:2]) if key in names), None)
        return location if start is None else (names[location[start]], *location[start + 1 :])

    def _sub_request(self, call: Call, parts: dict[Place, dict[Any, Any]]) -> SubRequest:
        method, values = self._operation.method, parts["path"]
        path = self._operation.path.format_map({name: each.text for name, each in values.items()})
        query = urlencode(list(self._pairs(parts["query"]))) if parts["query"] else ""
        if len(query) > MAX_QUERY:
            raise InvalidArguments([((), f"make a query string of over {MAX_QUERY} characters")])
        headers, body = {"accept": _ACCEPT}, b""
        if parts["body"] or (self.described.body is not None and self.described.body_required):
            headers["content-type"], body = self._encode(parts["body"].get(None, parts["body"]))
            headers["content-length"] = str(len(body))
        return SubRequest(call, method, path, values, query, headers, body, self._max_size)

    def _encode(self, body: Any) -> tuple[str, bytes]:
        if not self._is_form:
            return self.described.media_type, msgspec.json.encode(body)
        if not isinstance(body, dict):
            raise InvalidArguments([(("body",), "Input should be an object")])
        if self.described.media_type == FORM:
            return FORM, urlencode(list(self._pairs(body))).encode()
        boundary = secrets.token_hex(16)
        head = f"--{boundary}\r\nContent-Disposition: form-data; name="
        parts = (f'{head}"{_field_name(key)}"\r\n\r\n{text}\r\n' for key, text in self._pairs(body))
        return f"{MULTIPART}; boundary={boundary}", f"{''.join(parts)}--{boundary}--\r\n".encode()

    def _pairs(self, values: Json) -> Iterator[tuple[str, str]]:
        for key, value in values.items():
            items = value if isinstance(value, list) else [value]
            texts = [_text(item) for item in items if item is not None]
            if texts and key in self.described.joined:
                texts = [",".join(texts)]
            yield from ((key, text) for text in texts)


def _problem_with(field: Field, value: Any, fixed: Json) -> str | None:
    if field.place == "path":
        return _path_problem(value, field)
    if field.key is None and fixed:  # The fields of a whole body cannot leave the schema.
        for item in value if isinstance(value, list) else [value]:
            for key in fixed.keys() & item.keys() if isinstance(item, dict) else ():
                if _text(item[key]) != _text(_as_json(fixed[key])):
                    return f"Its {key!r} cannot be chosen here"
    return None


def _path_problem(value: Any, field: Field) -> str | None:
    kind = field.schema.get("type")
    types, problem = _PATH_TYPES.get(kind if isinstance(kind, str) else None, _SCALAR)
    if not isinstance(value, types) or (kind == "number" and abs(value) > 1e300):  # type: ignore[arg-type]
        return problem
    if len(_text(value)) > MAX_SEGMENT:
        return f"This goes in a URL, so it can have {MAX_SEGMENT} characters at most"
    if isinstance(value, str) and (_UNSAFE.search(value) or _UNSAFE.search(unquote(value))):
        return (
            "This goes in a URL, so it cannot have empty, '.' or '..' parts or control characters"
        )
    return None


def _is_file(node: Json) -> bool:
    return node.get("format") == "binary" or (
        node.get("contentMediaType") == "application/octet-stream" and "contentEncoding" not in node
    )


def _field_name(key: str) -> str:
    return re.sub(r'["\r\n\\]', lambda char: f"%{ord(char[0]):02X}", key)


def _as_json(value: Any) -> Any:
    return msgspec.to_builtins(value, enc_hook=str)


def _text(value: Any) -> str:
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()
