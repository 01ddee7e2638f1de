"""`Pages`: a mount's home page and its Try it page. `SiteLogin` adds more in a subclass."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import quote

import msgspec

from mcp_asgi.handlers.call import Call
from mcp_asgi.handlers.caller import is_logged_in
from mcp_asgi.handlers.guards import Guard
from mcp_asgi.pages import clients
from mcp_asgi.pages.page import MAX_FORM_BYTES, Page
from mcp_asgi.pages.rendering import Templates
from mcp_asgi.protocol import jsonrpc
from mcp_asgi.protocol.errors import INTERNAL_ERROR, ConfigurationError, McpError, Refusal
from mcp_asgi.protocol.hosts import is_loopback
from mcp_asgi.protocol.jsonrpc import Json, Params
from mcp_asgi.protocol.replies import JSON, Reply
from mcp_asgi.protocol.versions import STATELESS
from mcp_asgi.runtime.job import Job, steppable
from mcp_asgi.server.dispatch import dispatch
from mcp_asgi.server.routes import HttpRequest, Route
from mcp_asgi.server.state import ServerState

HOME = "/pages/home"
PageView = Callable[[Page], Awaitable[Reply]]


@dataclass(frozen=True)
class PageSettings:
    """What the pages know of their mount."""

    server: ServerState
    guards: Sequence[Guard]
    base: Callable[[HttpRequest], str]  # Gives the endpoint's path as a request has reached it.
    templates: Templates
    try_it: bool | None
    audits: bool


class Pages:
    """These pages are behind the mount's own guards, which a browser passes with its cookies."""

    has_oauth = False

    def __init__(self, settings: PageSettings) -> None:
        self.settings = settings
        self.guards = settings.guards  # What the host runs around each page.

    def routes(self) -> list[Route]:
        return [self.route("home", HOME, self._home), self.route("try", "/pages/try", self._try)]

    def route(self, name: str, path: str, view: PageView) -> Route:
        @steppable
        async def serve(request: HttpRequest, body: bytes) -> Reply:
            page = self.new_page(request, body)
            try:
                await self.identify(page)
                page.context |= {"menu": self.menu(page), "current": path}
                if page.is_post:
                    page.check_csrf()
                return await view(page)
            except McpError as error:
                return error_page(page, error)

        methods = ("GET", "HEAD", "POST")
        return Route(f"page_{name}", path, serve, methods, page=True, max_body_size=MAX_FORM_BYTES)

    def new_page(self, request: HttpRequest, body: bytes) -> Page:
        page = Page(request, body, self.url_of(request), self.settings.templates)
        info = self.settings.server.info
        page.context |= {"site_name": info.get("title") or info["name"], "menu": {}}
        return page

    # What a subclass may override

    def url_of(self, request: HttpRequest) -> str:
        host = request.validated_host() or request.headers.get("host") or "localhost"
        # Behind a proxy that ends TLS, the request may look like plain HTTP.
        scheme = request.scheme if is_loopback(host) else "https"
        return f"{scheme}://{quote(host, safe=':[]')}{quote(self.settings.base(request))}"

    def menu(self, page: Page) -> dict[str, str]:
        """The titles of the pages, by path."""
        return {HOME: "Home"} | ({"/pages/try": "Try it"} if self._can_try(page) else {})

    async def identify(self, page: Page) -> None:
        """Find out who is looking, now that the guards have passed."""
        caller = page.caller
        with suppress(ConfigurationError):  # A user who cannot be named may still look.
            page.user_id = caller.identity()
            page.context["user_name"] = caller.display_name()

    async def admit(self, page: Page) -> None:
        """Raise unless this user's clients could use the endpoint."""
        if not is_safe_to_show(page.request):
            raise Refusal(403, "This is an MCP endpoint. Give its URL to an MCP client.")

    async def token_for_trying(self, page: Page) -> str | None:
        return None

    # Views

    async def _home(self, page: Page) -> Reply:
        await self.admit(page)
        server = self.settings.server
        resources = await self._list(page, "resources/list", "resources")
        return page.render(
            "home.html",
            instructions=server.instructions,
            setups=clients.setups(server.name, page.url),
            has_oauth=self.has_oauth,
            is_guarded=bool(self.guards),
            tools=await self._list(page, "tools/list", "tools"),
            prompts=await self._list(page, "prompts/list", "prompts"),
            resources=resources
            + await self._list(page, "resources/templates/list", "resourceTemplates"),
        )

    async def _try(self, page: Page) -> Reply:
        if not self._can_try(page):
            raise Refusal(404, "This page is on in debug mode, or with the mount's try_it=True.")
        await self.admit(page)
        if page.is_post:
            token = await self.token_for_trying(page)
            return page.reply(Reply(200, JSON, jsonrpc.encode({"token": token})))
        tools = await self._list(page, "tools/list", "tools")
        return page.render("try.html", tools=tools, tools_json=jsonrpc.encode(tools).decode())

    def _can_try(self, page: Page) -> bool:
        return page.caller.is_debug if self.settings.try_it is None else self.settings.try_it

    async def _list(self, page: Page, method: str, kind: str) -> list[Json]:
        """Ask as a client would, so that guards and middleware hide the same items."""
        server, caller = self.settings.server, page.caller
        call = Call(caller, server, 1, method, Params(), STATELESS, job=Job(caller))
        result = msgspec.json.decode(jsonrpc.encode(await dispatch(server, call)))
        return list(result[kind])


def is_safe_to_show(request: HttpRequest) -> bool:
    """By DNS rebinding another site can read a private server's pages, though with no cookies."""
    is_our_host = request.validated_host() or is_loopback(request.headers.get("host") or "")
    return bool(is_our_host) or is_logged_in(request.caller.user)


def error_page(page: Page, error: McpError) -> Reply:
    status = max(error.status, 500 if error.code == INTERNAL_ERROR else 400)
    reply = page.render("error.html", status, message=error.message)
    reply.headers |= error.headers
    return reply
