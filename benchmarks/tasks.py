"""Server CPU per submit and per poll, with 100,000 tasks stored: `python -m benchmarks.tasks`.

No thread runs the tasks, except for "whole task", which is a submit, the run and its polls.
"""

import asyncio
import os
import secrets
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from itertools import chain, product

from msgspec import json

from benchmarks.client import META, Client, message
from benchmarks.load import run
from benchmarks.servers import SERVER_CORE, Usage, on_core
from benchmarks.work import MODERN
from mcp_asgi import Server, asgi_app
from mcp_asgi.extensions.tasks import ThreadTasks
from mcp_asgi.host import state_of
from tests.harness import processes
from tests.tasks.support import WITH_TASKS

STORED, CALLS, ROUNDS = 100_000, 96, 9
HOSTS = ("asgi", "fastapi", "flask", "django-wsgi")
urlpatterns = []


def make_server():
    on_django = os.environ["BENCH_HOST"].startswith("django")
    store = None if on_django else f"sqlite:///{os.environ['TMPDIR']}/store.sqlite3"
    mcp = Server("bench", store=store, tasks=ThreadTasks(int(os.environ["BENCH_THREADS"])))

    def add(a: int, b: int) -> int:
        return a + b

    mcp.tool(add, name="plain")
    mcp.tool(add, name="task", task=True)
    return mcp


def make_app(mcp):
    host = os.environ["BENCH_HOST"]
    if host == "asgi":
        return asgi_app(mcp, auth=None)
    if host == "django-wsgi":
        return django_app(mcp)
    if host == "flask":
        from flask import Flask as App

        from mcp_asgi_flask import mount
    else:
        from fastapi import FastAPI as App

        from mcp_asgi_starlette import mount
    app = App(__name__) if host == "flask" else App()
    mount(app, mcp, auth=None)
    return app


def django_app(mcp):
    from django.conf import settings
    from django.core.management import call_command

    from mcp_asgi_django import get_wsgi_application, mcp_urls

    database = {
        "ENGINE": "django.db.backends.sqlite3",
        "NAME": f"{os.environ['TMPDIR']}/store.sqlite3",
        "OPTIONS": {"init_command": "PRAGMA journal_mode=WAL"},
        "CONN_MAX_AGE": None,
    }
    settings.configure(
        ROOT_URLCONF=__name__,
        SECRET_KEY="bench",
        ALLOWED_HOSTS=["*"],
        INSTALLED_APPS=["mcp_asgi_django"],
        DATABASES={"default": database},
    )
    app = get_wsgi_application()
    call_command("migrate", verbosity=0, skip_checks=True)
    urlpatterns.extend(mcp_urls(mcp, auth=None))
    return app


def fill(task_id):
    """Copy one finished task, so that all of them are the measured user's."""
    from msgspec.structs import replace

    mcp = make_server()
    make_app(mcp)
    store = state_of(mcp).store.open()
    record = store.get("task", task_id)
    for _ in range(STORED // 10_000):
        ids = (secrets.token_hex(16) for _ in range(10_000))
        store.add(*(replace(record, key=id, data=record.data.replace(task_id, id)) for id in ids))
    print(json.encode([each.key for each in store.find("task", limit=CALLS * ROUNDS)]).decode())


def serve(host, env, threads):
    server = processes.SERVERS[host]
    options = "--loop uvloop --http httptools" if server == "uvicorn" else "--threads 8"
    with on_core(SERVER_CORE):
        env = env | {"BENCH_THREADS": str(threads)}
        return processes.serve(server, "benchmarks.tasks:app", *options.split(), env=env)


class TaskClient(Client):
    async def request(self, method, **params):
        meta = {META + "clientCapabilities": WITH_TASKS}
        self._headers.pop("Mcp-Name", None)
        if "taskId" in params:
            self._headers["Mcp-Name"] = params["taskId"]
        connection = await self.post(message(MODERN, 1, method, params, meta))
        return (await self._finish(connection, 1))[0]

    async def plain(self, number):
        result = await self.request("tools/call", name="plain", arguments={"a": number, "b": 2})
        assert result["structuredContent"] == {"result": number + 2}

    async def submit(self, number):
        created = await self.request("tools/call", name="task", arguments={"a": number, "b": 2})
        return created["taskId"]

    async def poll(self, id):
        assert (await self.request("tasks/get", taskId=id))["status"] == "completed"

    async def cancel(self, id):
        await self.request("tasks/cancel", taskId=id)

    async def whole(self, number):
        id, task = await self.submit(number), {}
        while "result" not in task:
            await asyncio.sleep(0.2)
            task = await self.request("tasks/get", taskId=id)
        assert task["result"]["structuredContent"] == {"result": number + 2}
        return id


def cpu_us(server, work, items, connections):
    """Return the server's CPU time for each item, and what `work` returned."""
    waiting, usage = iter(items), Usage(server.popen.pid)

    async def one_connection():
        async with TaskClient(server.port) as client:
            return [await work(client, item) for item in waiting]

    async def all_connections():
        return await asyncio.gather(*(one_connection() for _ in range(connections)))

    before = usage.cpu()
    found = list(chain.from_iterable(run(all_connections())))
    return (usage.cpu() - before) / len(items) * 1e6, found


def measure(host, folder):
    """Return the median of the rounds for each work and number of connections."""
    env, figures = {"BENCH_HOST": host, "TMPDIR": folder, "BENCH_THREADS": "0"}, defaultdict(list)

    def note(name, work, items, connections):
        us, found = cpu_us(server, work, items, connections)
        figures[name, connections].append(us)
        return found

    with serve(host, env, threads=4) as server:
        [first] = cpu_us(server, TaskClient.whole, [0], 1)[1]
        command = [sys.executable, "-m", "benchmarks.tasks", first]
        stored = json.decode(subprocess.check_output(command, env=os.environ | env))
        for _ in range(ROUNDS):
            note("whole task", TaskClient.whole, range(32), 16)
    with serve(host, env, threads=0) as server:
        for round, connections in product(range(ROUNDS), (16, 1)):
            note("plain call", TaskClient.plain, range(CALLS), connections)
            ids = note("submit", TaskClient.submit, range(CALLS), connections)
            note("poll", TaskClient.poll, stored[round::ROUNDS], connections)
            cpu_us(server, TaskClient.cancel, ids, 1)
    return {key: statistics.median(values) for key, values in figures.items()}


def main():
    for host in HOSTS:
        with tempfile.TemporaryDirectory() as folder:
            figures = measure(host, folder)
        for wanted, label in ((16, "16 connections"), (1, "one at a time")):
            row = (f"{name} {us:4.0f} µs" for (name, n), us in figures.items() if n == wanted)
            print(f"{host:<12}{label:<15}", *sorted(row), sep="   ", flush=True)


if __name__ != "__main__":
    app = make_app(make_server()) if "BENCH_HOST" in os.environ else None
elif sys.argv[1:]:
    fill(sys.argv[1])
else:
    main()
