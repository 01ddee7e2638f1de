"""Show an app in Chromium, under the official client and its app-bridge."""

from contextlib import asynccontextmanager
from pathlib import Path

import httpx
from playwright.async_api import async_playwright
from werkzeug import Request, Response
from werkzeug.utils import send_file, send_from_directory

from tests.harness.in_process import on_threads
from tests.harness.processes import NODE_MODULES, program

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
QUIET += ["--disable-component-update", "--disable-sync", "--no-first-run"]


def file(request):
    """The client's page, and the npm packages that it imports, some without their suffix."""
    if request.path == "/":
        return send_file(Path(__file__).with_name("app_host.html"), request.environ)
    path = request.path[1:] + ("" if request.path.endswith("js") else ".js")
    return send_from_directory(NODE_MODULES, path, request.environ, mimetype="text/javascript")


def with_proxy(site_url):
    """Pass /mcp on to the site with no Origin, as a client's own back end would."""

    @Request.application
    def app(request):
        if request.path != "/mcp":
            return file(request)
        if request.method != "POST":  # The client can do without a standing stream.
            return Response(status=405)
        headers = {k: v for k, v in request.headers if k.lower() not in ("host", "origin")}
        reply = httpx.post(site_url + "/mcp", content=request.data, headers=headers, timeout=30)
        kept = {k: v for k, v in reply.headers.items() if k in ("content-type", "mcp-session-id")}
        return Response(reply.content, reply.status_code, kept)

    return app


@asynccontextmanager
async def chromium(site_url, width=640):
    """Yield a page, and fail if any script has thrown or broken the app's policy."""
    path, problems = program("chromium"), []
    with on_threads(with_proxy(site_url)) as client:
        async with async_playwright() as playwright:
            browser = await playwright.chromium.launch(executable_path=path, args=QUIET)
            page = await browser.new_page(viewport={"width": width, "height": 900})
            page.on("pageerror", lambda error: problems.append(error))
            page.on("console", lambda line: "Policy" in line.text and problems.append(line.text))
            await page.goto(client.url)
            yield page
            await browser.close()
    assert problems == []


async def show_app(page, name, headers=None, args=None, **context):
    """Call a tool as a client would, and return the frame with its page."""
    options = {"url": page.url + "mcp", "headers": headers or {}, "name": name, "args": args or {}}
    await page.evaluate("showApp", options | {"hostContext": context})
    return page.frame_locator("iframe")
