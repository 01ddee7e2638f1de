"""`Page`: one request from a browser, with its form, its cookies and its response."""

import hmac
import secrets
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from mcp_asgi.pages.rendering import Templates
from mcp_asgi.protocol.errors import Refusal
from mcp_asgi.protocol.jsonrpc import Json
from mcp_asgi.protocol.replies import Reply
from mcp_asgi.server.routes import HttpRequest
from mcp_asgi.store.base import digest

MAX_FORM_BYTES = 64 * 1024

_CSRF_COOKIE = "mcp_csrf"
_HEADERS = {
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",  # With "no-referrer", forms would send `Origin: null`.
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}
# There is no `form-action`, because browsers apply it to the redirect to a client too.
_POLICY = (
    "default-src 'none'; script-src 'nonce-{nonce}'; style-src 'self' 'unsafe-inline'; "
    "img-src 'self' data:; font-src 'self'; connect-src 'self'; base-uri 'none'; "
    "frame-ancestors 'none'"
)


class Page:
    """`url` is the endpoint's public URL. Every template gets the values in `context`."""

    def __init__(self, request: HttpRequest, body: bytes, url: str, templates: Templates) -> None:
        self.request, self.caller, self.url = request, request.caller, url
        self.is_post = request.method == "POST"
        self.fields = parse_qsl(body.decode(errors="replace"), keep_blank_values=True)
        self.form = dict(self.fields)
        self.base = urlsplit(url).path
        self.user_id = ""  # Whom this page's forms are for.
        self.context: Json = {"url": url, "base": self.base}
        self._templates = templates
        self._headers = dict(_HEADERS)
        self._csrf_secret = self.cookie(_CSRF_COOKIE)

    # Cookies

    def cookie(self, name: str) -> str | None:
        pairs = (self.caller.client_header("cookie") or "").split(";")
        found = (pair.strip().partition("=") for pair in pairs)
        return next((value for key, _, value in found if key == name and value), None)

    def set_cookie(self, name: str, value: str, max_age: int | None = None) -> None:
        """A response sets one cookie at most."""
        parts = [f"{name}={value}", f"Path={self.base or '/'}", "HttpOnly", "SameSite=Lax"]
        if max_age is not None:
            parts.append(f"Max-Age={max_age}")
        if self.url.startswith("https:"):
            parts.append("Secure")
        self._headers["Set-Cookie"] = "; ".join(parts)

    # Cross-site requests

    def csrf_token(self) -> str:
        if self._csrf_secret is None:
            self._csrf_secret = secrets.token_urlsafe(32)
            self.set_cookie(_CSRF_COOKIE, self._csrf_secret)
        return digest(f"{self._csrf_secret} {self.user_id}")

    def check_csrf(self) -> None:
        """A sibling subdomain can plant a cookie, so the token alone would not be enough."""
        sent = self.form.get("csrf_token", "").encode()
        if not (self._is_from_own_page() and hmac.compare_digest(sent, self.csrf_token().encode())):
            raise Refusal(403, "This form has expired, or came from another site. Load it again.")

    def _is_from_own_page(self) -> bool:
        get = self.request.headers.get
        if (site := get("sec-fetch-site")) is not None:
            return site == "same-origin"
        origin = get("origin")
        ours = (get("host"), urlsplit(self.url).netloc)
        return origin is None or origin.partition("://")[2] in ours

    # Responses

    def render(self, template: str, status: int = 200, **values: Any) -> Reply:
        nonce = secrets.token_urlsafe(16)
        own = {"nonce": nonce, "csrf_token": self.csrf_token}
        html = self._templates.render(template, self.context | own | values)
        headers = {
            "Content-Type": "text/html; charset=utf-8",
            "Content-Security-Policy": _POLICY.format(nonce=nonce),
        }
        return Reply(status, self._headers | headers, html.encode(errors="replace"))

    def reply(self, reply: Reply) -> Reply:
        """Give another kind of response this page's headers."""
        return Reply(reply.status, reply.headers | self._headers, reply.body)

    def redirect(self, location: str) -> Reply:
        return self.reply(Reply(303, {"Location": location}))
