"""Write values as a query string, a form or a multipart body."""

import re
import secrets
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import msgspec

from mcp_asgi.expose.openapi import MULTIPART
from mcp_asgi.handlers.uploads import Upload
from mcp_asgi.protocol.jsonrpc import Json

Pair = tuple[str, str | Upload]

_SEPARATORS = {"commas": ",", "spaceDelimited": " ", "pipeDelimited": "|"}


def pairs(values: Json, styles: Mapping[str, str]) -> Iterator[Pair]:
    """A style is OpenAPI's, or "commas", "json" or "dotted". With none, an object goes as JSON."""
    for key, value in values.items():
        style = styles.get(key)
        if value is None:
            continue
        if style == "json":
            yield key, msgspec.json.encode(value).decode()
        elif style in ("deepObject", "dotted"):
            yield from _nested(key, value, style)
        elif style in _SEPARATORS and isinstance(value, list | dict):
            items = value if isinstance(value, list) else [x for it in value.items() for x in it]
            if texts := [as_text(item) for item in items if item is not None]:
                yield key, _SEPARATORS[style].join(texts)
        elif style == "form" and isinstance(value, dict):
            yield from pairs(value, {})
        else:
            for item in value if isinstance(value, list) else [value]:
                if item is not None:
                    yield key, item if isinstance(item, Upload) else as_text(item)


def _nested(key: str, value: Any, style: str) -> Iterator[Pair]:
    """Write `where[eq]`, or REST framework's `address.city` and `lines[0]price`."""
    if isinstance(value, dict):
        form = "{}[{}]" if style == "deepObject" else "{}{}" if key.endswith("]") else "{}.{}"
        for name, item in value.items():
            yield from _nested(form.format(key, name), item, style)
    elif isinstance(value, list) and any(isinstance(item, dict | list) for item in value):
        for index, item in enumerate(value):
            yield from _nested(f"{key}[{index}]", item, style)
    else:
        yield from pairs({key: value}, {})


def multipart(fields: Iterable[Pair]) -> tuple[str, bytes]:
    """Return the content type and the body."""
    boundary, parts = secrets.token_hex(16), []
    for key, value in fields:
        head = f'--{boundary}\r\nContent-Disposition: form-data; name="{_escaped(key)}"'
        if isinstance(value, Upload):
            head += f'; filename="{_escaped(value.name)}"\r\nContent-Type: {value.content_type}'
        data = value.read() if isinstance(value, Upload) else value.encode()
        parts += [head.encode(), b"\r\n\r\n", data, b"\r\n"]
    return f"{MULTIPART}; boundary={boundary}", b"".join([*parts, f"--{boundary}--\r\n".encode()])


def _escaped(name: str) -> str:
    return re.sub(r'["\r\n\\]', lambda char: f"%{ord(char[0]):02X}", name)


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()
