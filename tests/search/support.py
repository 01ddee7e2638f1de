from mcp_asgi import Server

THREE = ["search_tools", "call_read_tool", "call_tool"]


def found(client, query="", **options):
    """The names of all the matches, for a test client or a `Wire`."""
    if hasattr(client, "value"):
        result = client.value("search_tools", query=query, **options)
    else:
        result = client.call("search_tools", query=query, **options).value
    return [tool["name"] for tool in result["tools"]] + result.get("more", [])


def server_with(descriptions, **options):
    server = Server("search")
    for name, description in descriptions.items():
        server.tool(lambda: "ran", name=name, description=description, listed=False, **options)
    return server
