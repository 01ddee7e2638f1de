"""A site of `sites.py` as two workers behind nginx, which takes them in turn."""

import os
import re
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, asynccontextmanager

from playwright.async_api import async_playwright

from tests.harness import processes
from tests.login import actors

PASSWORD = "sesame"
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
QUIET += ["--disable-component-update", "--disable-sync", "--no-first-run"]


class RunningSite(ExitStack):
    def __init__(self, host):
        super().__init__()
        self.host = host
        self.folder = self.enter_context(tempfile.TemporaryDirectory())

    def start(self):
        paths = os.pathsep.join([str(processes.ROOT), os.environ.get("PYTHONPATH", "")])
        env = {"LOGIN_HOST": self.host, "SITE_FOLDER": self.folder, "PYTHONPATH": paths}
        env["TMPDIR"] = self.folder
        command = [sys.executable, "-m", "tests.login.sites"]
        subprocess.run(command, env=os.environ | env, cwd=self.folder, check=True)
        server, app = processes.SERVERS[self.host], "tests.login.sites:app"
        self.workers = [
            self.enter_context(processes.serve(server, app, env=env, cwd=self.folder))
            for _ in range(2)
        ]
        ports = [worker.port for worker in self.workers]
        proxy = processes.nginx(ports, "proxy_set_header Host $http_host;")
        self.origin = self.enter_context(proxy).url
        self.url = self.origin + "/mcp"
        self.http = self.enter_context(actors.http_client())
        return self

    def restart(self):
        for worker in self.workers:
            worker.kill()
            # gunicorn's child may hold the port for a moment longer.
            processes.eventually(lambda worker=worker: not _is_open(worker.port))
            worker.start()

    @property
    def log(self):
        return "".join(worker.log for worker in self.workers)

    def browser(self, user="customer", url=None):
        """Log in on whichever form the site leads to."""
        url, http = url or self.url, self.enter_context(actors.http_client())
        form = http.get(url, headers=actors.HTML, follow_redirects=True)
        hidden = dict(re.findall(r'type="hidden" name="(\w+)" value="(.*?)"', form.text))
        data = hidden | {"username": user, "password": PASSWORD}
        home = http.post(form.url, data=data, headers=actors.HTML, follow_redirects=True)
        assert (home.status_code, str(home.url)) == (200, url + "/pages/home"), self.log
        return actors.Browser(http, url)


def _is_open(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@asynccontextmanager
async def chromium(**options):
    """Yield a page, and fail if any of its scripts has thrown or broken the page's policy."""
    path, problems = processes.program("chromium"), []
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=path, args=QUIET)
        page = await browser.new_page(**options)
        page.on("pageerror", lambda error: problems.append(error))
        page.on("console", lambda line: "Policy" in line.text and problems.append(line.text))
        yield page
        await browser.close()
    assert problems == []


async def log_in(page, user="customer"):
    """By keyboard alone."""
    await page.get_by_label("User name").fill(user)
    await page.keyboard.press("Tab")
    await page.keyboard.type(PASSWORD)
    await page.keyboard.press("Enter")
