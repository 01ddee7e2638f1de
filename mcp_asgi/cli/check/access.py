"""Who gets in: the challenge, OAuth's metadata, and the Origin check.

Credentials never go to a URL that the server has named.
"""

import re
from collections.abc import Iterator

from mcp_asgi.cli.check.probe import (
    FAILURES,
    Finding,
    Probe,
    ProbeResponse,
    initialize,
    no_response,
    same_origin,
    stateless,
)
from mcp_asgi.oauth import urls
from mcp_asgi.protocol.versions import POLLING

_FOREIGN_ORIGIN = "https://stranger.invalid"
_PUBLIC_URL = "Have the proxy send Host and X-Forwarded-Proto, or give OAuth the public URL."


def login(probe: Probe) -> Iterator[Finding]:
    response = probe.fetch("POST", probe.url, *stateless("server/discover"))
    challenge = response.headers.get("www-authenticate", "")
    metadata = re.search(r'resource_metadata="?([^",\s]+)', challenge)
    if response.status == 403 or 300 <= response.status < 400:
        fix = "Answer 401 with WWW-Authenticate, which is what makes a client log in."
        yield Finding("fail", "login", f"A caller with no credentials gets {response}.", fix)
    elif response.status != 401 and not _is_served(response):
        yield Finding("skip", "login", f"It cannot be told from {response}.")
    elif response.status != 401:
        fix = "If that is not meant, pass auth= when mounting."
        yield Finding("warn", "login", "No login is needed to connect.", fix)
    elif not challenge:
        fix = "Have the proxy pass the WWW-Authenticate header back."
        yield Finding("fail", "login", "The 401 has no WWW-Authenticate header.", fix)
    elif metadata is None:
        fix = "Clients must be given a token. For them to log in by themselves, add OAuth."
        yield Finding("warn", "login", f"The challenge names no OAuth metadata: {challenge}", fix)
    else:
        yield Finding("ok", "login", "A caller with no credentials gets a 401 challenge.")
        yield from _resource(probe, metadata[1])


def _is_served(response: ProbeResponse) -> bool:
    """A JSON-RPC error counts too, since an older server does not know `server/discover`."""
    return response.status < 300 or (response.status < 429 and "jsonrpc" in response.body)


def _resource(probe: Probe, url: str) -> Iterator[Finding]:
    if not same_origin(url, probe.url):
        detail = f"The challenge points away from this origin, to {url}"
        yield Finding("fail", "metadata", detail, _PUBLIC_URL)
        return
    response = probe.fetch("GET", url, {})
    resource, issuers = response.body.get("resource"), response.body.get("authorization_servers")
    if response.status != 200 or not isinstance(resource, str):
        fix = "Have the proxy pass this path on, with no login. Rules on dot files often block it."
        yield Finding("fail", "metadata", f"{url} gets {response}.", fix)
    elif not _covers(resource, probe.url):
        detail = f"It describes {resource}, so clients will reject it for this URL."
        yield Finding("fail", "metadata", detail, _PUBLIC_URL)
    elif not issuers or not isinstance(issuers, list):
        yield Finding("fail", "metadata", "It names no authorization server.", "Set the issuer.")
    else:
        yield Finding("ok", "metadata", f"It describes {resource}.")
        yield _issuer(probe, str(issuers[0]))


def _covers(resource: str, url: str) -> bool:
    return (urls.canonical(url.partition("?")[0]) + "/").startswith(urls.canonical(resource) + "/")


def _issuer(probe: Probe, issuer: str) -> Finding:
    if not urls.is_secure(issuer):
        return Finding("fail", "issuer", f"{issuer} is no https:// URL.", "Serve it over HTTPS.")
    bodies = (probe.fetch("GET", url, {}).body for url in urls.discovery(issuer))
    try:
        found = next((body for body in bodies if "issuer" in body), None)
    except FAILURES as error:
        return no_response("issuer", error)
    if found is None:
        fix = "Check the issuer's URL, and turn on its OAuth or OpenID discovery."
        return Finding("fail", "issuer", f"{issuer} publishes no metadata.", fix)
    if found["issuer"] != issuer:
        fix = "Spell the issuer exactly as it spells itself."
        return Finding("fail", "issuer", f"{issuer} calls itself {found['issuer']}.", fix)
    if "S256" not in str(found.get("code_challenge_methods_supported")):
        fix = "Turn on PKCE there. Clients refuse to go on without it."
        return Finding("fail", "issuer", f"{issuer} does not advertise PKCE with S256.", fix)
    return Finding("ok", "issuer", f"{issuer} publishes its metadata, with PKCE.")


def origin(probe: Probe) -> Iterator[Finding]:
    response = probe.post(initialize(POLLING), Origin=_FOREIGN_ORIGIN)
    if response.status == 403 and probe.post(stateless("server/discover")).status != 403:
        yield Finding("ok", "origin", "Pages on other sites are refused.")
    elif response.status >= 300:
        yield Finding("skip", "origin", f"It cannot be told from {response}.")
    elif response.headers.get("access-control-allow-origin") == "*":
        fix = "If that is not meant, list the origins in allowed_origins=."
        yield Finding("warn", "origin", "Any web page may call, without cookies.", fix)
    else:
        fix = "Have the proxy pass the Origin header on unchanged, and the server check it."
        yield Finding("fail", "origin", f"A request from {_FOREIGN_ORIGIN} is served.", fix)
