"""`Upload`: a file that a client sends as an argument."""

from base64 import b64decode
from contextlib import suppress
from typing import Any, Self

import msgspec
from pydantic_core import core_schema

from mcp_asgi.protocol.content import file_name, guess_type


class Upload:
    """A file, as a tool's argument. Its contents are in the call, and never at a path or URL.

    Clients send `{"name", "content_type", "base64"}`, or `"text"` in place of `"base64"`.

    Attributes:
        name: The client's name for the file, without any folders.
        content_type: What the client says that it is, or else a guess from the name.
        size: In bytes.
    """

    def __init__(self, name: str, data: bytes, content_type: str | None = None) -> None:
        self.name = file_name(name)
        self.content_type = content_type or guess_type(self.name)
        self.size = len(data)
        self._data = data

    def read(self) -> bytes:
        """Return the whole file."""
        return self._data

    def __repr__(self) -> str:
        return f"<Upload {self.name!r}, {self.size} bytes>"

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> core_schema.CoreSchema:
        def optional(**limits: Any) -> core_schema.TypedDictField:
            return core_schema.typed_dict_field(core_schema.str_schema(**limits), required=False)

        fields = {
            "name": core_schema.typed_dict_field(core_schema.str_schema()),
            "content_type": optional(),
            "base64": optional(),
            "text": optional(),
        }
        sent = core_schema.typed_dict_schema(fields, extra_behavior="forbid")
        return core_schema.no_info_after_validator_function(cls._from_argument, sent)

    @classmethod
    def _from_argument(cls, sent: dict[str, str]) -> Self:
        if ("base64" in sent) == ("text" in sent):
            raise ValueError('send the contents as either "base64" or "text"')
        content_type = sent.get("content_type")
        if content_type and not (content_type.isascii() and content_type.isprintable()):
            raise ValueError('content_type must be a media type, such as "image/png"')
        data = sent["text"].encode() if "text" in sent else decode_base64(sent["base64"])
        return cls(sent["name"], data, content_type)


def decode_base64(text: str) -> bytes:
    """Decode as clients encode: in either alphabet, with or without padding and line breaks."""
    with suppress(msgspec.ValidationError):  # The usual form, in a tenth of the time.
        return msgspec.convert(text, bytes)
    compact = "".join(text.split()).rstrip("=").replace("-", "+").replace("_", "/")
    try:
        return b64decode(compact, padded=False, validate=True)
    except ValueError:
        raise ValueError("this is not base64") from None
