"""MCP Apps: a tool's result is shown in a page, which the client reads as a `ui://` resource."""

from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import quote

from mcp_asgi.extensions.apps.page import MIME_TYPE, Page
from mcp_asgi.extensions.ui import Ui
from mcp_asgi.handlers.call import Call
from mcp_asgi.handlers.context import Context
from mcp_asgi.handlers.items import Item
from mcp_asgi.handlers.resources import resource
from mcp_asgi.handlers.signature import Signature
from mcp_asgi.handlers.translation import Visibility
from mcp_asgi.server.extension import BuiltIn


class Apps(BuiltIn):
    id = "io.modelcontextprotocol/ui"

    def item_added(self, item: Item) -> None:
        if item.key in self.state.catalog.items[item.kind]:
            return  # The catalog is about to refuse the name, and no page must be left behind.
        meta = item.listing.get("_meta") or {}
        settings = dict(meta.get("ui") or {})
        if item.options.get("ui"):
            settings["resourceUri"] = self._add_page(item)
        if item.options.get("app_only"):
            settings["visibility"] = ["app"]
            item.guards = (*item.guards, _FOR_APP_CLIENTS)
        item.update_listing({"_meta": meta | {"ui": settings}})

    def item_removed(self, item: Item) -> None:
        if item.options.get("ui"):
            with suppress(KeyError):
                self.state.remove("resources", self._uri_of(item))

    def _uri_of(self, tool: Item) -> str:
        return f"ui://{quote(self.server.name, safe='')}/{tool.key}"

    def _add_page(self, tool: Item) -> str:
        """Each tool has a page of its own on each server, so that the two share their guards."""
        origin = _origin_of(tool)
        uri = self._uri_of(tool)
        page = Page(origin.ui, uri, prefix=tool.key.removesuffix(origin.name))
        item = resource(
            Signature(page.read, {}),
            uri,
            {
                "name": tool.key,
                "description": f"The page that shows the results of the tool {tool.key}.",
                "mime_type": MIME_TYPE,
                "meta": {"ui": origin.ui.settings()},
                "scopes": tool.scopes,
            },
        )
        item.guards, item.middleware = (*tool.guards, _FOR_APP_CLIENTS), tool.middleware
        with self.state.adding_local_items():
            self.state.add(item)
        return uri


@dataclass(frozen=True)
class _Origin:
    """What a tool's own server knew of it. The servers that include it get this as `ui`."""

    ui: Ui
    name: str  # Before any prefix.


def _origin_of(tool: Item) -> _Origin:
    given = tool.options["ui"]
    if not isinstance(given, _Origin):
        ui = given if isinstance(given, Ui) else Ui(given)
        given = _Origin(ui.checked(), tool.key)
        tool.options = {**tool.options, "ui": given}
    return given


class _ForAppClients(Visibility):
    """Other clients have no use for a page, and would offer an app-only tool to the model."""

    async def shows(self, call: Call) -> bool:
        match Context(call).extensions.get(Apps.id):
            case {"mimeTypes": [*types]}:
                return MIME_TYPE in types
        return False


_FOR_APP_CLIENTS = _ForAppClients()
