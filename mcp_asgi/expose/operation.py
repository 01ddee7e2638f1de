"""How an adapter describes a routed view, and finds a name and a description for its tool."""

import inspect
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from mcp_asgi.expose.subrequest import SubRequest
from mcp_asgi.handlers.call import Call
from mcp_asgi.protocol.jsonrpc import Json

METHODS = ("GET", "POST", "PUT", "PATCH", "DELETE")
# A view's function or class, its route's name, or its path.
View = Callable[..., object] | str
ACT_AS_FIX = (
    "Pass act_as= to OAuth: a function from the user to headers that the app accepts, as in "
    'lambda user: {"Authorization": "Bearer " + make_token(user.id)}. If the app accepts the '
    "OAuth token itself, pass act_as=lambda user: {}."
)

_FRAMEWORKS = ("django", "rest_framework", "flask", "starlette", "builtins")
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
    def of(cls, converter: object, to_text: Callable[[Any], str] = str) -> Segment:
        kind = type(converter).__name__.lower()
        known = (
            schema for name, schema in _CONVERTERS.items() if re.match(f"{name}(eger)?c", kind)
        )
        return cls(next(known, {"type": "string"}), to_text)


class Subject(NamedTuple):
    """The kind of thing that a view is about, in the words of its model."""

    singular: str
    plural: str
    explanation: str = ""


@dataclass
class Operation:
    """One view at one URL, with one method."""

    name: str
    method: str
    path: str  # As in "/orders/{id}".
    segments: dict[str, Segment]
    send: Callable[[SubRequest], Any]  # `def` or `async def`, with the parameter `sub`.
    site: object = None  # The app that routes it.
    guessed: bool = False  # The view does not say which methods it takes.
    ignores_method: bool = False  # It may do on a GET what it does on a POST.
    problem: str | None = None  # Why it cannot be a tool.
    login_problem: str | None = None  # Why it cannot serve a token's user without `act_as=`.
    # Whether the view's own permissions would turn the caller away. `def` or `async def`.
    refusals: Sequence[Callable[[Call], Any]] = ()

    # What it is called, and how it is chosen from a whole API.
    description: str | None = None
    subject: Subject | None = None
    action: str | None = None  # Of a viewset.
    operation_id: str | None = None  # Only one that the app's author wrote.
    route_name: str | None = None
    tags: Sequence[str] = ()
    is_list: bool = False  # Whether its path is that of a collection. Known only in a whole API.
    in_bulk: bool = True  # False for what an API's own documentation leaves out, for example.

    # What it takes and returns. `openapi` gives the OpenAPI operation, with its responses if
    # they are asked for, and the schemas that it refers to. It is called only if chosen.
    openapi: Callable[[bool], tuple[Json, Json]] | None = None
    is_exact: bool = False  # Whether the framework holds requests to their description.
    keeps_to_schema: bool = False  # Whether it does so with responses.
    declared: Json = field(default_factory=dict)  # The `form=` or `query=` that the view names.
    reads_query: Sequence[str] = ()  # The parameters that its code looks up.
    reads_form: Json = field(default_factory=dict)  # The form fields that it looks up.
    body_type: str | None = None  # The media type that a view with no description seems to read.
    creates: bool = False  # Its form is known to start empty.
    edits: bool = False  # Its form is known to start with an object's values.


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
        if package not in _FRAMEWORKS and each is not None and each.__doc__:
            return inspect.cleandoc(each.__doc__)
    return None
