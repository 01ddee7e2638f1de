import json
import logging
import os
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
import sqlalchemy

from mcp_asgi import ConfigurationError, Server
from mcp_asgi.host import state_of
from mcp_asgi.oauth import Unavailable
from mcp_asgi.store import writer
from tests.harness.processes import ROOT, eventually
from tests.store import contract

pytestmark = pytest.mark.xdist_group("store")


def choice_of(store):
    return state_of(Server("stores", store=store)).store


def postgres_url(postgres, database="postgres"):
    return f"postgresql+psycopg://postgres@127.0.0.1:{postgres.info.port}/{database}"


@pytest.fixture(scope="module", params=["sqlite", "postgres", "the app's engine"])
def store(request, tmp_path_factory):
    if request.param == "postgres":
        return choice_of(postgres_url(request.getfixturevalue("postgres"))).open()
    url = f"sqlite:///{tmp_path_factory.mktemp('store') / 'db'}"
    return choice_of(url if request.param == "sqlite" else sqlalchemy.create_engine(url)).open()


@pytest.mark.parametrize("rule", contract.RULES)
def test_the_contract(store, rule):
    contract.check(rule, store)


@pytest.mark.parametrize("engine", ["sqlite3", "postgresql"])
def test_the_contract_on_django(request, tmp_path, engine):
    database = {"ENGINE": f"django.db.backends.{engine}", "NAME": str(tmp_path / "db")}
    if engine == "postgresql":
        port = request.getfixturevalue("postgres").info.port
        database |= {"NAME": "postgres", "USER": "postgres", "HOST": "127.0.0.1", "PORT": port}
    command = [sys.executable, "-m", "tests.store.on_django", json.dumps(database)]
    run = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert run.stdout == "All is well.\n", run.stderr


@pytest.mark.parametrize("engine", ["sqlite", "postgres"])
def test_workers_that_start_together_all_get_the_tables(request, tmp_path, engine):
    url = f"sqlite:///{tmp_path / 'db'}"
    if engine == "postgres":
        (postgres := request.getfixturevalue("postgres")).execute("CREATE DATABASE fresh")
        url = postgres_url(postgres, "fresh")
    stores = [choice_of(url).open() for _ in range(6)]
    assert contract.race(stores[0], lambda: stores.pop().count("kind")) == [0] * 6


def test_a_connection_that_was_closed_while_idle_is_replaced(postgres):
    store = choice_of(postgres_url(postgres)).open()
    store.count("kind")
    others = "FROM pg_stat_activity WHERE datname = 'postgres' AND pid <> pg_backend_pid()"
    postgres.execute(f"SELECT pg_terminate_backend(pid, 5000) {others}")
    assert store.count("kind") == 0


def test_a_forked_worker_has_connections_of_its_own(postgres):
    script = f"""if True:
        import os
        from mcp_asgi.store.choice import sql_store
        from tests.store.contract import record
        store = sql_store({postgres_url(postgres)!r})
        store.count("forked")
        child = os.fork()
        assert all(store.add(record("forked", f"{{child}}-{{n}}")) for n in range(50))
        if child:
            os.wait()
            print(store.count("forked"))
    """
    assert subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, timeout=60) == b"100\n"


def test_a_database_that_is_down_is_unavailable_and_its_password_is_not_logged(caplog):
    store = choice_of("postgresql+psycopg://user:hunter2@127.0.0.1:1/db").open()
    with pytest.raises(Unavailable):
        store.get("kind", "a")
    assert "The store has failed" in caplog.text
    assert "hunter2" not in caplog.text


def test_background_writes_wait_out_an_outage_within_a_bound(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(writer, "MAX_WAITING", 3)
    monkeypatch.setattr(writer, "_RETRY_SECONDS", 0.05)
    choice = choice_of(f"sqlite:///{tmp_path / 'db'}")
    choice.open().count("kind")
    with closing(sqlite3.connect(tmp_path / "db", isolation_level=None)) as database:
        database.execute("ALTER TABLE mcp_asgi_record RENAME TO away")
        for key in "abcdefghij":
            choice.writer.add(contract.record("kind", key))
        eventually(lambda: "were dropped" in caplog.text)
        database.execute("ALTER TABLE away RENAME TO mcp_asgi_record")
    found = eventually(lambda: choice.open().find("kind", limit=9, oldest_first=True))
    assert contract.keys(found).startswith("abc")
    assert {each.levelno for each in caplog.records} == {logging.ERROR}


def test_a_newer_schema_is_refused(tmp_path):
    choice_of(url := f"sqlite:///{tmp_path / 'db'}").open().count("kind")
    with closing(sqlite3.connect(tmp_path / "db", isolation_level=None)) as database:
        database.execute("UPDATE mcp_asgi_schema SET version = 99")
    with pytest.raises(ConfigurationError, match="version 99"):
        choice_of(url).open().count("kind")


@pytest.mark.parametrize(
    ("given", "advice"),
    [("sqlite://", "a SQLite file"), ("sqlite+aiosqlite:///a", "not async"), ("a:secret", "URL")],
)
def test_a_wrong_store_names_its_fix(given, advice):
    with pytest.raises(ConfigurationError, match=advice) as error:
        choice_of(given).open()
    assert "secret" not in str(error.value)


def test_a_folder_that_cannot_be_written_names_the_fix(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.symlink("missing/folder", ".mcp-asgi")
    with pytest.raises(ConfigurationError, match=r"Pass Server\(store="):
        choice_of(None).open()
