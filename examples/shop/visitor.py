"""Someone who uses the shop with a browser and an MCP client. The demo plays this part for you."""

import asyncio
import html
import re
from contextlib import asynccontextmanager

import httpx2
from mcp import Client
from mcp.client.oauth import BrowserAuth
from mcp.types import ElicitResult


class Visitor:
    def __init__(self, url, username, password):
        self.url, self.username, self.password = url, username, password
        self.browser = httpx2.Client(
            base_url=url,
            headers={"Accept": "text/html"},
            follow_redirects=True,
            timeout=30,
            trust_env=False,  # A proxy of the shell's could not reach loopback.
        )
        self.client = None  # The official MCP client, while `connected`.

    def open(self, url):
        """Get a page, and log in first if the shop asks for that."""
        page = self.browser.get(url).raise_for_status()
        if page.url.path == "/login/":
            page = self.submit(page, username=self.username, password=self.password)
        return page

    def submit(self, page, **fields):
        hidden = re.findall(r'type="hidden" name="(\w+)" value="(.*?)"', page.text)
        form = {name: html.unescape(value) for name, value in hidden}
        return self.browser.post(page.url, data=form | fields).raise_for_status()

    def make_personal_token(self, name):
        page = self.submit(self.open("/mcp/pages/connections"), name=name, days="7")
        return re.search(r"mcp_pat_[\w-]+", page.text)[0]

    @asynccontextmanager
    async def connected(self):
        """Give the client only the URL. It finds the login itself, and opens it in the browser."""
        with self.browser:
            auth = BrowserAuth("Demo client", open_url=self._open_consent_page)
            client = Client(f"{self.url}/mcp", auth=auth, elicitation_callback=self._say_yes)
            async with client as self.client:
                yield self

    async def call(self, tool, **arguments):
        result = await self.client.call_tool(tool, arguments)
        if result.is_error:
            raise RuntimeError(f"{tool} failed: {result.content[0].text}")
        return result.structured_content

    async def _open_consent_page(self, url):
        await asyncio.to_thread(lambda: self.submit(self.open(url), choice="allow", access="full"))

    async def _say_yes(self, context, question):
        print(f"   Asked {self.username}: {question.message.splitlines()[0]} Yes.")
        return ElicitResult(action="accept", content={"yes": True})
