"""Start the test site of a host, and talk to it as one of its users."""

import json
import secrets
import tempfile
from contextlib import ExitStack
from pathlib import Path

import httpx

from tests.harness import processes
from tests.harness.wire import MODERN, Wire

APPS = {
    "asgi": "bare_site:asgi",
    "wsgi": "bare_site:tagged_wsgi",
    "starlette": "starlette_site:app",
    "fastapi": "fastapi_site:app",
    "flask": "flask_site:app",
    "django-wsgi": "django_site:wsgi",
    "django-stock": "django_site:stock",
    "django-asgi": "django_site:asgi",
    "django-fast": "django_site:fast",
}
HOSTS = list(APPS)
DJANGO = [host for host in HOSTS if host.startswith("django")]
UNWRAPPED = ["django-stock", "django-asgi"]  # Django's own handlers.
WRAPPED = [host for host in HOSTS if host not in UNWRAPPED]
ON_WSGI = ["wsgi", "flask", "django-wsgi", "django-stock"]
FRAMEWORKS = HOSTS[2:]
PROGRESS = {"progressToken": "p"}
SHORT_TIMERS = {
    "SITE_TIMERS": json.dumps(
        {"heartbeat": 0.2, "sign_of_life": 0.2, "patience": 2, "question_check": 0.3}
    )
}


def tag():
    return secrets.token_hex(6)


class Site(ExitStack):
    """`workers` separate processes of one site, which share a folder and so a backplane."""

    def __init__(self, host, server=None, *extra, workers=1, **env):
        super().__init__()
        self.host = host
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self.env = {"SITE_FOLDER": str(self.folder), "TMPDIR": str(self.folder)} | env
        self._log_starts = [0] * workers
        self.workers = []
        self.clients = self.enter_context(ExitStack())
        self._cookies = {}
        try:
            for _ in range(workers):
                self.workers.append(self.enter_context(self._start_worker(server, extra)))
                self.wait_for(self.workers[-1])
        except BaseException:
            self.close()
            raise
        self.url = self.workers[0].url

    @property
    def app(self):
        return f"tests.apps.{APPS[self.host]}"

    def _start_worker(self, server, extra):
        return processes.serve(
            server or processes.SERVERS[self.host], self.app, *extra, env=self.env
        )

    def wait_for(self, worker):
        """gunicorn listens before its worker has loaded the app."""
        prefix = self.env.get("SCRIPT_NAME", "")
        try:
            httpx.get(f"{worker.url}{prefix}/page", timeout=60, verify=False).raise_for_status()
        except httpx.HTTPError:
            raise AssertionError(worker.log) from None

    def cookies(self, user):
        if user not in self._cookies:
            self._cookies[user] = httpx.get(f"{self.url}/login/{user}", verify=False).cookies
        return self._cookies[user]

    def wire(self, era=MODERN, user=None, path=None, worker=None, **options):
        """A client of `/mcp` as this user, or of `/open` as nobody."""
        base = self.url if worker is None else self.workers[worker].url
        cookies = self.cookies(user) if user else None
        wire = Wire(base + (path or ("/mcp" if user else "/open")), era, cookies=cookies, **options)
        return self.clients.enter_context(wire)

    @property
    def log(self):
        """What the workers have logged since `clear_log`."""
        parts = zip(self.workers, self._log_starts, strict=True)
        return "".join(worker.log[start:] for worker, start in parts)

    def clear_log(self):
        self._log_starts = [len(worker.log) for worker in self.workers]

    def journal(self, start):
        """What the handlers noted under a tag, without the tag."""
        path = self.folder / "journal"
        lines = path.read_text().splitlines() if path.exists() else []
        return [line.removeprefix(start).strip() for line in lines if line.startswith(start)]

    def wait_until(self, start, event):
        processes.eventually(lambda: event in self.journal(start))

    def open_gate(self, gate):
        (self.folder / gate).touch()
