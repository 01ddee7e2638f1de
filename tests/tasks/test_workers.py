"""Real job queues, and workers that die."""

import json
import os
import random
import subprocess
import sys
from collections import Counter

import pytest

from tests.harness.matrix import extra
from tests.harness.processes import eventually
from tests.harness.wire import accept, text
from tests.tasks.support import Site

QUEUES = [
    ("flask", "celery"),
    extra("fastapi", "celery"),
    ("django", "django"),
    extra("django", "celery"),
]
LOST = "may have partly run"


@pytest.mark.parametrize(("host", "backend"), QUEUES)
def test_a_job_worker_runs_it(host, backend):
    with Site(host, backend=backend, login="oauth", lease=2) as site:
        site.start_web()
        ann = site.client()
        waiting = ann.submit("work", label="twice")
        # It is sent again while no worker takes it, so the worker gets it more than once.
        eventually(lambda: '"resends":1' in site.stored())
        assert ann.task(waiting)["statusMessage"] == "Waiting for a worker."
        site.start_worker()
        assert text(ann.until(waiting)["result"]) == "Done twice"
        assert text(ann.outcome("whoami")["result"]) == "ann at acme"

        answers = [accept(yes=True), *(accept(value=each) for each in "ABC")]
        assert site.client(tasks=False).value("interview", answers=answers) == "True A B C"

        id = ann.submit("work", label="cancelled", until="never")
        eventually(lambda: ann.task(id).get("statusMessage") == "Halfway (1 of 2)")
        ann.request("tasks/cancel", taskId=id)
        assert ann.until(id)["status"] == "cancelled"
        assert site.runs() == {"twice": 1, "cancelled": 1}
        assert "Traceback" not in site.log


def test_a_task_outlasts_a_broker_that_is_down():
    with Site("flask", backend="celery", lease=2) as site:
        site.start_web()
        site.redis.kill()
        id = site.client().submit("work")
        site.redis.start()
        site.start_worker()
        assert site.client().until(id)["status"] == "completed"


@pytest.mark.parametrize("lease", [2, extra(None, id="default")])
def test_only_an_idempotent_task_runs_again_when_its_worker_dies(lease):
    with Site("flask", **({"lease": lease} if lease else {})) as site:
        site.start_web()
        ids = [
            site.client().submit(tool, label=tool, until="go") for tool in ("work", "repeatable")
        ]
        eventually(lambda: len(site.runs()) == 2)
        site.web.kill()
        site.set("go")
        site.start_web()
        lost, repeated = (site.client().until(id, seconds=30) for id in ids)
        assert lost["status"] == "failed" and LOST in lost["error"]["message"]
        assert repeated["status"] == "completed"
        assert site.runs() == {"work": 1, "repeatable": 2}


@pytest.mark.timeout(240)
@pytest.mark.parametrize(
    ("host", "backend"),
    [("fastapi", "threads"), extra("flask", "celery"), extra("django", "django")],
)
def test_workers_are_killed_during_200_tasks(host, backend):
    chance, ids = random.Random(1), {}
    with Site(host, backend=backend, lease=3) as site:
        site.start_web()
        worker = None if backend == "threads" else site.start_worker()
        for round in range(4):
            ann = site.client()
            for number in range(round * 50, round * 50 + 50):
                label = str(number)
                ids[label] = ann.submit("work", label=label, seconds=chance.uniform(0, 0.04))
            # This one makes sure that each kill hits a handler that is running.
            victim = f"victim-{round}"
            ids[victim] = ann.submit("work", label=victim, until="never")
            for number in range(10):
                ids[f"{victim}-{number}"] = ann.submit("work", label=f"{victim}-{number}")
            eventually(lambda victim=victim: site.runs()[victim], 60)
            site.web.kill()
            if worker is not None:
                worker.kill()
                worker = site.start_worker()
            site.start_web()

        ann = site.client()
        tasks = {label: ann.until(id, seconds=60) for label, id in ids.items()}
        assert site.runs() == dict.fromkeys(site.runs(), 1)
        for label, task in tasks.items():
            if task["status"] == "completed":
                assert text(task["result"]) == f"Done {label}" and site.runs("end")[label] == 1
            else:
                assert task["status"] == "failed" and LOST in task["error"]["message"]
        statuses = Counter(task["status"] for task in tasks.values())
        print(statuses)
        assert 4 <= statuses["failed"] <= 16  # No more than were running at the kills.


def test_the_command_line_follows_a_task_and_runs_one_in_place():
    def run(*command, **options):
        return subprocess.run(
            [sys.executable, "-m", *command], capture_output=True, text=True, **options
        )

    with Site("flask") as site:
        url = site.start_web().url + "/mcp"
        remote = ("mcp_asgi", "call", "-H", "X-Key: secret-ann", url)
        done = run(*remote, "required", "label=far", "--json")
        assert text(json.loads(done.stdout)) == "Done far" and "as the task" in done.stderr
        asked = run(*remote, "interview", input="y\nA\nB\nC\n")
        assert "True A B C" in asked.stdout, asked.stderr
        failed = run(*remote, "fail", "how=rpc")
        assert failed.returncode == 1 and "Odd." in failed.stderr

        before = site.stored()
        local = ("flask", "-A", "tests.tasks.flask_site", "mcp", "call", "--user", "ann")
        done = run(*local, "required", "label=near", env=os.environ | site.env())
        assert "Done near" in done.stdout and site.stored() == before
