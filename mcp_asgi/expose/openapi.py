"""Read an operation of OpenAPI 2, 3.0 or 3.1 as plain JSON Schemas."""

import json
from dataclasses import dataclass, field
from typing import Any

from mcp_asgi.handlers import schemas
from mcp_asgi.protocol.jsonrpc import Json

JSON, FORM = "application/json", "application/x-www-form-urlencoded"
MULTIPART = "multipart/form-data"
FILE: Json = {"type": "string", "format": "binary"}
MAX_ENUM = 100

_NOT_OF_SCHEMA = ("name", "in", "required", "collectionFormat", "allowEmptyValue")
_NOISE = ("title", "writeOnly", "readOnly", "xml", "externalDocs")
_COLLECTION_FORMATS = {"csv": "commas", "ssv": "spaceDelimited", "pipes": "pipeDelimited"}
_COMMON_FORMATS = ("date", "date-time", "time", "uuid", "email", "uri", "binary")


@dataclass
class Description:
    """`query` is the schema of an object. Cookies are never arguments, nor are most headers."""

    summary: str | None = None
    text: str | None = None
    path: dict[str, Json] = field(default_factory=dict)
    query: Json = field(default_factory=dict)
    styles: dict[str, str] = field(default_factory=dict)  # How lists and objects are written.
    body: Json | None = None
    body_required: bool = True
    media_type: str = JSON
    takes_files: bool = False  # Whether the body may be multipart, whatever `media_type` is.
    needed_with_files: set[str] = field(default_factory=set)
    takes_etag: bool = False
    output: Json | None = None


def read(operation: Json, components: Json, with_output: bool) -> Description:
    found = Description(operation.get("summary"), operation.get("description"))
    if request := operation.get("requestBody"):
        _read_body(found, request, components)
    objects: dict[str, Json] = {
        each: {"properties": {}, "required": []} for each in ("query", "formData")
    }
    for parameter in operation.get("parameters", ()):
        name, place = parameter["name"], parameter["in"]
        node = _schema_of(parameter)
        if place == "path":
            found.path[name] = standalone(node, components)
        elif place == "body":
            found.body = standalone(parameter["schema"], components)
        elif place == "header":
            found.takes_etag |= name.lower() == "if-match"
        elif place in objects:
            objects[place]["properties"][name] = node
            if parameter.get("required"):
                objects[place]["required"].append(name)
            found.styles[name] = _style(parameter)
    found.query = standalone(objects["query"], components)
    if objects["formData"]["properties"]:
        _add_form_fields(found, standalone(objects["formData"], components))
    if with_output:
        found.output = _output(operation.get("responses", {}), components)
    return found


def _schema_of(parameter: Json) -> Json:
    if "content" in parameter:
        node = next(iter(parameter["content"].values())).get("schema", {})
    elif "schema" in parameter:
        node = parameter["schema"]
    else:  # Version 2 has the schema's keywords in the parameter itself.
        node = {key: value for key, value in parameter.items() if key not in _NOT_OF_SCHEMA}
    notes = {"description": parameter["description"]} if parameter.get("description") else {}
    return dict(node) | notes


def _style(parameter: Json) -> str:
    if "content" in parameter:
        return "json"
    if parameter.get("type") == "array":
        return _COLLECTION_FORMATS.get(parameter.get("collectionFormat", "csv"), "form")
    style: str = parameter.get("style", "form")
    if style == "deepObject":
        return style
    if parameter.get("explode", style == "form"):
        return "form"
    return "commas" if style == "form" else style


def _read_body(found: Description, request: Json, components: Json) -> None:
    if not (content := request.get("content")):
        return
    usable = (JSON, *(each for each in content if each.endswith("+json")), FORM, MULTIPART)
    found.media_type = next(each for each in (*usable, *content) if each in content)
    found.takes_files = MULTIPART in content
    found.body_required = bool(request.get("required"))
    if found.media_type in usable:
        found.body = standalone(content[found.media_type].get("schema", {}), components)
        if found.media_type.endswith("json") and found.body.get("format") == FILE["format"]:
            found.body = {}  # The view parses the JSON itself.
    else:
        found.body = {"type": "string"} if found.media_type.startswith("text/") else FILE
    for name, encoding in content.get(MULTIPART, content.get(FORM, {})).get("encoding", {}).items():
        if "style" in encoding:
            found.styles[name] = encoding["style"]
        if encoding.get("x-needed"):
            found.needed_with_files.add(name)


def _add_form_fields(found: Description, form: Json) -> None:
    """Version 2 lists a form's fields as parameters, and so does flask-smorest for its files."""
    if found.body is None:
        found.body, found.media_type = {}, FORM
    properties = found.body.get("properties", {}) | form["properties"]
    required = [*found.body.get("required", ()), *form["required"]]
    found.body = form | found.body | {"properties": properties, "required": required}
    found.takes_files = True


def _output(responses: Json, components: Json) -> Json | None:
    successes = [each for status, each in responses.items() if str(status).startswith("2")]
    if len(successes) != 1 or list(content := successes[0].get("content", {})) != [JSON]:
        return None
    output = standalone(content[JSON].get("schema", {}), components, "writeOnly")
    return output if output.get("type") in ("object", "array") else None


def standalone(node: Json, components: Json, hidden: str = "readOnly") -> Json:
    """Make a schema that refers to none of the document's. Only those that it uses are read."""
    pending: list[str] = []
    root, definitions = _plain(node, hidden, pending), {}
    for name in pending:  # The list grows as further references turn up.
        if name not in definitions:
            if name not in components:
                raise ValueError(f"its description refers to {name!r}, which is not defined")
            definitions[name] = _plain(components[name], hidden, pending)
    return schemas.inlined(root | {"$defs": definitions})


def _plain(node: Json, hidden: str, references: list[str]) -> Json:
    """Drop titles and the properties that have the `hidden` mark, and translate old dialects."""
    properties = node.get("properties", {})
    if gone := {name for name, each in properties.items() if _has(each, hidden)}:
        node = node | {
            "properties": {name: each for name, each in properties.items() if name not in gone},
            "required": [name for name in node.get("required", ()) if name not in gone],
        }
    node = schemas.mapped(node, lambda child: _plain(child, hidden, references))
    is_nullable = node.pop("nullable", False) or node.get("x-nullable")
    node = {key: it for key, it in node.items() if key not in _NOISE and not key.startswith("x-")}
    if node.get("type") == "file":
        node |= FILE
    if "$ref" in node:
        references.append(node["$ref"].rpartition("/")[2])
        node["$ref"] = "#/$defs/" + references[-1]
    # This is how 3.0 puts a description beside a reference.
    if len(parts := node.get("allOf", ())) == 1 and isinstance(parts[0], dict):
        node = node.pop("allOf")[0] | node
    for flag, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(node.get(flag), bool) and node.pop(flag) and bound in node:
            node[flag] = node.pop(bound)
    if is_nullable:
        notes = {key: node.pop(key) for key in ("description", "default") if key in node}
        return {"anyOf": [node, {"type": "null"}]} | notes
    return node


def _has(node: object, mark: str) -> bool:
    return isinstance(node, dict) and bool(node.get(mark))


def loosened(node: Json) -> Json:
    """Drop the rules that a generator gets wrong, such as patterns in Python's own dialect."""
    node = schemas.mapped(node, loosened)
    for key in ("pattern", "multipleOf"):
        node.pop(key, None)
    if node.get("additionalProperties") is False:
        del node["additionalProperties"]
    if node.get("format") not in _COMMON_FORMATS:
        node.pop("format", None)
    for bound in ("minimum", "maximum"):  # The range of a database's column tells nobody much.
        if not isinstance(limit := node.get(bound), int | float) or abs(limit) >= 2**31 - 1:
            node.pop(bound, None)
    return node


def with_short_enums(node: Json) -> Json:
    """A list of every time zone is 8 kB in each tool that has it. The view still checks them."""
    node = schemas.mapped(node, with_short_enums)
    if len(values := node.get("enum", ())) > MAX_ENUM:
        examples = ", ".join(json.dumps(values[at], ensure_ascii=False) for at in (0, 1, -1))
        text = f"One of {len(values)} values, such as {examples}."
        node["description"] = f"{node.get('description', '')}\n{text}".strip()
        del node["enum"]
    return node


def as_json(value: Any) -> Any:
    """Descriptions hold lazy strings, tuples and decimals."""

    def plain(other: Any) -> Any:
        return float(other) if hasattr(other, "__float__") else str(other)

    return json.loads(json.dumps(value, default=plain))
