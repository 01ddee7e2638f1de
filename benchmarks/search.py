"""`search_tools` beside FastMCP's BM25 search, in process: `python -m benchmarks.search`.

Ours goes through the WSGI app and the test client, with JSON both ways. FastMCP's is called on
its server object, with no transport.
"""

import asyncio
import itertools
import statistics
import time

from fastmcp import FastMCP
from fastmcp.server.transforms.search import BM25SearchTransform
from fastmcp.tools import Tool

from mcp_asgi import Server
from mcp_asgi.testing import Client

ACTIONS = ("list", "get", "create", "update", "delete")
THINGS = """order invoice customer product coupon shipment refund page image document comment
ticket project task report team contract payment warehouse supplier"""
PARTS = "line note label history owner address attachment status price summary"
AREAS = "shop admin archive partner public internal legacy mobile regional draft"
# Each query with the start of the names that answer it. Every word here is in a tenth of the
# tools or so, which is harder on an index than a real API is.
QUERIES = {
    "delete invoice note": "delete_invoice_note",
    "list the history of a ticket": "list_ticket_history",
    "please update the address on the contract that I was just sent": "update_contract_address",
}


def handler(id: int, search: str = "", page: int = 1) -> str:
    return "ok"


def tools(count):
    every = itertools.product(AREAS.split(), THINGS.split(), PARTS.split(), ACTIONS)
    for area, thing, part, action in itertools.islice(every, count):
        text = f"{action.title()} the {part} of one {thing} in the {area} area, by its id."
        yield f"{action}_{thing}_{part}_{area}", text


def ours(count):
    server = Server("search")
    for name, text in tools(count):
        reads = name.startswith(("list", "get"))
        server.tool(handler, name=name, description=text, read_only=reads, listed=False)
    client = Client(server)
    return lambda query: client.call("search_tools", query=query).value["tools"]


def fastmcp(count):
    server, model = FastMCP("search"), Tool.from_function(handler)
    for name, text in tools(count):
        server.add_tool(model.model_copy(update={"name": name, "description": text}))
    server.add_transform(BM25SearchTransform())

    def search(query):
        result = asyncio.run(server.call_tool("search_tools", {"query": query}))
        return result.structured_content["result"]

    return search


def cpu_ms(search, query):
    start = time.process_time()
    found = search(query)
    spent = time.process_time() - start
    assert any(tool["name"].startswith(QUERIES[query]) for tool in found), (query, found)
    return spent * 1000


def main():
    for count in (1000, 10_000):
        for build, rounds in ((ours, 100), (fastmcp, 3)):
            search = build(count)
            first = cpu_ms(search, next(iter(QUERIES)))
            medians = [
                statistics.median(cpu_ms(search, query) for _ in range(rounds)) for query in QUERIES
            ]
            print(
                f"{count:>6,} tools  {build.__name__:<8} first search {first:6.0f} ms  "
                f"then {min(medians):.2f} to {max(medians):.2f} ms of CPU",
                flush=True,
            )


if __name__ == "__main__":
    main()
