"""Start a site's web and job workers, and be its client."""

import os
import sqlite3
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import ExitStack, closing
from pathlib import Path

from tests.harness import processes
from tests.harness.processes import Process, eventually
from tests.harness.wire import CAPABILITIES, MODERN, Wire

ID = "io.modelcontextprotocol/tasks"
WITH_TASKS = CAPABILITIES | {"extensions": {ID: {}}}
FINAL = ("completed", "failed", "cancelled")
HOSTS = {
    "django": ("gthread", "django_site:app"),
    "django-asgi": ("uvicorn", "django_site:asgi"),
    "flask": ("gthread", "flask_site:app"),
    "flask-gevent": ("gevent", "flask_site:app"),
    "fastapi": ("uvicorn", "fastapi_site:app"),
    "bare": ("uvicorn", "bare_site:app"),
}


class TaskWire(Wire):
    def headers(self, message=None):
        id = message and message.get("params", {}).get("taskId")
        return super().headers(message) | ({"Mcp-Name": str(id)} if id else {})

    def submit(self, name, /, **arguments):
        created = self.call(name, **arguments)
        assert created["resultType"] == "task", created
        return created["taskId"]

    def task(self, id):
        return self.request("tasks/get", taskId=id)

    def until(self, id, *statuses, seconds=30):
        """Poll until the task has one of these statuses, or else a final one."""
        wanted = (*statuses, *FINAL)
        return eventually(lambda: (task := self.task(id))["status"] in wanted and task, seconds)

    def outcome(self, name, /, **arguments):
        return self.until(self.submit(name, **arguments))


class JobWorker(Process):
    def _listening(self):
        assert self.popen.poll() is None, self.log
        return " ready." in self.log or "Starting worker" in self.log


class Site(ExitStack):
    """`settings` go to tools.py, as TASKS_LEASE and the like."""

    def __init__(self, host, **settings):
        super().__init__()
        self.host = host
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self.settings = settings | {"folder": self.folder}
        self.processes = []
        self.set("runs")
        if host.startswith("django"):
            command = [sys.executable, "-m", "tests.tasks.django_site"]
            subprocess.run(command, env=os.environ | self.env(), check=True)
        if settings.get("backend") == "celery":
            self.redis = self.enter_context(processes.redis())
            self.settings["broker"] = self.redis.url

    def env(self, **changes):
        named = {f"TASKS_{k.upper()}": str(v) for k, v in (self.settings | changes).items()}
        return named | {"TMPDIR": str(self.folder), "C_FORCE_ROOT": "1"}

    def start_web(self, **changes):
        server, app = HOSTS[self.host]
        self.web = processes.serve(server, f"tests.tasks.{app}", env=self.env(**changes))
        return self._keep(self.web)

    def start_worker(self):
        if self.settings["backend"] == "celery":
            app = f"tests.tasks.{HOSTS[self.host][1].partition(':')[0]}:celery"
            options = "-c 2 -l info --without-mingle --without-gossip --without-heartbeat"
            command = f"celery -A {app} worker {options}"
        else:
            options = "--interval 0.05 --no-startup-delay --no-reload"
            command = f"django db_worker --settings tests.tasks.django_settings {options}"
        env = self.env() | {"PYTHONUNBUFFERED": "1"}
        return self._keep(JobWorker([sys.executable, "-m", *command.split()], 0, env))

    def _keep(self, process):
        self.processes.append(self.enter_context(process))
        return process

    def client(self, user="ann", era=MODERN, tasks=True, host="acme.example", token="app.write"):
        headers = {"Host": host, "X-Key": f"secret-{user}"}
        if self.settings.get("login") == "oauth":
            headers = {"Host": host, "Authorization": f"Bearer secret.{user}.{token}"}
        capabilities = WITH_TASKS if tasks else CAPABILITIES
        wire = TaskWire(self.web.url + "/mcp", era, headers, capabilities=capabilities)
        return self.enter_context(wire)

    def set(self, flag):
        (self.folder / flag).touch()

    def runs(self, event="start"):
        """How often each label's handler has got as far as this event."""
        lines = [line.partition(" ") for line in (self.folder / "runs").read_text().splitlines()]
        return Counter(label for name, _, label in lines if name == event)

    def sql(self, statement):
        with (
            closing(sqlite3.connect(self.folder / "store.sqlite3", timeout=20)) as database,
            database,
        ):
            return database.execute(statement).fetchall()

    def stored(self):
        table = "mcp_asgi_django_record" if self.host.startswith("django") else "mcp_asgi_record"
        return str(self.sql(f"SELECT * FROM {table}"))

    def remove_user(self, name, how):
        """`how` is "gone" or "inactive"."""
        self.set(f"{how}-{name}")
        if self.host.startswith("django"):
            change = (
                "DELETE FROM auth_user" if how == "gone" else "UPDATE auth_user SET is_active=0"
            )
            self.sql(f"{change} WHERE username = '{name}'")

    @property
    def log(self):
        return "".join(process.log for process in self.processes)
