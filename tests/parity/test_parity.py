"""Whatever an app does around a view, and when a view fails, it does for a tool."""

import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.harness import processes
from tests.harness.matrix import extra
from tests.harness.processes import ROOT, eventually
from tests.harness.sites import FRAMEWORKS, PROGRESS, UNWRAPPED, Site, tag
from tests.harness.wire import ERAS, MODERN, accept, text

SCHEMA = """
CREATE TABLE ledger (what text);
CREATE SCHEMA acme CREATE TABLE entries (what text UNIQUE DEFERRABLE INITIALLY DEFERRED);
CREATE SCHEMA other CREATE TABLE entries (what text);
"""
TABLES = {
    "acme.entries": "what",
    "other.entries": "what",
    "ledger": "what",
    "reversion_version": "object_repr",
}
ways_to_call = pytest.mark.parametrize(
    ("era", "tool", "meta"),
    [
        (MODERN, "run", None),
        (MODERN, "run", PROGRESS),
        ("2025-11-25", "run_async", PROGRESS),
        ("sse", "run", PROGRESS),
        extra("2025-11-25", "run", PROGRESS),
        *[extra(era, "run", None) for era in ERAS[1:]],
        *[extra(era, "run_async", PROGRESS) for era in (MODERN, "sse")],
        extra(MODERN, "run_async", None),
    ],
    ids=lambda value: {dict: "streaming", type(None): "quiet"}.get(type(value), value),
)


@pytest.fixture(scope="module")
def postgres():
    with processes.postgres() as db, tempfile.TemporaryDirectory() as folder:
        db.execute(SCHEMA)
        env = os.environ | {"SITE_POSTGRES": str(db.info.port), "SITE_FOLDER": folder}
        command = [sys.executable, "-m", "tests.parity.django_site"]
        subprocess.run(command, env=env, cwd=ROOT, check=True)
        yield db


class ParitySite(Site):
    def __init__(self, host, server, db):
        self.db, self._views = db, {}
        super().__init__(host, server, SITE_POSTGRES=str(db.info.port))

    @property
    def app(self):
        module = {"fastapi": "starlette"}.get(self.host, self.host.partition("-")[0])
        return f"tests.parity.{module}_site:{self.host.replace('-', '_')}"

    def view(self, ending):
        """What a view leaves behind that ends in this way."""
        if ending not in self._views:
            mark = tag()
            headers = {"Host": "acme.example", "X-Mark": mark}
            httpx.post(f"{self.url}/view/{mark}/{ending}", headers=headers, verify=False)
            # FastAPI closes a view's dependencies, and so commits, after it has responded.
            eventually(lambda: ending != "success" or "acme.entries" in self.rows(mark))
            self._views[ending] = self.outcome(mark, reported=ending == "crash")
        return self._views[ending]

    def call(self, era, tool, meta, ending, answers=()):
        """Return the call's result and its mark."""
        mark, wire = tag(), self.wire(era, headers={"Host": "acme.example"}).connect()
        wire.http.headers["X-Mark"] = mark
        return wire.call(tool, mark=mark, ending=ending, _meta=meta, answers=answers), mark

    def outcome(self, mark, reported=False, requests=1):
        def notes(wanted):
            return [value for what, value in map(json.loads, self.journal(mark)) if what == wanted]

        eventually(lambda: len(notes("left")) >= requests)
        eventually(lambda: not reported or (notes("unhandled") and notes("signal")))
        self.mechanisms = notes("unhandled")
        return {"rows": self.rows(mark)} | {key: notes(key) for key in ("saw", "sentry", "signal")}

    def rows(self, mark):
        found = {}
        for table, column in TABLES.items():
            query = f"SELECT {column} FROM {table} WHERE {column} LIKE %s"
            if rows := self.db.execute(query, [mark + "%"]).fetchall():
                found[table] = sorted(what.split()[1] for (what,) in rows)
        return found


@pytest.fixture(
    scope="module",
    params=[
        *FRAMEWORKS,
        extra("flask gevent"),
        extra("django-wsgi gevent"),
        # granian shows no socket, so each closed stream keeps its thread for two heartbeats.
        extra("django-wsgi granian-wsgi-64"),
    ],
)
def running(request, postgres):
    host, _, server = request.param.partition(" ")
    with ParitySite(host, server or None, postgres) as site:
        yield site


@pytest.fixture
def site(running):
    yield running
    running.clients.close()


def test_the_views_behave_as_the_other_tests_take_them_to(site):
    kept, lost = site.view("success"), site.view("crash")
    assert kept["saw"] == lost["saw"] == [{"locked": True, "traced": True, "tenant": "acme"}]
    audited = ["reversion_version"] * site.host.startswith("django")
    assert kept["rows"] == {t: ["after", "before"] for t in ["acme.entries", "ledger", *audited]}
    assert (kept["sentry"], kept["signal"], lost["rows"]) == ([], [], {})
    assert (lost["sentry"], lost["signal"]) == ([{"error": "crash", "user": "acme"}], [True])


@ways_to_call
def test_a_success_is_reported_only_once_it_is_committed(site, era, tool, meta):
    result, mark = site.call(era, tool, meta, "success")
    assert (text(result), site.rows(mark)) == ("done", site.view("success")["rows"])
    assert site.outcome(mark) == site.view("success")


@ways_to_call
@pytest.mark.parametrize("ending", ["crash", "refusal"])
def test_a_failure(site, era, tool, meta, ending):
    expected = site.view(ending)
    result, mark = site.call(era, tool, meta, ending)
    assert result["isError"] and "crash" not in text(result)
    assert site.outcome(mark, reported=ending == "crash") == expected
    if ending == "crash":
        assert [each["handled"] for each in site.mechanisms] == [False]


def rolled_back_and_unreported(site):
    return site.view("crash") | {"sentry": [], "signal": []}


@ways_to_call
@pytest.mark.parametrize("ending", ["tool error", "error result"])
def test_a_tool_error_is_a_failure_that_nobody_is_alerted_to(site, era, tool, meta, ending):
    result, mark = site.call(era, tool, meta, ending)
    assert (result["isError"], text(result)) == (True, "No.")
    assert site.outcome(mark) == rolled_back_and_unreported(site)


@pytest.mark.parametrize(
    ("era", "meta"), [(MODERN, None), ("2025-11-25", PROGRESS), extra("sse", PROGRESS)]
)
@pytest.mark.parametrize("ending", ["cancellation", "early return"])
def test_so_is_a_cancellation(site, era, meta, ending):
    result, mark = site.call(era, "run_briefly", meta, ending)
    assert "Timed out" in text(result)
    outcome = site.outcome(mark)
    assert outcome | {"saw": []} == rolled_back_and_unreported(site) | {"saw": []}


@pytest.mark.parametrize("tool", ["run", "run_briefly"], ids=["in time", "after its timeout"])
def test_a_cancelled_call_is_rolled_back_even_if_it_runs_to_its_end(site, tool):
    mark, wire = tag(), site.wire("sse", headers={"Host": "acme.example"}).connect()
    wire.http.headers["X-Mark"] = mark
    wire.begin("tools/call", name=tool, arguments={"mark": mark, "ending": "outlasts client"})
    site.wait_until(mark, '["waits", true]')
    wire.http.headers["X-Mark"] = tag()
    wire.notify("notifications/cancelled", requestId=wire.last["id"])
    assert site.outcome(mark)["rows"] == {}


def test_a_call_that_finishes_after_its_timeout_gives_its_result(site):
    result, mark = site.call(MODERN, "run_briefly", None, "outlasts timeout")
    assert (text(result), site.rows(mark)) == ("done", site.view("success")["rows"])


def test_the_audit_trail_shows_a_failed_commit(site):
    def audited(ending):
        mark = tag()
        wire = site.wire(path="/audited", headers={"Host": "acme.example", "X-Mark": mark})
        arguments = {"mark": mark, "ending": ending}
        wire.post(wire.message("tools/call", name="run", arguments=arguments)).close()
        return site.outcome(mark)["rows"]

    reader = site.wire(headers={"Host": "acme.example", "X-Mark": tag()})
    assert audited("success") and reader.value("last_outcome") == "ok"
    assert "acme.entries" not in audited("failed commit")
    if site.host not in UNWRAPPED:  # Django's own handlers do not show us what middleware does.
        eventually(lambda: reader.value("last_outcome") == "error")


@ways_to_call
def test_only_the_run_that_has_its_answer_is_committed(site, era, tool, meta):
    result, mark = site.call(era, tool, meta, "question", [accept(yes=True)])
    once = site.view("success")
    assert text(result) == "done"
    assert site.outcome(mark, requests=2) == once | {"saw": once["saw"] * 2}


@ways_to_call
def test_nothing_is_committed_if_the_user_declines(site, era, tool, meta):
    result, mark = site.call(era, tool, meta, "question", [{"action": "decline"}])
    nothing = rolled_back_and_unreported(site)
    assert result["isError"]
    assert site.outcome(mark, requests=2) == nothing | {"saw": nothing["saw"] * 2}


def test_a_batch_never_reports_a_success_that_was_rolled_back(site):
    wire, marks = (
        site.wire("2025-03-26", headers={"Host": "acme.example"}).connect(),
        [tag() for _ in range(3)],
    )
    wire.http.headers["X-Mark"] = tag()
    calls = [
        wire.message("tools/call", name="run", arguments={"mark": mark, "ending": ending})
        for mark, ending in zip(marks, ["success", "tool error", "success"], strict=True)
    ]
    first, second, third = (text(each["result"]) for each in wire.post(calls).next())
    assert ("may have undone" in first, second, "Not run" in third) == (True, "No.", True)
    assert [site.rows(mark) for mark in marks[1:]] == [{}] * 2
    assert site.host in UNWRAPPED or site.rows(marks[0]) == {}


def test_sentry_keeps_users_apart_when_they_crash_at_once(site):
    def crash(tenant):
        mark = tag()
        wire = site.wire(headers={"Host": f"{tenant}.example", "X-Mark": mark})
        wire.call("run", mark=mark, ending="crash")
        return site.outcome(mark, reported=True)["sentry"]

    tenants = ["acme", "other"] * 2
    with ThreadPoolExecutor(4) as pool:
        reports = list(pool.map(crash, tenants))
    assert reports == [[{"error": "crash", "user": tenant}] for tenant in tenants]
