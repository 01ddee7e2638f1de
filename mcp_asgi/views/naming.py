"""Recognise a routed view, and find a name and a description for its tool."""

import inspect
import re
from typing import Any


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
