"""The `site` fixture: `SiteLogin` on `wsgi_app`, in this process."""

import time
from contextlib import ExitStack
from types import SimpleNamespace

import httpx
import pytest

from mcp_asgi import Context, Server, ToolError, wsgi_app
from mcp_asgi.host import state_of
from mcp_asgi.oauth import SiteLogin
from tests.login import actors


def make_server(store):
    mcp = Server("shop", title="The <Shop>", store=store)

    @mcp.tool(read_only=True)
    def whoami(ctx: Context) -> dict:
        """Say who is calling."""
        return {"user": ctx.user.username, "scopes": sorted(ctx.scopes)}

    @mcp.tool
    def buy(secret: str = "") -> str:
        if secret == "wrong":
            raise ToolError("No.")
        return "Bought."

    @mcp.tool(scopes=["refunds"])
    def refund() -> str:
        return "Refunded."

    @mcp.tool(guards=[lambda request: request.user.username == "staff"], read_only=True)
    def payroll() -> str:
        return "Secret."

    return mcp


class Site(ExitStack):
    """The cookie `user` stands for the app's own login."""

    def __init__(self, folder, url="http://localhost/mcp", path="/mcp", login=None, **options):
        super().__init__()
        self.url, self.path = url, folder / "store.sqlite3"
        self.users = {
            name: SimpleNamespace(id=name, username=name, password="old", is_active=True)
            for name in ("customer", "staff")
        }
        self.mcp = make_server(f"sqlite:///{self.path}")
        self.choice = state_of(self.mcp).store
        usual = {"guard": self.guard, "scopes": {"orders": "See your orders"}}
        self.login = SiteLogin(load_user=self.load_user, **usual | (login or {}))
        auth = [self.login, *options.pop("guards", ())]
        self.wsgi = wsgi_app(self.mcp, path, auth=auth, **options)
        self.http = self.client()
        self.customer = self.browser("customer")

    def guard(self, request):
        return self.users.get(request.cookies.get("user"))

    def load_user(self, user_id):
        return self.users.get(user_id)

    def client(self, address="127.0.0.1", **options):
        transport = httpx.WSGITransport(self.wsgi, remote_addr=address)
        return self.enter_context(httpx.Client(transport=transport, **options))

    def browser(self, user=None, url=None, **options):
        cookies = {"user": user} if user else {}
        return actors.Browser(self.client(cookies=cookies, **options), url or self.url)

    def app(self, **options):
        return actors.App(self.http, options.pop("url", self.url), **options)

    def whoami(self, token, url=None):
        return actors.whoami(self.http, url or self.url, token)

    def call(self, token, name, **arguments):
        return actors.send(self.http, self.url, token, name=name, arguments=arguments)

    def tools(self, token):
        listed = actors.send(self.http, self.url, token, "tools/list").json()["result"]["tools"]
        return [tool["name"] for tool in listed]


@pytest.fixture
def make_site(tmp_path):
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(Site(tmp_path, **options))


@pytest.fixture
def site(make_site):
    return make_site()


@pytest.fixture
def skip_ahead(monkeypatch):
    """Move the wall clock forward by some seconds."""

    def skip(seconds):
        earlier = time.time
        monkeypatch.setattr(time, "time", lambda: earlier() + seconds)

    return skip
