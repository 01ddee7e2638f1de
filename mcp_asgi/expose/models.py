"""marshmallow's schemas and WTForms' forms as JSON Schemas. Any host may use them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from mcp_asgi.expose import openapi
from mcp_asgi.expose.inspection import has_base
from mcp_asgi.protocol.jsonrpc import Json


@dataclass
class Guess:
    """What one of the app's own classes seems to take. Only the view knows for sure."""

    schema: Json
    styles: dict[str, str] = field(default_factory=dict)
    is_html_form: bool = False


# Returns None for a class that it does not know.
ModelReader = Callable[[Any], Guess | None]

_WTFORMS_TYPES: dict[str, Json] = {
    "MultipleFileField": {"type": "array", "items": openapi.FILE},
    "FileField": openapi.FILE,
    "SelectMultipleField": {"type": "array", "items": {"type": "string"}},
    "BooleanField": {"type": "boolean"},
    "IntegerField": {"type": "integer"},
    "FloatField": {"type": "number"},
    "DecimalField": {"type": "number"},
    "DateField": {"type": "string", "format": "date"},
}
_NOT_ARGUMENTS = ("SubmitField", "FormField", "FieldList")  # The page names the parts of these.


def read_model(model: Any) -> Guess | None:
    if has_base(model, "marshmallow", "Schema"):
        return _from_marshmallow(model)
    return _from_wtforms(model) if is_wtform(model) else None


def is_wtform(value: Any) -> bool:
    return has_base(value, "wtforms", "Form")


def _from_marshmallow(model: Any) -> Guess:
    try:
        from apispec import APISpec
        from apispec.ext.marshmallow import MarshmallowPlugin
    except ImportError:
        raise ValueError("reading a marshmallow schema needs apispec. Install that") from None

    # Names of our own, because two of the app's classes may have the same one.
    plugin: Any = MarshmallowPlugin(lambda _: f"Schema{len(plugin.converter.refs)}")
    spec = APISpec("-", "0", "3.1.0", [plugin])
    plugin.converter.add_attribute_function(_upload)
    root = plugin.converter.resolve_nested_schema(model)
    root, components = openapi.as_json((root, spec.components.schemas))
    fields = (model() if isinstance(model, type) else model).fields
    joined = (each.data_key or name for name, each in fields.items() if hasattr(each, "delimiter"))
    return Guess(openapi.standalone(root, components), dict.fromkeys(joined, "commas"))


def _upload(converter: Any, field: Any, **_: Any) -> Json:
    return dict(openapi.FILE) if has_base(field, "flask_smorest", "Upload") else {}


def _from_wtforms(form: Any) -> Guess:
    """Read the class, because a form can be made only in a request."""
    declared = {name: getattr(form, name) for name in dir(form) if not name.startswith("_")}
    unbound = {name: each for name, each in declared.items() if hasattr(each, "field_class")}
    properties, required = {}, []
    for name, each in sorted(unbound.items(), key=lambda pair: pair[1].creation_counter):
        kinds = [cls.__name__ for cls in each.field_class.__mro__]
        if any(kind in _NOT_ARGUMENTS for kind in kinds):
            continue
        known = (_WTFORMS_TYPES[kind] for kind in kinds if kind in _WTFORMS_TYPES)
        given = dict(zip(("label", "validators"), each.args, strict=False)) | each.kwargs
        name = each.name or name
        properties[name] = dict(next(known, {"type": "string"})) | _notes(given)
        flags = (getattr(rule, "field_flags", {}) for rule in given.get("validators") or ())
        if any("required" in each for each in flags):
            required.append(name)
    return Guess({"type": "object", "properties": properties, "required": required}, {}, True)


def _notes(given: Json) -> Json:
    notes = [str(given["description"])] if given.get("description") else []
    if isinstance(choices := given.get("choices"), list | tuple) and choices:
        values = (each[0] if isinstance(each, list | tuple) else each for each in choices)
        notes.append(f"Choices: {', '.join(map(str, values))}.")
    return {"description": " ".join(notes)} if notes else {}
