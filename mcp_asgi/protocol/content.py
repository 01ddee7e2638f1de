"""What handlers return, when a plain value is not enough."""

import mimetypes
import re
from collections.abc import Sequence
from pathlib import PureWindowsPath
from typing import Any, Literal
from urllib.parse import quote

from msgspec import Struct, field

from mcp_asgi.protocol import versions

Role = Literal["user", "assistant"]


class _Wire(Struct, rename="camel", omit_defaults=True, frozen=True):
    pass


class Icon(_Wire, frozen=True):
    """An image for a server or an item. `src` is an `https:` or a `data:` URI."""

    src: str
    mime_type: str | None = None
    sizes: Sequence[str] | None = None
    theme: Literal["light", "dark"] | None = None


class Annotations(_Wire, frozen=True):
    """Hints about whom content is for, and how much it matters (0 to 1)."""

    audience: Sequence[Role] | None = None
    priority: float | None = None
    last_modified: str | None = None


class Contents(_Wire, frozen=True):
    """One document of a resource: either `text` or `blob`."""

    uri: str
    text: str | None = None
    blob: bytes | None = None
    mime_type: str | None = None
    meta: dict[str, Any] | None = field(default=None, name="_meta")

    def __post_init__(self) -> None:
        if (self.text is None) == (self.blob is None):
            raise ValueError("Contents takes either text= or blob=.")


class Content(_Wire, frozen=True, kw_only=True, tag_field="type"):
    """A block of a tool result or of a prompt."""

    annotations: Annotations | None = None
    meta: dict[str, Any] | None = field(default=None, name="_meta")


class Text(Content, frozen=True, tag="text"):
    """A block of text."""

    text: str


class Image(Content, frozen=True, tag="image"):
    """An image. `data` is the file's bytes, not base64."""

    data: bytes
    mime_type: str


class Audio(Content, frozen=True, tag="audio"):
    """A sound. `data` is the file's bytes, not base64."""

    data: bytes
    mime_type: str


class ResourceLink(Content, frozen=True, tag="resource_link"):
    """A pointer to a resource that the client can read."""

    uri: str
    name: str
    title: str | None = None
    description: str | None = None
    mime_type: str | None = None
    size: int | None = None
    icons: Sequence[Icon] | None = None


class EmbeddedResource(Content, frozen=True, tag="resource"):
    """A resource's contents, inside a result."""

    resource: Contents


class File(Content, frozen=True, tag="file"):
    """A file with its name. Its type is guessed from the name, unless `mime_type` is given."""

    name: str
    data: bytes | str
    mime_type: str | None = None

    def embedded(self) -> EmbeddedResource:
        """MCP has no block for files, so one travels as a resource whose URI ends in its name."""
        name = file_name(self.name)
        uri, mime_type = "file:///" + quote(name), self.mime_type or guess_type(name)
        if isinstance(self.data, str):
            contents = Contents(uri, text=self.data, mime_type=mime_type)
        else:
            contents = Contents(uri, blob=self.data, mime_type=mime_type)
        return EmbeddedResource(contents, annotations=self.annotations, meta=self.meta)


class Message(_Wire, frozen=True):
    """One turn of a prompt."""

    role: Role
    content: Content | str


class ToolResult(Struct, frozen=True):
    """A tool's whole result, for when the blocks and the structured data differ."""

    content: Sequence[Content | str] | Content | str = ()
    structured: Any = None
    is_error: bool = False
    meta: dict[str, Any] | None = None


def block(content: Content | str, version: str) -> Content:
    """Return content as a block that a client of this version understands."""
    if isinstance(content, ResourceLink) and version < versions.LINKS:
        return Text(f"{content.name}: {content.uri}")
    if isinstance(content, Audio) and version < versions.AUDIO:
        return EmbeddedResource(Contents("audio:", blob=content.data, mime_type=content.mime_type))
    if isinstance(content, File):
        return content.embedded()
    if isinstance(content, Content):
        return content
    # Take strings and lazy strings only, because the text of another object may hold secrets.
    if not hasattr(content, "splitlines"):
        raise TypeError(f"Content is text or a block such as Image, not {type(content).__name__}.")
    return Text(str(content))


def file_name(given: str) -> str:
    """Return a name that is safe to join to a folder, on any system."""
    # A Windows path takes both kinds of slash as separators, and drops a drive.
    name = PureWindowsPath("".join(filter(str.isprintable, given))).name
    name = re.sub(r"^(.:)+", "", name)  # What is left of "C:/D:a" would name a drive in its turn.
    return name if name.strip(". ") else "file"


def guess_type(name: str) -> str:
    return mimetypes.guess_type(name)[0] or "application/octet-stream"
