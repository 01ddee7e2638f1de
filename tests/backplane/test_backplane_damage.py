"""The embedded backplane mends itself when its files are deleted or emptied."""

import itertools
import multiprocessing.connection
import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing

import pytest

from mcp_asgi.backplane.base import START, BackplaneError, Post
from mcp_asgi.backplane.sqlite import SqliteBackplane, default_path
from tests.harness.matrix import extra

FILES = {"main": "", "wal": "-wal", "shm": "-shm"}
SUBSETS = ["+".join(names) for n in (1, 2, 3) for names in itertools.combinations(FILES, n)]
HISTORIES = [3, 3000]
KEPT = {"first": b"1", "last": b"1"}

every_damage = pytest.mark.parametrize(
    ("which", "how"), list(itertools.product(SUBSETS, ["deleted", "emptied"]))
)

# A worker starts in milliseconds when it is forked, but pytest may have threads. So a small
# process of our own does the forking, and each worker connects back to take commands.
LAUNCHER = """
import os, signal, sys
from multiprocessing.connection import Client
from pathlib import Path
from mcp_asgi.backplane.sqlite import SqliteBackplane

def serve(address, path):
    pipe, backplane = Client(address), SqliteBackplane(Path(path))
    while (command := pipe.recv()) != "kill":
        try:
            pipe.send(getattr(backplane, command[0])(*command[1]))
        except Exception as error:
            pipe.send(repr(error))
    os._exit(0)

signal.signal(signal.SIGCHLD, signal.SIG_IGN)
for line in sys.stdin:
    if not os.fork():
        try:
            serve(sys.argv[1], line.strip())
        finally:
            os._exit(0)
"""


class Worker:
    """A backplane in another process, which ends without closing its files."""

    def __init__(self, pipe):
        self.pipe = pipe

    def __getattr__(self, method):
        return lambda *args: self.begin(method, *args).result()

    def begin(self, method, *args):
        self.pipe.send((method, args))
        return self

    def result(self):
        assert self.pipe.poll(20)
        result = self.pipe.recv()
        assert "Error" not in str(result)
        return result

    def kill(self):
        self.pipe.send("kill")
        with pytest.raises(EOFError):
            self.pipe.recv()


@pytest.fixture(scope="module")
def launch():
    with multiprocessing.connection.Listener() as listener:
        command = [sys.executable, "-c", LAUNCHER, listener.address]
        with subprocess.Popen(command, stdin=subprocess.PIPE, text=True) as launcher:

            def launch(path):
                print(path, file=launcher.stdin, flush=True)
                return Worker(listener.accept())

            yield launch


@pytest.fixture
def path(tmp_path):
    return tmp_path / "backplane"


@pytest.fixture
def start(launch, path):
    workers = []
    yield lambda: workers.append(launch(path)) or workers[-1]
    for worker in workers:
        worker.pipe.close()


@pytest.fixture(scope="module")
def histories(launch, tmp_path_factory):
    """The files that a killed worker leaves after so many writes, each in a folder."""
    folders = {}
    for writes in HISTORIES:
        folders[writes] = tmp_path_factory.mktemp("history")
        worker = launch(folders[writes] / "backplane")
        worker.put("record", "first", b"1", 600)
        for _ in range(writes):
            post(worker, b"old" * 30)
        worker.kill()
        worker.pipe.close()
    return folders


@pytest.fixture(params=[extra(3), 3000])
def history(request, histories, tmp_path):
    shutil.copytree(histories[request.param], tmp_path, dirs_exist_ok=True)
    return request.param


def post(backplane, data):
    backplane.append([Post("log", data, 600)], 1)


def read(backplane, cursor):
    return [data for _, data in backplane.read("log", cursor)]


def damage(path, which, how):
    for name in which.split("+"):
        file = f"{path}{FILES[name]}"
        os.unlink(file) if how == "deleted" else os.truncate(file, 0)


def start_in_use(start):
    worker = start()
    worker.put("record", "last", b"1", 600)
    post(worker, b"before")
    assert worker.peek("record") == KEPT
    return worker


def assert_in_touch(workers, cursor):
    sent = [b"%d" % number for number in range(len(workers))]
    for worker, data in zip(workers, sent, strict=True):
        worker.begin("append", [Post("log", data, 600)], 1)
    for worker in workers:
        worker.result()
    assert [sorted(read(worker, cursor)) for worker in workers] == [sent] * len(workers)


@every_damage
@pytest.mark.parametrize("first_to_notice", ["newcomer", "all"])
def test_damage_while_workers_run(history, start, path, which, how, first_to_notice):
    writer, listener, newcomer = start_in_use(start), start(), start()
    cursor = listener.end("log")
    assert listener.news() is None
    damage(path, which, how)
    if first_to_notice == "newcomer":
        newcomer.put("session", "ended", b"1", 600)
        assert writer.peek("session") == {"ended": b"1"}
    assert_in_touch([writer, listener, newcomer], cursor)
    assert listener.news() is None
    post(newcomer, b"later")
    assert listener.news() == {"log"}
    assert writer.get("record") == (KEPT if which == "shm" else {})


@every_damage
def test_damage_between_restarts(history, start, path, which, how):
    old = start_in_use(start)
    cursor = old.end("log")
    old.kill()
    damage(path, which, how)
    workers = [start(), start()]
    assert_in_touch(workers, cursor)
    expected = KEPT if which == "shm" else {}
    if (which, how, history) == ("wal+shm", "deleted", 3000):
        expected = {"first": b"1"}  # This looks like a clean stop, so the last checkpoint stands.
    assert workers[0].get("record") == expected


@every_damage
def test_a_reader_gets_no_error_and_does_not_create_the_file(history, start, path, which, how):
    worker = start_in_use(start)
    damage(path, which, how)
    assert worker.peek("record") in (KEPT, {})
    assert worker.get("record") == (KEPT if which == "shm" else {})
    assert path.exists() == (which == "shm")


@pytest.mark.parametrize("ending", ["", "os.fork() or os._exit(0); os.wait()"])
@pytest.mark.parametrize(("which", "expected"), [("shm", {"a": b"1"}), ("main", {})])
def test_a_worker_exits_or_forks_with_an_emptied_file(path, which, expected, ending):
    script = (
        "import os, pathlib, sys\n"
        "from mcp_asgi.backplane.sqlite import SqliteBackplane\n"
        "backplane = SqliteBackplane(pathlib.Path(sys.argv[1]))\n"
        "backplane.put('k', 'a', b'1', 60)\n"
        f"os.truncate(sys.argv[1] + {FILES[which]!r}, 0)\n{ending}"
    )
    subprocess.run([sys.executable, "-c", script, path], check=True, capture_output=True)
    assert SqliteBackplane(path).get("k") == expected


@pytest.mark.parametrize("moment", ["before the commit", "after the commit"])
def test_a_write_that_a_rebuild_overtakes_is_made_once(start, path, monkeypatch, moment):
    backplane, other = SqliteBackplane(path), start()
    post(backplane, b"before")
    check, calls = backplane._writer.require_intact, itertools.count()

    def check_with_a_rebuild(quick=False):
        call = next(calls)
        if call == 0:
            check(quick)
        if call == (0 if moment == "before the commit" else 1):
            damage(path, "shm", "deleted")
            other.get("record")
        if call > 0:
            check(quick)

    monkeypatch.setattr(backplane._writer, "require_intact", check_with_a_rebuild)
    post(backplane, b"once")
    assert read(other, START) == [b"before", b"once"]


def test_side_files_that_another_program_made_anew_are_noticed(start, path):
    worker = start()
    post(worker, b"before")
    cursor = worker.end("log")
    damage(path, "wal+shm", "deleted")
    with closing(sqlite3.connect(path, isolation_level=None)) as other:
        other.execute("INSERT INTO records VALUES ('k', 'a', 0, '')")
        # A newcomer finds nothing wrong. What it writes before the old worker notices is discarded
        # with the files, so the order is fixed here.
        newcomer = start()
        newcomer.get("k")
        worker.get("k")
        assert_in_touch([worker, newcomer], cursor)


@pytest.mark.parametrize("mode", ["PASSIVE", "TRUNCATE"])
def test_emptying_a_log_after_a_checkpoint_loses_nothing(start, path, mode):
    worker = start()
    worker.put("k", "a", b"1", 600)
    with closing(sqlite3.connect(path)) as other:
        other.execute(f"PRAGMA wal_checkpoint({mode})")
    damage(path, "wal", "emptied")
    assert start().get("k") == worker.get("k") == {"a": b"1"}


@pytest.mark.parametrize("kept_bytes", [4096, 8192])
def test_a_corrupt_file_is_rebuilt(path, kept_bytes):
    SqliteBackplane(path).put("k", "a", b"1", 600)
    contents = path.read_bytes()
    path.write_bytes(contents[:kept_bytes].ljust(len(contents) if kept_bytes > 4096 else 0, b"\0"))
    backplane = SqliteBackplane(path)
    backplane.put("k", "b", b"2", 600)
    assert backplane.get("k") == {"b": b"2"}


def test_anything_under_the_default_name_is_replaced(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    path = default_path("project")
    path.parent.mkdir(mode=0o700)
    path.touch(mode=0o600)
    path.write_bytes(bytes(8192))
    post(SqliteBackplane(path), b"1")
    assert read(SqliteBackplane(path), START) == [b"1"]


@pytest.mark.parametrize(
    "contents",
    [
        b"Notes that are not a database.\n" * 200,
        bytes(8192),
        "CREATE TABLE orders (id); INSERT INTO orders VALUES (1)",
        "PRAGMA journal_mode = WAL; CREATE TABLE orders (id)",
        "CREATE TABLE entries (expires); CREATE TABLE records (expires);"
        "INSERT INTO entries VALUES (1)",
    ],
    ids=["text", "zeros", "tables", "tables with a log", "tables with our names"],
)
@pytest.mark.parametrize("leftovers", [False, True])
def test_a_named_file_that_is_not_ours_is_left_alone(histories, path, caplog, contents, leftovers):
    path.touch(mode=0o600)
    if isinstance(contents, bytes):
        path.write_bytes(contents)
    else:
        with closing(sqlite3.connect(path)) as database:
            database.executescript(contents)
    for suffix in ("-wal", "-shm") if leftovers else ():
        shutil.copy(histories[3] / f"backplane{suffix}", path.parent)
    before = {file: file.read_bytes() for file in path.parent.iterdir()}
    for use in (lambda b: b.peek("k"), lambda b: b.put("k", "a", b"1", 9)):
        with pytest.raises(BackplaneError):
            use(SqliteBackplane(path))
    assert {file: file.read_bytes() for file in path.parent.iterdir()} == before
    assert "something other than a backplane" in caplog.text


def test_a_named_database_with_its_tables_still_in_the_log_is_left_alone(start, path):
    path.touch(mode=0o600)
    with closing(sqlite3.connect(path)) as database:
        database.executescript("PRAGMA journal_mode = WAL; CREATE TABLE orders AS SELECT 1")
        damage(path, "shm", "deleted")
        worker = start().begin("put", "k", "a", b"1", 9)
        assert "BackplaneError" in worker.pipe.recv()
    with closing(sqlite3.connect(path)) as database:
        assert database.execute("SELECT * FROM orders").fetchall() == [(1,)]
