"""What every library serves, so that only the library differs between two measurements."""

from typing import Literal

from pydantic import BaseModel

TOKEN = "benchmark-token"
NEWS = "bench://news"


class Confirm(BaseModel):
    yes: bool


class User:
    """Logged in by a token and kept in memory, so that no database hides a guard's cost."""

    is_authenticated = is_active = True
    is_anonymous = False
    pk = id = 1
    identity = display_name = "1"

    def get_id(self):
        return "1"

    def has_perm(self, permission, obj=None):
        return permission == "staff"

    def has_perms(self, permissions, obj=None):
        return all(map(self.has_perm, permissions))


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


async def add_async(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


async def echo(text: str) -> str:
    """Return the text."""
    return text


async def greet(name: str) -> str:
    """Greet someone."""
    return f"Hello, {name}."


def tools(count):
    """Yield each name, function and role. The user has the role of every other tool."""
    for n in range(count):

        def search(a: int, b: int, query: str = "", order: Literal["up", "down"] = "up") -> int:
            """Search the catalogue, and count what matches."""
            return a + b

        yield f"tool_{n:04}", search, "admin" if n % 2 else "staff"


def resources(count):
    """Yield the URI, name and function of `count` resources and as many templates."""
    for n in range(count):

        async def page() -> str:
            return "A page."

        async def item(id: str) -> str:
            return f"Item {id}."

        yield f"bench://pages/{n:04}", f"page_{n}", page
        yield f"bench://shelves/{n:04}/{{id}}", f"item_{n}", item


async def news() -> str:
    return "No news."
