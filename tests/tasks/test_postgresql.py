"""Tasks on Django's store in PostgreSQL, whose connections can be counted and broken."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness import processes
from tests.harness.processes import eventually
from tests.harness.wire import text
from tests.tasks.support import Site

OTHERS = "FROM pg_stat_activity WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()"


@pytest.fixture(scope="module")
def database():
    with processes.postgres() as connection:
        yield connection


@pytest.fixture(scope="module")
def site(database):
    with Site("django", postgres=database.info.port) as site:
        site.start_web()
        yield site


def break_connections(database):
    database.execute(f"SELECT pg_terminate_backend(pid, 5000) {OTHERS}")


def test_threads_that_end_leave_no_connection_open(site, database):
    ann = site.client()
    for _ in range(30):
        assert ann.outcome("work")["status"] == "completed"
    assert database.execute(f"SELECT count(*) {OTHERS}").fetchone()[0] < 12


def test_a_call_that_waits_gets_its_result_after_its_connection_has_broken(site, database):
    with ThreadPoolExecutor() as threads:
        call = threads.submit(site.client(tasks=False).call, "outside")
        eventually(lambda: site.runs()["outside"])
        break_connections(database)
        site.set("go")
        assert text(call.result()) == "Done outside"
