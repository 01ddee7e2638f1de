"""`--output`: save a result's files, or else its text. The user alone chooses the folder."""

import mimetypes
import os
import sys
from base64 import b64decode
from itertools import count
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

import click

from mcp_asgi.protocol.content import file_name
from mcp_asgi.protocol.jsonrpc import Json
from mcp_asgi.terminal import display

_NAME_BYTES = 200  # File systems allow 255, and a number may be added.


class _File(NamedTuple):
    name: str
    data: bytes


def check(output: str, as_json: bool) -> None:
    """Refuse a place that cannot be written to, before the tool runs."""
    if output == "-":
        if as_json:
            raise click.UsageError("--json and --output - would both write to standard output.")
        return
    if not output:
        raise click.UsageError("--output takes a file or a folder.")
    path = Path(output)
    folder = path if _is_folder(output) else path.parent
    if not os.path.isdir(folder):
        raise click.UsageError(f"--output: there is no folder {folder}.")
    if not os.access(path if os.path.exists(path) else folder, os.W_OK):
        raise click.UsageError(f"--output: {path} cannot be written.")


def save(result: Json, output: str) -> Json:
    """Save the result, and return what is left of it to show."""
    blocks = result.get("content", ())
    files = [_as_file(block) for block in blocks if _is_file(block)]
    rest = [block for block in blocks if not _is_file(block)]
    if not files:
        files, rest = [_File("result.txt", "\n".join(display.texts(result)).encode())], []
    for number, file in enumerate(files):
        if output == "-":
            sys.stdout.buffer.write(file.data)
            continue
        path = Path(output, file.name) if _is_folder(output) else Path(output)
        # Only the one path that the user has typed may be replaced.
        saved = _write(path, file.data, replace=number == 0 and not _is_folder(output))
        display.note(f"Saved {saved} ({len(file.data):,} bytes).")
    return {"content": rest}


def _is_folder(output: str) -> bool:
    return output.endswith(("/", os.sep)) or os.path.isdir(output)


def _is_file(block: Json) -> bool:
    return block["type"] in ("resource", "image", "audio")


def _as_file(block: Json) -> _File:
    inner = block.get("resource", block)
    encoded = inner.get("blob", inner.get("data"))
    try:
        data = inner["text"].encode() if encoded is None else b64decode(encoded)
    except ValueError:
        raise click.ClickException("The tool ran, but its file is not valid base64.") from None
    # A leading dot would let a server plant a file such as .bashrc, unseen.
    name = Path(file_name(unquote(inner.get("uri", block["type"]))).lstrip(". "))
    suffix = name.suffix or mimetypes.guess_extension(inner.get("mimeType", "")) or ""
    return _File(os.fsdecode((name.stem + suffix).encode()[-_NAME_BYTES:]).lstrip(". "), data)


def _write(path: Path, data: bytes, replace: bool) -> Path:
    """Write to the path, or else to the first of `name-2.ext` and so on that is free."""
    for number in count(1):
        candidate = path if number == 1 else path.with_stem(f"{path.stem}-{number}")
        try:
            with candidate.open("wb" if replace else "xb") as file:
                file.write(data)
            break
        except FileExistsError:
            continue
        except OSError as error:
            problem = f"The tool ran, but {candidate} cannot be written: {error.strerror}."
            raise click.ClickException(problem) from None
    return candidate
