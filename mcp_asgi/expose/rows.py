"""Cut a response that is too large at a whole row."""

import re
from itertools import pairwise
from typing import NamedTuple

import msgspec
from msgspec import Raw

MAX_READ = 32 * 2**20
# Types with one row to a line, and whether the first line names the columns.
LINE_TYPES = {
    "text/csv": True,
    "text/tab-separated-values": True,
    "application/x-ndjson": False,
    "application/ndjson": False,
    "application/jsonl": False,
}
_MAX_DEPTH = 4
# A line break in a quoted value is part of it. A quote opens one only at the start of the value,
# and is text anywhere else, as in `5" disk`.
_ROW = rb'(?!\Z)(?:[^"\r\n]+|(?<![^%b\r\n])"[^"]*(?:""[^"]*)*"?|")*(?:\r\n?|\n)?'
_LINE = re.compile(rb"(?!\Z)[^\r\n]*(?:\r\n?|\n)?")
_ROW_OF = {
    "text/csv": re.compile(_ROW % b",;"),
    "text/tab-separated-values": re.compile(_ROW % b"\t"),
}


class Cut(NamedTuple):
    body: bytes
    shown: int
    total: int  # Of the rows that were read, the skipped ones included.


def is_json(media_type: str) -> bool:
    return media_type.endswith(("/json", "+json"))


def cut_json(body: bytes, limit: int, skip: int, depth: int = 0) -> Cut | None:
    """The rows are the list itself, or the list that makes up the largest part of an object."""
    if body.startswith(b"["):
        items = msgspec.json.decode(body, type=list[Raw])
        kept = _fitting(items[skip:], limit - 1)
        return Cut(msgspec.json.encode(items[skip : skip + kept]), kept, len(items))
    if not body.startswith(b"{") or body == b"{}" or depth == _MAX_DEPTH:
        return None
    members = msgspec.json.decode(body, type=dict[str, Raw])
    key = max(members, key=lambda key: len(members[key]))
    room = limit - (len(body) - len(members[key]))
    if (inner := cut_json(bytes(members[key]), room, skip, depth + 1)) is None:
        return None
    return inner._replace(body=msgspec.json.encode(members | {key: Raw(inner.body)}))


def cut_lines(body: bytes, media_type: str, limit: int, skip: int, is_partial: bool) -> Cut:
    """The rows are read one by one, since a list of short ones takes many times their size."""
    lines = (each[0] for each in _ROW_OF.get(media_type, _LINE).finditer(body))
    if is_partial:
        lines = (line for line, _ in pairwise(lines))  # The last may have been broken off.
    kept = bytearray(next(lines, b"") if LINE_TYPES[media_type] else b"")
    shown = total = 0
    for line in lines:
        if total == skip + shown and len(kept) + len(line) <= limit:
            kept += line
            shown += 1
        total += 1
    return Cut(bytes(kept), shown, total)


def _fitting(rows: list[Raw], room: int) -> int:
    for count, row in enumerate(rows):
        room -= len(row) + 1  # A comma or the closing bracket follows each row.
        if room < 0:
            return count
    return len(rows)
