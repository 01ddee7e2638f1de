"""The pages' templates: the app's own first, and then ours."""

import os
from datetime import UTC, datetime
from functools import cache
from importlib.util import find_spec
from pathlib import Path

lazy import jinja2

from mcp_asgi.protocol.errors import ConfigurationError
from mcp_asgi.protocol.jsonrpc import Json

_OURS = Path(__file__).with_name("templates")


def can_render() -> bool:
    return find_spec("jinja2") is not None


class Templates:
    """A template in `folder` replaces ours of that name, and can extend "default/NAME"."""

    def __init__(self, folder: str | os.PathLike[str] | None) -> None:
        if folder is not None and not os.path.isdir(folder):
            raise ConfigurationError(f"templates= must be a folder, and {str(folder)!r} is not.")
        self._folders = (_OURS,) if folder is None else (Path(folder).absolute(), _OURS)

    def render(self, name: str, values: Json) -> str:
        return _environment(self._folders).get_template(name).render(values)


@cache
def _environment(folders: tuple[Path, ...]) -> jinja2.Environment:
    ours = jinja2.PrefixLoader({"default": jinja2.FileSystemLoader(_OURS)})
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.FileSystemLoader(folders), ours]),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["utc"] = lambda seconds: datetime.fromtimestamp(int(seconds), UTC)
    return environment
