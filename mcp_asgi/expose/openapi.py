"""Read an OpenAPI 3.0 or 3.1 operation as plain JSON Schemas."""

from dataclasses import dataclass, field

from mcp_asgi.handlers import schemas
from mcp_asgi.protocol.jsonrpc import Json

JSON, FORM = "application/json", "application/x-www-form-urlencoded"
MULTIPART = "multipart/form-data"
_REF = "#/components/schemas/"


@dataclass
class Description:
    """`query` is the schema of an object. Headers and cookies are never arguments."""

    text: str | None = None
    path: dict[str, Json] = field(default_factory=dict)
    query: Json = field(default_factory=dict)
    joined: set[str] = field(default_factory=set)  # Lists that go in the query as "a,b".
    body: Json | None = None
    body_required: bool = True
    media_type: str = JSON
    output: Json | None = None


def read(operation: Json, components: Json) -> Description:
    def schema(node: Json, hidden: str) -> Json:
        definitions = {name: _plain(each, hidden) for name, each in components.items()}
        return schemas.inlined(_plain(node, hidden) | {"$defs": definitions})

    found = Description(operation.get("description") or operation.get("summary"))
    properties, required = {}, []
    for parameter in operation.get("parameters", ()):
        name, node = parameter["name"], dict(parameter.get("schema", {}))
        if parameter.get("description"):
            node["description"] = parameter["description"]
        if parameter["in"] == "path":
            found.path[name] = schema(node, "readOnly")
        elif parameter["in"] == "query":
            properties[name] = node
            required += [name] if parameter.get("required") else []
            found.joined |= {name} if parameter.get("explode") is False else set()
    found.query = schema({"properties": properties, "required": required}, "readOnly")
    if content := operation.get("requestBody", {}).get("content"):
        found.media_type = _media_type(content)
        found.body = schema(content[found.media_type].get("schema", {}), "readOnly")
        found.body_required = bool(operation["requestBody"].get("required"))
    responses = operation.get("responses", {})
    successes = [each for status, each in responses.items() if str(status).startswith("2")]
    if len(successes) == 1 and list(content := successes[0].get("content", {})) == [JSON]:
        output = schema(content[JSON].get("schema", {}), "writeOnly")
        found.output = output if output.get("type") in ("object", "array") else None
    return found


def _media_type(content: Json) -> str:
    usable = [JSON, *(each for each in content if each.endswith("+json")), FORM, MULTIPART]
    for media_type in usable:
        if media_type in content:
            return media_type
    raise ValueError(f"it takes {', '.join(content)}, and arguments can only be JSON or a form")


def _plain(node: Json, hidden: str) -> Json:
    """Drop titles and the properties that have the `hidden` mark, and translate 3.0's dialect."""
    gone = [name for name, each in node.get("properties", {}).items() if _has(each, hidden)]
    node = schemas.mapped(node, lambda child: _plain(child, hidden))
    for name in gone:
        del node["properties"][name]
        node["required"] = [each for each in node.get("required", ()) if each != name]
    for key in ("title", "writeOnly", "readOnly"):
        node.pop(key, None)
    if len(node.get("allOf", ())) == 1:  # How 3.0 puts a description beside a reference.
        node = node.pop("allOf")[0] | node
    if "$ref" in node:
        node["$ref"] = node["$ref"].replace(_REF, "#/$defs/")
    for flag, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(node.get(flag), bool) and node.pop(flag) and bound in node:
            node[flag] = node.pop(bound)
    if node.pop("nullable", False):
        notes = {key: node.pop(key) for key in ("description", "default") if key in node}
        return {"anyOf": [node, {"type": "null"}]} | notes
    return node


def _has(node: object, mark: str) -> bool:
    return isinstance(node, dict) and bool(node.get(mark))
