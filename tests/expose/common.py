"""What the sites of these tests share. Each has the same plain views, in its host's idiom."""

import itertools
import threading
from dataclasses import dataclass

from pydantic import BaseModel, Field

from mcp_asgi.http.mount import TokenLogin
from mcp_asgi.oauth import OAuth, Token, TokenVerifier
from mcp_asgi.protocol.errors import Refusal

HTML = "text/html"
PNG = b"\x89PNG\r\n\x1a\n\xff"
PAGES = {
    "text": (200, "text/plain; charset=latin-1", "café".encode("latin-1"), {}),
    "list": (200, "application/json", b'[\n 1,\n "\xe2\x80\xa8"\n]', {}),
    "broken": (200, "application/json", b'{"a": ', {}),
    "empty": (204, "text/plain", b"", {}),
    "png": (200, "image/png", PNG, {}),
    "pdf": (200, "application/pdf", b"%PDF\xff", {}),
    "big": (200, "text/plain", b"x" * 5001, {}),
    "events": (200, "text/event-stream", b"data: 1\n\n", {}),
    "conflict": (409, "application/json", b'{"detail": "Out of stock."}', {}),
    "busy": (429, "text/plain", b"Slow down.", {"Retry-After": "7"}),
    "html-error": (400, HTML, b"<html><body>SECRET</body></html>", {}),
    "gateway": (502, "text/plain", b"SECRET", {}),
    "crash": (500, "application/json", b'{"detail": "SECRET"}', {}),
    "moved": (302, HTML, b"SECRET", {"Location": "/SECRET"}),
    "resend": (308, HTML, b"", {"Location": "/elsewhere"}),
    "handed-over": (200, "application/pdf", b"", {"X-Accel-Redirect": "/SECRET.pdf"}),
    "no-key": (401, "application/json", b'{"detail": "Needs a key."}', {}),
}


class Address(BaseModel):
    city: str


class Note(BaseModel):
    id: str
    count: int = Field(3, gt=0)
    to: Address | None = None


@dataclass
class Search:
    id: bool = False
    tags: list[str] | None = None


class Basket(BaseModel):
    items: list[int] = Field(default_factory=lambda: [1])


class Open(BaseModel, extra="allow"):
    tenant: str = "none"


class Signup(BaseModel):
    email: str


class Bearer(TokenLogin):
    """Logs in the user whom the token names, by a means that the site's views know nothing of."""

    def __init__(self, find_user, has_act_as=False):
        self.find_user, self.has_act_as = find_user, has_act_as

    async def log_in(self, exchange):
        name = (exchange.headers.get("authorization") or "").removeprefix("Bearer ")
        if not name:
            raise Refusal(401, "No token.")
        exchange.caller.log_in(self.find_user(name))

    def challenge(self, exchange, error):
        return "Bearer"

    def metadata(self, exchange):
        return {}


class Names(TokenVerifier):
    """A token is its user's name."""

    def verify(self, token, resource):
        return Token(subject=token, audience=resource)


def oauth(find_user, act_as=None):
    verifier = Names("https://login.example")
    url = "http://127.0.0.1/acting/mcp"
    return OAuth(url, verifier, user=lambda token: find_user(token.subject), act_as=act_as)


def as_key(user):
    name = getattr(user, "username", None) or user.id
    return {"Authorization": f"Key {name}", "Cookie": f"key={name}"}


def expose_plain(expose, views, guard):
    """Expose a site's plain views. `expose` has the app and the server bound."""
    names = "credentials whoami item download staff remember recall boom missing order pair invoice"
    expose(*(views[name] for name in names.split()))
    expose(views["page"], views["stream"], views["endless"], max_size=5000)
    expose(views["posted"], success_redirect=True)
    expose(views["echo"], name="basket", body=Basket)
    expose(views["echo"], name="open", body=Open)
    expose(views["echo"], name="bulk", body=list[Open])
    expose(views["echo"], query=Search, body=Note)
    expose(views["signup"], form=Signup, success_redirect=True)
    expose(views["item"], name="guarded_item", guards=[guard])
    expose(views["item"], name="scoped_item", scopes=["items"])
    expose(views["order"], name="own_order", fixed={"tenant": lambda ctx: ctx.name})


def without_end(kind):
    """The status, type and chunks of a response that never ends."""

    def silence():
        yield threading.Event().wait()

    if kind == "silent":
        return 200, "text/event-stream", silence()
    return int(kind), "text/plain", itertools.repeat(b"no " * 100)


def wsgi_prefix(app):
    def prefixed(environ, start_response):
        if environ["PATH_INFO"].startswith("/pre/"):
            environ["SCRIPT_NAME"] += "/pre"
            environ["PATH_INFO"] = environ["PATH_INFO"][4:]
        return app(environ, start_response)

    return prefixed


def asgi_prefix(app):
    async def prefixed(scope, receive, send):
        if scope.get("path", "").startswith("/pre/"):
            scope["root_path"] = "/pre"
        await app(scope, receive, send)

    return prefixed
