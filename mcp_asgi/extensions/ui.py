"""`Ui`: a tool's page, and what the client's sandbox must allow it."""

import os
import re
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path
from typing import Literal, Self, get_args

from mcp_asgi.handlers.items import as_tuple
from mcp_asgi.protocol.jsonrpc import Json
from mcp_asgi.server.placement import user_folder

Permission = Literal["camera", "microphone", "geolocation", "clipboardWrite"]

# The client pastes these into a Content-Security-Policy, where a space or a ";" starts a new rule.
_ORIGIN = re.compile(r"(https?|wss?)://((\*\.)?[\w-]+(\.[\w-]+)*|\[[\da-f:]+\])(:\d+)?", re.ASCII)
_CSP_NAMES = {
    "connect_domains": "connectDomains",
    "resource_domains": "resourceDomains",
    "frame_domains": "frameDomains",
    "base_uri_domains": "baseUriDomains",
}


@dataclass(frozen=True)
class Ui:
    """Pass it as `ui=`, in place of a name, if the page needs more than inline scripts and styles.

    Args:
        page: A file, from the folder of the module that registers the tool. A string that names
            no file there is the name of one of the host's templates.
        connect_domains: Origins for `fetch` and WebSockets, as in "https://api.example.com".
        resource_domains: Origins of scripts, styles, images, fonts and media.
        frame_domains: Origins of frames.
        base_uri_domains: Origins that `<base>` may name.
        permissions: What the page asks of the browser.
        domain: A fixed origin for the sandbox, in the form that the client prescribes.
        border: Whether the client should draw a border and a background. None leaves that to it.
    """

    page: str | os.PathLike[str]
    _: KW_ONLY
    connect_domains: Sequence[str] = ()
    resource_domains: Sequence[str] = ()
    frame_domains: Sequence[str] = ()
    base_uri_domains: Sequence[str] = ()
    permissions: Sequence[Permission] = ()
    domain: str | None = None
    border: bool | None = None

    def checked(self) -> Self:
        """Return a copy whose `page` is a Path if it is a file. Raise ValueError for a mistake."""
        for name in _CSP_NAMES:
            for origin in as_tuple(getattr(self, name)):
                if not (isinstance(origin, str) and _ORIGIN.fullmatch(origin)):
                    raise ValueError(
                        f"{name}= takes origins such as 'https://cdn.example.com', with no path, "
                        f"and {origin!r} is not one"
                    )
        for permission in as_tuple(self.permissions):
            if permission not in (known := get_args(Permission)):
                raise ValueError(f"permissions= takes {', '.join(known)}, and not {permission!r}")
        return replace(self, page=_locate(self.page))

    def settings(self) -> Json:
        """The page's `_meta.ui`."""
        csp = {key: as_tuple(getattr(self, name)) for name, key in _CSP_NAMES.items()}
        settings: Json = {
            "csp": {key: origins for key, origins in csp.items() if origins} or None,
            "permissions": {name: {} for name in as_tuple(self.permissions)} or None,
            "domain": self.domain,
            "prefersBorder": self.border,
        }
        return {key: value for key, value in settings.items() if value is not None}


def _locate(page: object) -> str | Path:
    if not isinstance(page, str | os.PathLike):
        raise ValueError(f"ui= takes a file, a template's name or a Ui, and not {page!r}")
    if isinstance(page, str) and "<" in page:
        raise ValueError("ui= takes the name of a file or a template, and not the HTML itself")
    path = user_folder() / page
    if os.path.isfile(path):
        try:
            path.read_text("utf-8")
        except (OSError, UnicodeDecodeError) as error:
            raise ValueError(f"its page {path} cannot be read as UTF-8: {error}") from None
        return path
    if isinstance(page, str) and not os.path.isabs(page):
        return page
    raise ValueError(f"its page {path} is not a file")
