"""Check a client's arguments, and make a request to the view from them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote, urlencode

import msgspec
from pydantic import ValidationError

from mcp_asgi.expose import encoding, files, paths, rows
from mcp_asgi.expose.encoding import as_text
from mcp_asgi.expose.fields import SKIP_ROWS, Field, Fields, Place
from mcp_asgi.expose.openapi import FORM, MULTIPART
from mcp_asgi.expose.operation import Operation
from mcp_asgi.expose.pages import Form
from mcp_asgi.expose.subrequest import SubRequest
from mcp_asgi.handlers import schemas
from mcp_asgi.handlers.arguments import problems_of
from mcp_asgi.handlers.call import Call
from mcp_asgi.handlers.repair import DUMMY_ARGUMENT, InvalidArguments, Problems, repaired
from mcp_asgi.handlers.uploads import Upload
from mcp_asgi.protocol.jsonrpc import Json

# Views rely on a web server to keep URLs short.
MAX_QUERY = 65536

_ACCEPT = "application/json, */*;q=0.1"
_OVERRIDES_METHOD = re.compile(r"_+method_*", re.IGNORECASE)


@dataclass(slots=True)
class Values:
    """One call's arguments, by their places in the request and the view's names for them."""

    parts: dict[Place, dict[Any, Any]]
    defaults: dict[Place, Json] = field(default_factory=dict)
    extras: list[str] = field(default_factory=list)  # Passed on, though we do not know them.
    skip_rows: int = 0


class Inputs:
    """The view validates what its framework describes. We validate what the user describes."""

    def __init__(self, operation: Operation, fields: Fields, options: Mapping[str, Any]) -> None:
        self._operation, self._fields = operation, fields
        self._described = fields.described
        self._ignore_extra = options["ignore_extra"]
        self._max_size = options.get("max_size", 2**20)
        self._check = fields.override and schemas.checker(fields.schema(()) | {"required": []})

    def accepted(self, schema: Json) -> Json:
        """The schema to read arguments by, which takes a little more than the listed one shows."""
        properties = dict(schema["properties"]) or {DUMMY_ARGUMENT: {}}
        if self._operation.method == "GET":
            properties.setdefault(SKIP_ROWS, {"type": "integer"})
        for name, each in properties.items():
            is_number = each.get("type") in ("integer", "number")
            if is_number and self._fields.is_html_form and self._is_guessed(name):
                properties[name] = {}  # Empty text clears a number too.
        is_open = self._fields.extra_place is not None
        return schema | {"properties": properties, "additionalProperties": is_open}

    def parse(self, call: Call, schema: Json, fixed: Json) -> Values:
        fields = self._fields
        is_typed = not (fields.guessed or fields.override)
        given, problems = repaired(
            bytes(call.params.arguments), schema, self._ignore_extra, typed=is_typed
        )
        if problems and fields.guessed:
            problems = [each for each in problems if not self._is_guessed(each[0][0])]
        values = Values({"path": {}, "query": {}, "body": {}, "header": {}})
        if SKIP_ROWS in given and SKIP_ROWS not in fields.by_name:
            values.skip_rows = given.pop(SKIP_ROWS) or 0
            if type(values.skip_rows) is not int or values.skip_rows < 0:
                problems.append(((SKIP_ROWS,), "Input should be a whole number, 0 or more"))
        if self._check:
            problems += self._check(given)
        problems += self._add_known(values, given, fixed)
        if fields.extra_place is not None:
            problems += self._add_extras(values, fields.extra_place, given, schema, fixed)
        for place in fields.models:
            problems += self._apply_model(place, values)
        if values.parts["body"] and not problems:
            problems += files.read_uploads(fields, values.parts["body"])
        if problems:
            raise InvalidArguments(list(dict.fromkeys(problems)))
        return values

    def _add_known(self, values: Values, given: Json, fixed: Json) -> Problems:
        """Put each of the view's arguments in its place, with its fixed value or the client's."""
        fields = self._fields
        problems: Problems = []
        for name, each in fields.by_name.items():
            if (source := name if name in fixed else each.key) in fixed:
                values.parts[each.place][each.key] = self._placed(each, fixed[source], True)
            elif name not in given:
                if each.required and each.place not in fields.guessed:
                    problems.append(((name,), "Field required"))
            elif problem := self._problem_with(each, given[name], fixed):
                problems.append(((name,), problem))
            else:
                values.parts[each.place][each.key] = self._placed(each, given[name], False)
        return problems

    def _is_guessed(self, name: str) -> bool:
        known = self._fields.by_name.get(name)
        return known is not None and known.place in self._fields.guessed

    def _problem_with(self, field: Field, value: Any, fixed: Json) -> str | None:
        if field.place == "path":
            return paths.problem_with(value, field.schema)
        if field.place == "header" and not (as_text(value).isascii() and f"{value}".isprintable()):
            return "This goes in a header, so it must be plain ASCII text"
        # The fields of a whole body, or of an object that is spread, cannot leave the schema.
        if fixed and (field.key is None or self._described.styles.get(field.key) == "form"):
            return _problem_with_fixed(value, fixed)
        return None

    def _placed(self, field: Field, value: Any, is_fixed: bool) -> Any:
        """A fixed value need not be JSON: a mount's converter may have made it."""
        if field.place != "path":
            return _as_json(value) if is_fixed else value
        return paths.path_value(self._operation.segments[field.key or ""], value, is_fixed)

    def _add_extras(
        self, values: Values, place: Place, given: Json, schema: Json, fixed: Json
    ) -> Problems:
        """Pass on what a guess has missed, but no other spelling of a name that is taken."""
        if not (extras := [name for name in given if name not in schema["properties"]]):
            return []
        hidden = {n: f for n, f in self._fields.by_name.items() if n not in schema["properties"]}
        taken = {*fixed, *hidden, *(each.key for each in hidden.values())}
        problems: Problems = []
        for name in extras:
            if {name, re.split(r"[.\[]", name)[0]} & taken or _OVERRIDES_METHOD.fullmatch(name):
                problems.append(((name,), "Unknown argument. It cannot be chosen here"))
            elif name not in values.parts[place]:
                values.parts[place][name] = given[name]
                if not self._fields.override:
                    values.extras.append(name)
        return problems

    def _apply_model(self, place: Place, values: Values) -> Problems:
        """Check the values. Note the model's defaults, as a view knows only its own."""
        fields, given = self._fields, values.parts[place]
        model, data = fields.models[place], msgspec.json.encode(given.get(None, given))
        try:
            valid = model.validator(data)(data, strict=True)
        except ValidationError as error:
            return [(fields.argument_at(place, at), text) for at, text in problems_of(error)]
        left = [f for f in fields.by_name.values() if f.place == place and f.key not in given]
        if left and self._operation.method != "PATCH":
            # A schema has no `default` for what a factory makes.
            made = model.adapter.dump_python(
                valid, mode="json", by_alias=True, warnings=False, fallback=str
            )
            defaults = {f.key: f.schema.get("default", made.get(f.key)) for f in left if f.key}
            values.defaults[place] = {k: each for k, each in defaults.items() if each is not None}
        return []

    def page_request(self, call: Call, values: Values) -> SubRequest:
        """The request with which a browser would fetch the form, before it is filled in."""
        sub = self._request(call, "GET", values, {"accept": "text/html"}, b"")
        sub.max_size, sub.wants_form = rows.MAX_READ, True
        return sub

    def request(self, call: Call, values: Values, form: Form | None = None) -> SubRequest:
        body, described = values.parts["body"], self._described
        has_body = bool(body) or (described.body is not None and described.body_required)
        body = body.get(None, body)
        if form is not None and isinstance(body, dict):
            body = form.filled(body)
        if "body" in values.defaults and isinstance(body, dict):
            body = body | {k: it for k, it in values.defaults["body"].items() if k not in body}
        headers, data = {"accept": _ACCEPT}, b""
        for name, value in values.parts["header"].items():
            if value is not None:
                headers[name] = as_text(value)
        if isinstance(body, Upload):
            headers["content-disposition"] = f"attachment; filename*=utf-8''{quote(body.name)}"
        if has_body or body:
            headers["content-type"], data = self._encode(body)
            headers["content-length"] = str(len(data))
        sub = self._request(call, self._operation.method, values, headers, data)
        sub.sent = body if isinstance(body, dict) else ()
        return sub

    def _request(
        self, call: Call, method: str, values: Values, headers: dict[str, str], body: bytes
    ) -> SubRequest:
        in_path, query = values.parts["path"], ""
        path = self._operation.path.format_map({name: each.text for name, each in in_path.items()})
        if in_query := values.parts["query"] | values.defaults.get("query", {}):
            query = urlencode(list(encoding.pairs(in_query, self._described.styles)))
        if len(query) > MAX_QUERY:
            raise InvalidArguments([((), f"make a query string of over {MAX_QUERY} characters")])
        size, skip_rows = self._max_size, values.skip_rows
        return SubRequest(call, method, path, in_path, query, headers, body, size, skip_rows)

    def _encode(self, body: Any) -> tuple[str, bytes]:
        media_type = self._described.media_type
        if isinstance(body, Upload):
            return body.content_type if "*" in media_type else media_type, body.read()
        if media_type.startswith("text/"):
            return f"{media_type}; charset=utf-8", as_text(body).encode()
        has_files = isinstance(body, dict) and any(map(files.holds_upload, body.values()))
        if not (self._fields.is_form or has_files):
            return media_type, msgspec.json.encode(body)
        if not isinstance(body, dict):
            raise InvalidArguments([(("body",), "Input should be an object")])
        if "body" in self._fields.guessed:  # Forms and serializers read an empty value as none.
            body = {key: "" if value is None else value for key, value in body.items()}
        # An object in a form is one field of JSON, unless the description says otherwise.
        styles = {key: it for key, it in self._described.styles.items() if it != "form"}
        if has_files or media_type == MULTIPART:
            return encoding.multipart(encoding.pairs(body, styles))
        return FORM, urlencode(list(encoding.pairs(body, styles))).encode()


def _problem_with_fixed(value: Any, fixed: Json) -> str | None:
    items = value if isinstance(value, list) else [value]
    for item in (each for each in items if isinstance(each, dict)):
        for key in fixed.keys() & item.keys():
            if as_text(item[key]) != as_text(_as_json(fixed[key])):
                return f"Its {key!r} cannot be chosen here"
    return None


def _as_json(value: Any) -> Any:
    return msgspec.to_builtins(value, enc_hook=str)
