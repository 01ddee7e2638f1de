"""What `expose` takes."""

from collections.abc import Mapping, Sequence
from types import UnionType
from typing import Any, Protocol

from mcp_asgi.expose.operation import METHODS
from mcp_asgi.handlers.items import as_tuple, check_options
from mcp_asgi.handlers.tools import ToolOptions
from mcp_asgi.protocol.errors import ConfigurationError
from mcp_asgi.protocol.jsonrpc import Json
from mcp_asgi.server.server import Server, naming


class SchemaInstance(Protocol):
    """A marshmallow schema or a serializer that has been made, as with `many=True`."""

    @property
    def context(self) -> Any: ...


class MarshmallowSchema(Protocol):
    @property
    def load_fields(self) -> Any: ...


Model = type[object] | SchemaInstance | MarshmallowSchema


class ExposeOptions(ToolOptions, total=False):
    """What `expose` takes, beside the options of a tool.

    Attributes:
        include: Of a whole API, only the routes that one of these globs matches.
        exclude: Of a whole API, not these. Both match names, paths and tags.
        methods: Only these HTTP methods become tools.
        actions: Only these actions of a viewset do.
        prefix: Goes before each tool's name.
        query: A model, form, serializer or schema of the query string.
        body: One of the JSON body.
        form: One of the form that the view reads.
        fixed: Arguments that the client cannot set: values, or functions of the `Context`.
        max_size: The largest response, in bytes. The default is 1 MiB.
        success_redirect: The view reports success by redirecting, as a form's view does.
        output_schema: A schema, True for the view's own, or None for none.
    """

    include: Sequence[str]
    exclude: Sequence[str]
    methods: Sequence[str]
    actions: Sequence[str]
    prefix: str
    query: Model
    body: Model | UnionType
    form: Model
    fixed: Mapping[str, object]
    max_size: int
    success_redirect: bool
    output_schema: Json | bool | None  # type: ignore[misc]


def check(server: Server, views: Sequence[object], options: Mapping[str, Any]) -> None:
    """Raise for the mistakes that show without a look at the app's routes."""
    if not isinstance(server, Server):
        raise ConfigurationError(f"expose() expected a Server, not {server!r}. Check the order.")
    with naming(label(*views)):
        if not views or any(isinstance(view, list | tuple | set | None) for view in views):
            raise ValueError("name each view by its function, its class or its route's name")
        check_options(options, ExposeOptions)
        if unknown := {each.upper() for each in as_tuple(options.get("methods"))} - {*METHODS}:
            raise ValueError(f"methods= takes some of {', '.join(METHODS)}, not {min(unknown)!r}")
        globs = (*as_tuple(options.get("include")), *as_tuple(options.get("exclude")))
        if not all(isinstance(glob, str) for glob in globs):
            raise ValueError('include= and exclude= take globs, such as "/orders/*"')
        if "body" in options and "form" in options:
            raise ValueError("a request has one body. Pass body= or form=")
        if "name" in options and len(views) > 1:
            raise ValueError("name= is for one tool. Expose the views one by one, or pass prefix=")
        if options.get("input_schema", {}).get("type", "object") != "object":
            raise ValueError('its input_schema must have "type": "object"')
        if not isinstance(size := options.get("max_size", 1), int) or size <= 0:
            raise ValueError("max_size= is a number of bytes above 0")


def label(*views: object) -> str:
    return f"expose({', '.join(map(_name, views))})"


def _name(view: Any) -> str:
    if isinstance(view, str | list | tuple):
        return repr(view)
    return getattr(getattr(view, "view_class", view), "__name__", None) or type(view).__name__
