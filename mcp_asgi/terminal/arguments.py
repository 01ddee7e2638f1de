"""Read a tool's arguments from the command line: `name=value`, `name=@file`, or a JSON object."""

import json
import os
from base64 import b64encode
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from mcp_asgi.protocol.content import guess_type
from mcp_asgi.protocol.jsonrpc import Json


def parse_arguments(words: Sequence[str], schema: Json | None) -> Json:
    """`schema` is None for a tool that the server does not list."""
    arguments: Json = {}
    for word in words:
        name, equals, text = _as_unicode(word).partition("=")
        field = (schema or {}).get("properties", {}).get(name, {})
        if name.lstrip().startswith("{"):
            arguments |= _parse_object(name + equals + text)
        elif not equals:
            raise click.UsageError(f"Expected name=value or a JSON object, not {word!r}.")
        elif text.startswith("@") and (schema is None or _takes_files(field)):
            _add_file(arguments, name, field, word.partition("=@")[2])
        else:
            arguments[name] = parse_value(text, field)
            if _takes_files(field) and not _takes_text(field) and arguments[name] == text:
                raise click.UsageError(f"{name} takes a file. Write {name}=@{text}")
    return arguments


def parse_value(text: str, field: Json) -> Any:
    """Keep a string wherever the schema allows one, so that `zip=01234` keeps its zero."""
    if not _takes_text(field):
        with suppress(ValueError):
            return json.loads(text)
    return text


def _parse_object(text: str) -> Json:
    try:
        return dict(json.loads(text))
    except ValueError as error:
        raise click.UsageError(f"The arguments are not valid JSON: {error}") from None


def _as_unicode(word: str) -> str:
    """Under an ASCII locale, Python leaves the accents of a command line undecoded."""
    try:
        return word.encode(errors="surrogateescape").decode()
    except UnicodeError:
        raise click.UsageError(f"The argument {word!r} is not UTF-8.") from None


def _variants(field: Any) -> list[Json]:
    found = field.get("anyOf", [field]) if isinstance(field, dict) else []
    return [each for each in found if isinstance(each, dict)]


def _takes_text(field: Any) -> bool:
    return any("string" in each.get("type", ()) for each in _variants(field))


def _takes_files(field: Any) -> bool:
    """Only there does `@` name a file, so that `mention=@ann` stays text."""
    return _takes_bytes(field) or any(
        "base64" in each.get("properties", ()) or _takes_files(each.get("items"))
        for each in _variants(field)
    )


def _takes_bytes(field: Any) -> bool:
    return any(each.get("contentEncoding") == "base64" for each in _variants(field))


def _add_file(arguments: Json, name: str, field: Json, path: str) -> None:
    """An argument that is a list of files may be repeated."""
    earlier = arguments.get(name)
    if items := next((each["items"] for each in _variants(field) if "items" in each), None):
        arguments[name] = [*(earlier if isinstance(earlier, list) else ()), _read(path, items)]
    elif earlier is not None:
        raise click.UsageError(f"{name} takes one file, and is given twice.")
    else:
        arguments[name] = _read(path, field)


def _read(typed: str, field: Json) -> Json | str:
    """Return the file as an `Upload`, or as bare base64 where the argument is bytes."""
    path = Path(os.path.expanduser(typed))
    try:
        data = b64encode(path.read_bytes()).decode()
    except OSError as error:
        raise click.UsageError(f"Cannot read {path}: {error.strerror}.") from None
    if _takes_bytes(field):
        return data
    return {"name": _as_unicode(path.name), "content_type": guess_type(path.name), "base64": data}
