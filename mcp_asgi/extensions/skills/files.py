"""A skill's files as resources, and the manifest by which a client verifies them."""

import hashlib
import mimetypes
from pathlib import Path, PurePosixPath
from typing import Any, Self
from urllib.parse import quote

from msgspec import Raw

from mcp_asgi.extensions.skills import folder, frontmatter
from mcp_asgi.handlers.call import Call
from mcp_asgi.handlers.items import Item, Options
from mcp_asgi.handlers.resources import cache_hints
from mcp_asgi.protocol import jsonrpc
from mcp_asgi.protocol.content import Contents
from mcp_asgi.protocol.jsonrpc import Json


class SkillFile(Item):
    """It holds the file's bytes, so no request reaches the disk and the digest is always true."""

    kind = "resources"
    key_field = "uri"
    needs = ("skills",)
    manifest: Raw | None = None  # The skill's entry, if this is a SKILL.md.
    is_listed = False  # A skill may have hundreds of files, so only its SKILL.md is listed.

    def __init__(self, path: PurePosixPath, data: bytes, options: Options) -> None:
        uri = "skill://" + quote(str(path), safe="/!$&'()*+,;=@")
        text = _as_text(data)
        mime_type = _mime_type(path, is_text=text is not None)
        self._contents = Contents(uri, text, data if text is None else None, mime_type)
        digest = "sha256:" + hashlib.sha256(data).hexdigest()
        self.checksum = {"uri": uri, "digest": digest, "size": len(data)}
        listing = {"uri": uri, "name": path.name, "mimeType": mime_type, "size": len(data)}
        super().__init__(listing, options)

    def describe_skill(self, fields: Json, files: list[SkillFile]) -> None:
        checksums = [file.checksum for file in files]
        entry = {"uri": self.key, "frontmatter": fields, "resources": checksums}
        self.manifest, self.is_listed = jsonrpc.raw(entry), True
        self.update_listing({"name": fields["name"], "description": fields["description"]})

    def included(self, prefix: str, options: Options, middleware: list[Any]) -> Self:
        """A skill's name must be the one in its URI and its SKILL.md, so it takes no prefix."""
        return super().included("", options, middleware)

    async def run(self, call: Call) -> Json:
        return {"contents": jsonrpc.raw([self._contents]), **cache_hints(0, "private")}


def skill_files(root: Path, options: Options) -> list[SkillFile]:
    """Read all the skills in a folder. Raise ValueError, naming the file, for any mistake."""
    contents, skills = folder.read(root)
    files = {path: SkillFile(path, data, options) for path, data in contents.items()}
    for skill in skills:
        try:
            fields = frontmatter.parse(contents[skill.main], skill.main.parent.name)
        except ValueError as error:
            raise ValueError(f"{skill.on_disk} is not valid: {error}") from None
        files[skill.main].describe_skill(fields, [files[path] for path in skill.files])
    return list(files.values())


def _as_text(data: bytes) -> str | None:
    """Text goes out as it is, with its own line ends, because the digest covers them."""
    try:
        return None if b"\0" in data else data.decode()
    except UnicodeDecodeError:
        return None


def _mime_type(path: PurePosixPath, is_text: bool) -> str:
    guess, compression = mimetypes.guess_file_type(path.name)
    # To the system's table, a TypeScript file may be a video.
    if guess is None or compression or (is_text and guess.startswith(("video/", "audio/"))):
        return "text/plain" if is_text else "application/octet-stream"
    return guess
