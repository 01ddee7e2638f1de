"""Django on real PostgreSQL, with ATOMIC_REQUESTS."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness import processes
from tests.harness.matrix import extra, mainly
from tests.harness.processes import eventually
from tests.harness.sites import DJANGO, PROGRESS, Site, tag
from tests.harness.wire import ERAS, MODERN

OTHERS = "FROM pg_stat_activity WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()"


@pytest.fixture(scope="module")
def postgres():
    with processes.postgres() as db:
        yield db


def connections(db):
    return db.execute(f"SELECT count(*) {OTHERS}").fetchone()[0]


def open_stream(wire):
    if wire.era == MODERN:
        return wire.start("subscriptions/listen", notifications={"toolsListChanged": True})
    return wire.connect().stream or wire.get()


@pytest.mark.parametrize("host", mainly(DJANGO, "django-fast"))
def test_streams_hold_no_connection_and_failed_tools_leave_nothing(postgres, host):
    server = "gevent" if host in ("django-wsgi", "django-stock") else None
    with Site(host, server, SITE_POSTGRES=str(postgres.info.port)) as site:
        wires = [site.wire(ERAS[number % 3], "bob") for number in range(30)]
        with ThreadPoolExecutor(8) as pool:
            assert all(events.response.is_success for events in pool.map(open_stream, wires))
        asking = site.wire(ERAS[1], "bob").start(
            "tools/call", name="refund", arguments={"tag": "x"}
        )
        assert asking.next()["method"] == "elicitation/create"
        eventually(lambda: connections(postgres) == 0)
        for wire in wires[:3]:
            for tool in ("write", "write_async"):
                kept, lost = tag(), tag()
                assert wire.call(tool, text=lost, fail=True, _meta=PROGRESS)["isError"]
                assert wire.value(tool, text=kept, _meta=PROGRESS) == 1
                rows = postgres.execute("SELECT name FROM auth_group").fetchall()
                assert ((kept,) in rows, (lost,) in rows) == (True, False)
        eventually(lambda: connections(postgres) == 0)


@pytest.mark.parametrize("host", ["django-wsgi", extra("django-fast")])
def test_a_lasting_connection_that_broke_does_not_break_the_next_call(postgres, host):
    with Site(host, SITE_POSTGRES=str(postgres.info.port), SITE_CONN_MAX_AGE="600") as site:
        wire = site.wire(user="bob")
        assert wire.call("write_then", text=tag(), what="query")["isError"]
        assert wire.value("write", text=tag()) == 1
        assert postgres.execute(f"SELECT pg_terminate_backend(pid) {OTHERS}").fetchall()
        assert wire.value("write_async", text=tag()) == 1


@pytest.mark.parametrize("host", ["django-wsgi", extra("django-fast")])
def test_a_handler_that_streams_keeps_the_tenant_of_its_connection(postgres, host):
    with Site(host, SITE_POSTGRES=str(postgres.info.port), SITE_CONN_MAX_AGE="600") as site:
        for era in ERAS:
            for header, tenant in (("X-Set", "set"), ("X-Wrap", "wrapped"), ("X-Neither", "")):
                wire = site.wire(era, "bob", headers={header: "1"})
                assert wire.value("database_tenant", _meta=PROGRESS) == tenant
