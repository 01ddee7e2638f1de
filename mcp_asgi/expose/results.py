"""A view's response as a tool's result."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import msgspec

from mcp_asgi.expose import files, rows
from mcp_asgi.expose.failures import ViewFailed, messages_of, require_success
from mcp_asgi.expose.fields import SKIP_ROWS, Fields
from mcp_asgi.expose.inputs import Values
from mcp_asgi.expose.pages import decoded
from mcp_asgi.expose.subrequest import SubRequest
from mcp_asgi.handlers.output import as_object, structured
from mcp_asgi.protocol import jsonrpc
from mcp_asgi.protocol.content import (
    Audio,
    Content,
    Contents,
    EmbeddedResource,
    File,
    Image,
    Text,
    block,
)
from mcp_asgi.protocol.errors import McpError, quoted
from mcp_asgi.protocol.jsonrpc import Json

BULK_ROWS_SIZE = 100_000  # About as much as clients let one result put before a model.

_TEXT = re.compile(r"text/|application/(x-)?(nd)?json|.*(xml|yaml|javascript|\+json)$")
# Headers that a client of the API needs for its next request.
_SHOWN_HEADERS = {name.lower(): name for name in ("ETag", "X-Pagination", "X-Total-Count", "Link")}
_PAGE_SIZES = ("limit", "page_size", "per_page", "size")


class Results:
    def __init__(self, fields: Fields, options: Mapping[str, Any], in_bulk: bool) -> None:
        self._fields, self._in_bulk = fields, in_bulk
        self._success_redirect = options["success_redirect"]
        self._rows_size = options.get("max_size", BULK_ROWS_SIZE if in_bulk else 2**20)
        given = options.get("output_schema")
        output = given if isinstance(given, dict) else fields.described.output
        self._wrap = None if output is None else output.get("type") != "object"
        self.schema = None if output is None else as_object(output)

    def is_success(self, sub: SubRequest) -> bool:
        try:
            require_success(sub, self._fields, self._success_redirect)
        except McpError, ViewFailed:
            return False
        return True

    def render(self, sub: SubRequest, values: Values) -> Json:
        """Errors are raised, so that the host sees a view that has failed."""
        require_success(sub, self._fields, self._success_redirect)
        response = sub.response
        body = b"" if response.status >= 300 else bytes(response.body)
        notes = [messages_of(response)] if response.messages else []
        if values.extras:
            names = ", ".join(map(quoted, values.extras[:10]))
            notes.append(f"Not among the known arguments, so perhaps ignored: {names}.")
        disposition = response.headers.get("content-disposition", "")
        is_download = disposition.startswith("attachment") and len(body) <= sub.max_size
        if rows.is_json(response.media_type) and not (is_download and self.schema is None):
            with suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError):
                return self._data(sub, msgspec.json.format(body, indent=-1), values, notes)
        if self.schema is not None:
            raise ViewFailed(f"{sub.path!r} did not answer in JSON. Pass output_schema=None.")
        whole_file = is_download and not (response.is_partial or sub.skip_rows)
        if response.media_type in rows.LINE_TYPES and not whole_file and self._must_cut(sub, body):
            size, skip = self._rows_size, sub.skip_rows
            cut = rows.cut_lines(body, response.media_type, size, skip, response.is_partial)
            body, note = self._checked(sub, cut, body, values)
            disposition, notes = "", [*notes, *note]  # A part must not pass for the file.
        if len(body) > sub.max_size:
            raise sub.too_large()
        content = [_content(sub, body, disposition)] if body else []
        # A view's own messages say more than ours, and may say that nothing was done.
        if not body and not response.messages:
            content.append(Text(self._done(sub)))
        if response.status >= 300 and (hint := sub.next_call()):
            notes.append(hint.strip())
        content += map(Text, notes)
        return {"content": jsonrpc.raw([block(each, sub.call.version) for each in content])}

    def _done(self, sub: SubRequest) -> str:
        if sub.response.status < 300 or self._success_redirect or self._fields.is_html_form:
            return "Done."
        return "The view redirected, and reported neither success nor an error."

    def _data(self, sub: SubRequest, body: bytes, values: Values, notes: list[str]) -> Json:
        cut_note: list[str] = []
        if self._must_cut(sub, body):
            cut = rows.cut_json(body, self._rows_size, sub.skip_rows)
            body, cut_note = self._checked(sub, cut, body, values)
        result, headers = structured(body, self._wrap), sub.response.headers
        for name in sorted(_SHOWN_HEADERS.keys() & headers.keys()):
            notes.append(f"{_SHOWN_HEADERS[name]}: {headers[name]}")
        notes = [*cut_note, *notes]
        has_room = (self.schema or {}).get("additionalProperties", True) is True
        if has_room and (cut_note or (notes and self._in_bulk)):
            # Some clients show a model the structured content alone.
            data = msgspec.json.decode(result["structuredContent"], type=dict[str, msgspec.Raw])
            result["structuredContent"] = jsonrpc.raw(data | {"_notes": notes})
        result["content"] += map(Text, notes)
        return result

    def _must_cut(self, sub: SubRequest, body: bytes) -> bool:
        return len(body) > self._rows_size or sub.response.is_partial or sub.skip_rows > 0

    def _checked(
        self, sub: SubRequest, cut: rows.Cut | None, body: bytes, values: Values
    ) -> tuple[bytes, list[str]]:
        """Return what to send, and a note if rows are missing at its end."""
        is_partial = sub.response.is_partial
        if cut is not None and not is_partial and sub.skip_rows + cut.shown >= cut.total:
            if len(cut.body) <= sub.max_size:
                return cut.body, []
        elif cut is not None and cut.shown:
            end, of = sub.skip_rows + cut.shown, "" if is_partial else f" of {cut.total}"
            shown = f"The response was cut to fit. These are rows {sub.skip_rows + 1} to {end}{of}."
            return cut.body, [f"{shown} {self._how_to_continue(sub, end, values)}"]
        if len(body) > sub.max_size or is_partial or (cut is not None and sub.skip_rows):
            raise sub.too_large()
        return body, []

    def _how_to_continue(self, sub: SubRequest, end: int, values: Values) -> str:
        if sub.method != "GET":
            return "The action has taken effect, so do not repeat it to get the rest."
        names = {f.key: name for name, f in self._fields.by_name.items() if f.place == "query"}
        for key in ("offset", "skip"):
            start = values.parts["query"].get(key) or 0
            if key in names and isinstance(start, int) and not sub.skip_rows:
                return f"For the rest, call again with {names[key]}={start + end}."
        smaller = next((f", or a smaller {names[k]}" for k in _PAGE_SIZES if k in names), "")
        return f"For the rest, call again with {SKIP_ROWS}={end}{smaller}."


def _content(sub: SubRequest, body: bytes, disposition: str) -> Content:
    media_type = sub.response.media_type
    text = decoded(sub.response, body) if _TEXT.match(media_type) or not media_type else None
    is_shown = text is not None or media_type.startswith(("image/", "audio/"))
    name = files.name_in(disposition) if disposition else None
    if name and (disposition.startswith("attachment") or not is_shown):
        return File(name, body if text is None else text, media_type or None)
    if text is not None:
        return Text(text)
    if is_shown:
        return (Image if media_type.startswith("image/") else Audio)(body, media_type)
    uri = f"view://{sub.call.params.name}"
    return EmbeddedResource(Contents(uri, blob=body, mime_type=media_type or None))
