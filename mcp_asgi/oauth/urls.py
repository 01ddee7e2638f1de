"""The URLs that name resources and issuers."""

import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from mcp_asgi.protocol.errors import ConfigurationError

_ORIGIN = re.compile(r"(https?)://([\w.-]+|\[[\da-f:]+\])(:\d+)?(?=[/?]|\Z)", re.ASCII | re.I)
_PATH = re.compile(r"([\w/.~%:@!$&'()*+,;=-]|\{\w+\})*", re.ASCII)
_PARAMETER = re.compile(r"\{(\w+)\}")
_LOOPBACK = re.compile(r"([\w.-]+\.)?localhost|127(\.\d+){3}|\[::1\]", re.I)
_DEFAULT_PORTS = {"http": ":80", "https": ":443"}


def check_secure(url: object, what: str, allow_http: bool = False) -> str:
    """Return what follows the origin of a URL that is HTTPS, or that stays on this machine."""
    origin = _ORIGIN.match(url) if isinstance(url, str) else None
    if origin is None or not (
        origin[1].lower() == "https" or allow_http or _LOOPBACK.fullmatch(origin[2])
    ):
        raise ConfigurationError(f"{what} must be an https:// URL, or on loopback, not {url!r}.")
    return origin.string[origin.end() :]


def check_identifier(url: str, what: str, parameters: bool = False) -> str:
    path = check_secure(url, what)
    if not _PATH.fullmatch(path) or ("{" in path and not parameters):
        raise ConfigurationError(
            f"{what} must be a plain URL, in ASCII and with no query or fragment, not {url!r}."
        )
    return url


def canonical(url: str) -> str:
    """One spelling for URLs that differ in the host's case, a default port or a last slash."""
    origin = _ORIGIN.match(url)
    if origin is None:
        return url
    scheme, host, port = (part.lower() for part in origin.groups(""))
    port = "" if port == _DEFAULT_PORTS[scheme] else port
    return f"{scheme}://{host}{port}{url[origin.end() :].removesuffix('/')}"


def filled(template: str, path_params: Mapping[str, Any]) -> str:
    try:
        return _PARAMETER.sub(lambda name: quote(str(path_params[name[1]]), safe=""), template)
    except KeyError as name:
        raise ConfigurationError(
            f"OAuth's {template!r} needs the path parameter {name}, which this route lacks."
        ) from None
