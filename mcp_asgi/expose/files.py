"""Files that a client sends to a view, and the name of one that a view sends back."""

import re
from functools import cache
from typing import Any
from urllib.parse import unquote

from pydantic import TypeAdapter, ValidationError

from mcp_asgi.expose.fields import UPLOAD, Fields
from mcp_asgi.handlers.arguments import problems_of
from mcp_asgi.handlers.repair import Path, Problems
from mcp_asgi.handlers.uploads import Upload

_NOT_A_FILE = 'Send the file itself, as {"name": ..., "base64": ...}. A path or a URL is not read'
_NEEDED = "Field required beside a file, because the view would take its absence for false or none"
_PARAMETER = re.compile(r'(?:^|;)\s*([\w*-]+)=(?:"((?:[^"\\]|\\.)*)"|([^;]*))')
_ENCODED = re.compile(r"utf-8'[^']*'(\S+)", re.IGNORECASE)


def read_uploads(fields: Fields, body: dict[Any, Any]) -> Problems:
    """Replace each file among the body's values by an `Upload`."""
    problems: Problems = []
    known = {f.key: (name, f) for name, f in fields.by_name.items() if f.place == "body"}
    for key, (name, field) in known.items():
        if field.is_file and body.get(key) is not None:
            body[key] = _read(body[key], (name,), problems)
    # Nothing says which of a form's other fields are files, except their shape.
    if fields.is_form and isinstance(form := body.get(None, body), dict):
        for key in [key for key in form.keys() - known.keys() if _looks_like_file(form[key])]:
            form[key] = _read(form[key], (key,), problems)
    if any(map(holds_upload, body.values())):
        missing = fields.described.needed_with_files - body.keys()
        problems += [((known[key][0],), _NEEDED) for key in sorted(missing & known.keys())]
    return problems


def _read(value: Any, at: Path, problems: Problems) -> Any:
    if isinstance(value, list):
        return [_read(item, (*at, index), problems) for index, item in enumerate(value)]
    if not isinstance(value, dict):
        problems.append((at, _NOT_A_FILE))
        return None
    try:
        return _adapter().validate_python({k: it for k, it in value.items() if it is not None})
    except ValidationError as error:
        problems += [((*at, *inner), problem) for inner, problem in problems_of(error)]
        return None


@cache
def _adapter() -> TypeAdapter[Upload]:
    return TypeAdapter(Upload)


def _looks_like_file(value: Any) -> bool:
    keys = value.keys() if isinstance(value, dict) else set()
    return "name" in keys and len(keys) > 1 and keys <= UPLOAD["properties"].keys()


def holds_upload(value: Any) -> bool:
    return any(isinstance(it, Upload) for it in (value if isinstance(value, list) else [value]))


def name_in(disposition: str) -> str | None:
    """The file's name in a `Content-Disposition` header."""
    given = {key.lower(): quoted or bare for key, quoted, bare in _PARAMETER.findall(disposition)}
    if encoded := _ENCODED.match(given.get("filename*", "")):
        return unquote(encoded[1])
    return re.sub(r"\\(.)", r"\1", given.get("filename", "")).strip() or None
