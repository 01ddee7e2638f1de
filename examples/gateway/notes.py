"""A server that someone already has, written on the official SDK. It knows nothing of mcp-asgi."""

from typing import Annotated

from mcp.server.mcpserver import Elicit, MCPServer, Resolve
from pydantic import BaseModel

notes = MCPServer("notes")
_kept: list[str] = []


class Sure(BaseModel):
    sure: bool


@notes.tool()
def add(text: str) -> int:
    """Keep a note, and return how many there are."""
    _kept.append(text)
    return len(_kept)


def confirm() -> Elicit[Sure]:
    return Elicit(f"Drop {len(_kept)} notes?", Sure)


@notes.tool()
def clear(answer: Annotated[Sure, Resolve(confirm)]) -> str:
    """Drop all notes, if the user agrees."""
    if not answer.sure:
        return "Kept."
    _kept.clear()
    return "Dropped."


@notes.resource("notes://all")
def everything() -> str:
    return "\n".join(_kept)


if __name__ == "__main__":
    notes.run()
