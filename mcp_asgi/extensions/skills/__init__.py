"""Skills: folders of instructions for the model, with each file as a `skill://` resource."""

import os
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import unquote

import msgspec

from mcp_asgi.extensions.skills.files import SkillFile, skill_files
from mcp_asgi.handlers.call import Call, Method
from mcp_asgi.handlers.items import Options
from mcp_asgi.handlers.translation import passes
from mcp_asgi.protocol import jsonrpc
from mcp_asgi.protocol.errors import INVALID_PARAMS, McpError, quoted
from mcp_asgi.protocol.jsonrpc import Json
from mcp_asgi.server.dispatch import required
from mcp_asgi.server.extension import BuiltIn
from mcp_asgi.server.placement import user_folder


class _Params(msgspec.Struct):
    uri: str | None = None
    cursor: str | None = None


def _params(call: Call) -> _Params:
    try:
        return msgspec.json.decode(jsonrpc.raw_params(call.source), type=_Params)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise McpError(INVALID_PARAMS, f"Invalid params: {error}", status=400) from None


class Skills(BuiltIn):
    """All that it knows is in the catalog, so a skill goes wherever `include` takes its files."""

    id = "io.modelcontextprotocol/skills"

    def capability(self) -> Json:
        return {"directoryRead": True}

    def core_methods(self) -> Mapping[str, Method]:
        return {
            "skills/list": self._list,
            "skills/get": self._get,
            "resources/directory/read": self._read_directory,
        }

    def add_folder(self, folder: str | os.PathLike[str], options: Options) -> None:
        files = skill_files(user_folder() / folder, options)
        if taken := {file.key for file in files} & self.state.catalog.items["resources"].keys():
            raise ValueError(f"{min(taken)!r} is taken. Rename one of the two skills")
        for file in files:
            self.state.add(file)

    async def _list(self, call: Call) -> Json:
        skills = [file for file in self._files() if file.manifest]
        manifests = {file.key: file.manifest for file in await _allowed(skills, call)}
        return self._page("skills", manifests, call) | self._hints(skills, call)

    async def _get(self, call: Call) -> Json:
        uri = required(_params(call).uri, "uri")
        file = self.state.catalog.items["resources"].get(uri)
        if not (isinstance(file, SkillFile) and file.manifest and await _allowed([file], call)):
            raise McpError(INVALID_PARAMS, f"No skill has its SKILL.md at {quoted(uri)}.")
        return {"skill": file.manifest} | self._hints([file], call)

    async def _read_directory(self, call: Call) -> Json:
        uri = required(_params(call).uri, "uri")
        below = [file for file in self._files() if file.key.startswith(uri + "/")]
        children = {}
        for file in await _allowed(below, call):
            name, _, deeper = file.key.removeprefix(uri + "/").partition("/")
            child = f"{uri}/{name}"
            folder = {"uri": child, "name": unquote(name), "mimeType": "inode/directory"}
            children[child] = folder if deeper else file.encoded
        if not children or "://" not in uri:  # Every file's URI begins with "skill:/".
            raise McpError(INVALID_PARAMS, f"There is no directory at {quoted(uri)}.")
        return self._page("resources", children, call) | self._hints(below, call)

    def _files(self) -> list[SkillFile]:
        resources = self.state.catalog.snapshot("resources").items
        return [item for item in resources if isinstance(item, SkillFile)]

    def _page(self, name: str, entries: dict[str, Any], call: Call) -> Json:
        """A cursor is the URI of its page's first entry."""
        uris, cursor = list(entries), _params(call).cursor
        if cursor and cursor not in entries:
            raise McpError(INVALID_PARAMS, "Invalid cursor. List again from the start.")
        start = uris.index(cursor) if cursor else 0
        end = start + self.state.page_size
        page = {name: jsonrpc.raw([entries[uri] for uri in uris[start:end]])}
        return page | {"nextCursor": uris[end]} if end < len(uris) else page

    def _hints(self, files: Sequence[SkillFile], call: Call) -> Json:
        is_personal = call.caller.token or any(file.guards for file in files)
        return self.state.list_hints | ({"cacheScope": "private"} if is_personal else {})


async def _allowed(files: Sequence[SkillFile], call: Call) -> list[SkillFile]:
    """Return the files whose guards let the caller through. Each guard runs once."""
    guards = {id(guard): guard for file in files for guard in file.guards}
    refused = {key for key, guard in guards.items() if not await passes([guard], call)}
    return [file for file in files if refused.isdisjoint(map(id, file.guards))]
