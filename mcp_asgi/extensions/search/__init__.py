"""`listed=False`: any number of tools behind three, which find them and call them.

finding   `search_tools`, which shows only what a list would show to the caller
calling   `call_read_tool` and `call_tool`
ranking   the index
words     from text to the terms that the index holds
synonyms  the words that mean the same
"""

from mcp_asgi.extensions.search.calling import CallReadTool, CallTool
from mcp_asgi.extensions.search.finding import SearchTools
from mcp_asgi.handlers.items import Item
from mcp_asgi.server.extension import BuiltIn
from mcp_asgi.server.server import Server, naming


class Search(BuiltIn):
    def register(self, server: Server) -> None:
        tools = [SearchTools(self.state.catalog), CallReadTool(), CallTool()]
        with naming("listed=False"):
            if taken := {tool.key for tool in tools} & self.state.catalog.items["tools"].keys():
                raise ValueError(f"it needs the name {min(taken)!r}. Rename your tool of that name")
        for tool in tools:
            self.state.add(tool)

    def item_added(self, item: Item) -> None:
        """Refuse what a client does only for a tool that it has seen in the list."""
        if item.headers:
            raise ValueError(f"{item.key!r} has an mcp_header(), so it cannot be listed=False")
        if any(map(item.options.get, ("ui", "app_only"))) or "ui" in item.listing.get("_meta", ()):
            raise ValueError(f"{item.key!r} is part of an MCP App, so it cannot be listed=False")
