"""How an adapter describes a routed view, and finds a name and a description for its tool."""

import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from mcp_asgi.expose.subrequest import SubRequest
from mcp_asgi.protocol.jsonrpc import Json

METHODS = ("GET", "POST", "PUT", "PATCH", "DELETE")
# A view's function or class, its route's name, or its path.
View = Callable[..., object] | str
ACT_AS_FIX = (
    "Pass act_as= to OAuth: a function from the user to headers that the app accepts, as in "
    'lambda user: {"Authorization": "Bearer " + make_token(user.id)}. If the app accepts the '
    "OAuth token itself, pass act_as=lambda user: {}."
)

# The three hosts give their URL converters much the same names.
_CONVERTERS: dict[str, Json] = {
    "int": {"type": "integer"},
    "float": {"type": "number"},
    "uuid": {"type": "string", "format": "uuid"},
    "slug": {"type": "string", "pattern": "^[-a-zA-Z0-9_]+$"},
}


@dataclass
class Segment:
    """A parameter in a URL."""

    schema: Json
    to_text: Callable[[Any], str] = str  # For a value that a mount's converter has made.

    @classmethod
    def of(cls, converter: object, to_text: Callable[[Any], str] = str) -> "Segment":
        kind = type(converter).__name__.lower()
        known = (
            schema for name, schema in _CONVERTERS.items() if re.match(f"{name}(eger)?c", kind)
        )
        return cls(next(known, {"type": "string"}), to_text)


@dataclass
class Operation:
    """One view at one URL, with one method."""

    name: str
    method: str
    path: str  # As in "/orders/{id}".
    segments: dict[str, Segment]
    send: Callable[[SubRequest], Any]  # `def` or `async def`, with the parameter `sub`.
    description: str | None = None
    action: str | None = None  # Of a viewset.
    guessed: bool = False  # The view does not say which methods it takes.
    site: object = None  # The app that routes it.
    # Returns the OpenAPI operation and the schemas that it refers to. Called only if chosen.
    openapi: Callable[[], tuple[Json, Json]] | None = None
    keeps_to_schema: bool = False  # Whether the framework holds responses to their description.
    login_problem: str | None = None  # Why it cannot serve a token's user without `act_as=`.


def is_view(wanted: Any, routed: Any, *names: str | None) -> bool:
    """Whether a route leads to the view, perhaps through decorators, or has it as a name."""
    if isinstance(wanted, str):
        return wanted in names
    inner = inspect.unwrap(routed, stop=lambda each: each == wanted)
    return wanted in (inner, getattr(routed, "view_class", None), getattr(routed, "cls", None))


def name_of(view: Any, route_name: str | None = None) -> str:
    """Turn `OrderViewSet` into "order". A view without a name goes by its route's."""
    name = getattr(view, "__name__", "<")
    name = route_name or "view" if name.startswith("<") else name
    name = re.sub(r"(?<=.)(ViewSet|APIView|View|Endpoint)$", "", name)
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|\W", "_", name).lower()


def doc_of(*candidates: Any) -> str | None:
    """The first docstring that the app's author wrote. A framework's would only mislead."""
    for each in candidates:
        package = str(getattr(each, "__module__", "")).partition(".")[0]
        if package not in ("django", "rest_framework", "flask", "starlette", "builtins") and (
            each is not None and each.__doc__
        ):
            return inspect.cleandoc(each.__doc__)
    return None
