"""The consent page, which is OAuth's authorization endpoint."""

from functools import partial
from typing import Any
from urllib.parse import urlsplit

from authlib.oauth2 import rfc6749

from mcp_asgi.oauth.site import redirects
from mcp_asgi.oauth.site.flows import Flows
from mcp_asgi.oauth.site.provider import Provider
from mcp_asgi.oauth.site.visitor import access_of
from mcp_asgi.pages.page import Page
from mcp_asgi.protocol.errors import Refusal
from mcp_asgi.protocol.replies import Reply
from mcp_asgi.runtime.job import Job
from mcp_asgi.runtime.waiting import blocking

FETCH_LIMIT = "20/minute"  # For each user.


class Consent:
    def __init__(self, provider: Provider) -> None:
        self._provider = provider
        self._fetches = provider.rate_limit(FETCH_LIMIT, "document")

    async def view(self, page: Page) -> Reply:
        """The form posts to the page's own URL, so the client's request is checked again."""
        flows = Flows(self._provider, page.request, page.request.query)
        await self._fetch_document(page, flows.request.payload.client_id or "")
        try:
            flow = await blocking(partial(flows.get_consent_grant, end_user=page.user_id))
        except rfc6749.OAuth2Error as error:
            return _bad_request(page, flows, error)
        scopes = (flows.request.scope or "").split() or list(self._provider.usual_scopes)
        if not page.is_post:
            return await self._ask(page, flows, flow, scopes)
        access = None
        if page.form.get("choice") == "allow":
            client, read_only = flow.client, page.form.get("access") == "read"
            access = access_of(page, flows.tenant, client.name, scopes, read_only, client.id)
        answer = partial(flows.create_authorization_response, grant_user=access, grant=flow)
        return page.reply(await blocking(answer))

    async def _fetch_document(self, page: Page, client_id: str) -> None:
        clients = self._provider.clients
        if await blocking(clients.needs_fetch, client_id):
            await self._fetches.hit(page.user_id)
            # Not `blocking`, whose few threads a slow publisher could keep from the store.
            await Job(page.caller).run(clients.fetch, client_id)

    async def _ask(self, page: Page, flows: Flows, flow: Any, scopes: list[str]) -> Reply:
        client, descriptions = flow.client, self._provider.all_scopes()
        given = [each.grant.access for each in await blocking(flows.grants.of_user, page.user_id)]
        latest = next((each for each in given if each.client_id == client.id), None)
        return page.render(
            "consent.html",
            menu={},
            client_name=client.name,
            read_only=latest is not None and latest.read_only,
            is_listed=client.is_listed,
            publisher=client.data.fresh_until and urlsplit(client.id).hostname,
            destination=redirects.destination(flow.redirect_uri),
            is_local=redirects.is_on_device(flow.redirect_uri),
            scopes=[descriptions[scope] for scope in scopes],
        )


def _bad_request(page: Page, flows: Flows, error: rfc6749.OAuth2Error) -> Reply:
    message = f"The app's request is not valid. {error.description}"
    if not error.redirect_uri:
        raise Refusal(400, message)
    reply = flows.handle_error_response(flows.request, error)
    if redirects.is_on_loopback(error.redirect_uri):
        return page.reply(reply)
    # Anyone can register any site, so going there unasked would make this an open redirect.
    link, destination = reply.headers["Location"], redirects.destination(error.redirect_uri)
    return page.render("error.html", 400, message=message, link=link, destination=destination)
