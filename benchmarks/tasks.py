"""Server CPU per submit and per poll, with 100,000 tasks stored: `python -m benchmarks.tasks`.

No thread runs the tasks, except in the last column, which is a task from its submit to its result.
"""

import os
import secrets
import statistics
import subprocess
import sys
import tempfile
import time

from msgspec import json

from benchmarks.servers import SERVER_CORE, Usage, on_core
from mcp_asgi import Server, asgi_app
from mcp_asgi.extensions.tasks import ThreadTasks
from mcp_asgi.host import state_of
from tests.harness import processes
from tests.tasks.support import WITH_TASKS, TaskWire

STORED, CALLS, ROUNDS = 100_000, 90, 7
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
    options = ["--loop", "uvloop", "--http", "httptools"] if server == "uvicorn" else []
    with on_core(SERVER_CORE):
        env = env | {"BENCH_THREADS": str(threads)}
        return processes.serve(server, "benchmarks.tasks:app", *options, env=env)


def cpu_us(server, work, items):
    """Return the server's CPU time for each item, and what `work` returned."""
    usage = Usage(server.popen.pid)
    before = usage.cpu()
    found = [work(item) for item in items]
    return (usage.cpu() - before) / len(items) * 1e6, found


def measure(host, folder):
    env = {"BENCH_HOST": host, "TMPDIR": folder, "BENCH_THREADS": "0"}
    figures = {"plain call": [], "submit": [], "poll": [], "whole task": []}
    with serve(host, env, 4) as server, client(server) as wire:
        first = wire.outcome("task", a=1, b=2)["taskId"]
        command = [sys.executable, "-m", "benchmarks.tasks", first]
        stored = json.decode(subprocess.check_output(command, env=os.environ | env))

        def whole(number):
            id = wire.submit("task", a=number, b=2)
            time.sleep(0.03)
            assert wire.until(id)["result"]["structuredContent"] == {"result": number + 2}

        figures["whole task"] = [cpu_us(server, whole, range(20))[0] for _ in range(ROUNDS)]
    with serve(host, env, 0) as server, client(server) as wire:
        for round in range(ROUNDS):
            plain, _ = cpu_us(server, lambda n: wire.value("plain", a=n, b=2), range(CALLS))
            submit, ids = cpu_us(server, lambda n: wire.submit("task", a=n, b=2), range(CALLS))
            poll, tasks = cpu_us(server, wire.task, stored[round::ROUNDS])
            assert {task["status"] for task in tasks} == {"completed"}
            for id in ids:
                wire.request("tasks/cancel", taskId=id)
            for name, value in (("plain call", plain), ("submit", submit), ("poll", poll)):
                figures[name].append(value)
    return {name: statistics.median(values) for name, values in figures.items()}


def client(server):
    return TaskWire(server.url + "/mcp", capabilities=WITH_TASKS)


def main():
    for host in HOSTS:
        with tempfile.TemporaryDirectory() as folder:
            figures = (f"{name} {us:5.0f} µs" for name, us in measure(host, folder).items())
            print(f"{host:<12}", *figures, sep="   ", flush=True)


if __name__ != "__main__":
    app = make_app(make_server()) if "BENCH_HOST" in os.environ else None
elif sys.argv[1:]:
    fill(sys.argv[1])
else:
    main()
