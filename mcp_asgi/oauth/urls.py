"""The URLs that name resources and issuers."""

import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, urlsplit

from mcp_asgi.protocol.errors import ConfigurationError

_HOST = r"(?-i:\{[a-z_\d]+\}\.)?[\w.-]+|\[[\da-f:]+\]"
_ORIGIN = re.compile(rf"(https?)://({_HOST})(:\d+)?(?=[/?]|\Z)", re.ASCII | re.I)
_PATH = re.compile(r"([\w/.~%:@!$&'()*+,;=-]|\{\w+\})*", re.ASCII)
_PARAMETER = re.compile(r"\{(\w+)\}")
_LOOPBACK = re.compile(r"([\w.{}-]+\.)?localhost|127(\.\d+){3}|\[::1\]", re.I)
_DEFAULT_PORTS = {"http": ":80", "https": ":443"}


def is_secure(url: str) -> bool:
    """Whether a URL is HTTPS, or stays on this machine."""
    origin = _ORIGIN.match(url)
    return bool(origin and (origin[1].lower() == "https" or _LOOPBACK.fullmatch(origin[2])))


def check_secure(url: str, what: str, allow_http: bool = False) -> None:
    if not isinstance(url, str) or not (is_secure(url) or (allow_http and _ORIGIN.match(url))):
        raise ConfigurationError(f"{what} must be an https:// URL, or on loopback, not {url!r}.")


def check_identifier(url: str, what: str, parameters: bool = False) -> str:
    check_secure(url, what)
    if not _PATH.fullmatch(_ORIGIN.sub("", url, 1)) or ("{" in url and not parameters):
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


def subdomain_parameter(template: str) -> str | None:
    found = _PARAMETER.match(template.partition("://")[2])
    return found[1] if found else None


def filled(template: str, path_params: Mapping[str, Any]) -> str:
    try:
        return _PARAMETER.sub(lambda name: quote(str(path_params[name[1]]), safe=""), template)
    except KeyError as name:
        raise ConfigurationError(
            f"OAuth's {template!r} needs the path parameter {name}, which this route lacks."
        ) from None


def discovery(issuer: str) -> list[str]:
    """Where an issuer's metadata may be, in the order in which MCP clients look."""
    parts = urlsplit(issuer)
    origin, path = f"{parts.scheme}://{parts.netloc}", parts.path.rstrip("/")
    oauth, openid = "/.well-known/oauth-authorization-server", "/.well-known/openid-configuration"
    places = [oauth + path, openid + path, path + openid] if path else [oauth, openid]
    return [origin + place for place in places]
