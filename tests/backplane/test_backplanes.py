"""One contract for both backplanes, and what is particular to the embedded one."""

import itertools
import os
import secrets
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from mcp_asgi import Server
from mcp_asgi.backplane.base import PAGE, START, BackplaneError, Post
from mcp_asgi.backplane.hub import open_backplane
from mcp_asgi.backplane.sqlite import SqliteBackplane
from tests.harness import processes
from tests.harness.calls import call
from tests.harness.processes import eventually


@pytest.fixture(scope="module")
def redis():
    with processes.redis() as server:
        yield server


@pytest.fixture(params=["embedded", "redis"])
def workers(request, tmp_path):
    """Two workers' views of one backplane."""
    url = f"sqlite:///{tmp_path}/backplane"
    if request.param == "redis":
        url = request.getfixturevalue("redis").url
    name = secrets.token_hex(4)
    both = [open_backplane(url, name, "") for _ in range(2)]
    yield both
    for each in both:
        each.rest()


numbers = itertools.count(1)


def append(backplane, *posts):
    backplane.append(posts, next(numbers))


def data(entries):
    return [entry for _, entry in entries]


def test_a_log_is_read_in_order_after_a_cursor(workers):
    one, other = workers
    assert (other.read("a", START), other.end("a")) == ([], START)
    append(one, Post("a", b"1", 9), Post("b", b"x", 9), Post("a", b"\xff", 9))
    (cursor, first), (end, second) = other.read("a", START)
    assert (first, second, other.end("a")) == (b"1", b"\xff", end)
    append(one, Post("a", b"3", 9))
    assert data(other.read("a", cursor)) == [b"\xff", b"3"]


def test_a_long_log_comes_in_pages(workers):
    one, other = workers
    append(one, *(Post("a", b"%d" % n, 9) for n in range(PAGE + 1)))
    page = other.read("a", START)
    assert (len(page), data(other.read("a", page[-1][0]))) == (PAGE, [b"%d" % PAGE])


def test_concurrent_writers_lose_nothing(workers):
    def write(worker):
        for number in range(worker, 200, 2):
            append(workers[worker], Post("a", b"%d" % number, 30))

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(write, range(2)))
    assert sorted(map(int, data(workers[0].read("a", START)))) == list(range(200))


def test_records(workers):
    one, other = workers
    assert (other.get("k"), other.take("k", "a")) == ({}, None)
    one.put("k", "a", b"1", 9)
    one.put("k", "b", b"2", 9)
    one.put("k", "a", b"3", 9)
    other.put("k", "b", b"4", 9, replace=False)
    assert other.get("k") == {"a": b"3", "b": b"2"}
    with ThreadPoolExecutor(8) as pool:
        taken = list(pool.map(lambda n: workers[n % 2].take("k", "a"), range(16)))
    assert (list(filter(None, taken)), one.get("k")) == ([b"3"], {"b": b"2"})


def test_everything_expires_and_a_short_put_does_not_shorten_a_record(workers):
    one, other = workers
    append(one, Post("a", b"1", 0.1))
    one.put("brief", "a", b"1", 0.1)
    one.put("long", "a", b"1", 60)
    one.put("long", "b", b"1", 0.1)
    time.sleep(0.2)
    assert (other.read("a", START), other.get("brief"), len(other.get("long"))) == ([], {}, 2)


def test_a_brief_entry_neither_overtakes_nor_removes_others(workers):
    one, other = workers
    append(one, Post("a", b"1", 60), Post("a", b"2", 30), Post("a", b"3", 60))
    append(one, Post("a", b"4", 0.001))
    assert data(other.read("a", START))[:3] == [b"1", b"2", b"3"]


def test_writes_are_news_and_peek_follows(workers):
    one, other = workers
    assert other.news() is None
    assert other.get("k") == other.peek("k") == {}
    for name, write in (
        ("a", lambda: append(one, Post("a", b"1", 9))),
        ("k", lambda: one.put("k", "a", b"1", 9)),
        ("k", lambda: one.take("k", "a")),
    ):
        other.get("k")
        write()
        assert eventually(other.news) == {name}
        assert other.peek("k") in (None, one.get("k"))


def test_servers_with_other_names_share_nothing_in_redis(redis):
    open_backplane(redis.url, "one", "").put("k", "a", b"1", 9)
    assert open_backplane(redis.url, "another", "").get("k") == {}


@pytest.fixture
def temp(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return tmp_path


def test_the_file_is_private_and_made_only_when_needed(temp):
    mcp = Server("test")
    mcp.tool(lambda: 1, name="one")
    assert call(mcp, "one")["content"]
    assert list(temp.iterdir()) == []
    mcp.notify_tools_changed()
    assert {path.stat().st_mode & 0o777 for path in temp.rglob("*")} == {0o700, 0o600}


def test_unrelated_projects_get_other_files(temp):
    for project in ("one", "another", "one"):
        (script := temp / f"{project}.py").write_text(
            "import mcp_asgi; mcp_asgi.Server('same').notify_tools_changed()"
        )
        subprocess.run([sys.executable, script], env={"TMPDIR": str(temp)}, check=True)
    assert len(list(temp.rglob("*.sqlite3"))) == 2


@pytest.mark.parametrize("fault", ["owner", "mode", "link"])
@pytest.mark.parametrize("of", ["folder", "file"])
def test_what_someone_else_controls_is_refused(tmp_path, monkeypatch, caplog, fault, of):
    path = tmp_path / "folder/file"
    SqliteBackplane(path).put("k", "a", b"1", 9)
    target = path if of == "file" else path.parent
    if fault == "mode":
        target.chmod(0o777)
    elif fault == "link":
        target.symlink_to(target.rename(tmp_path / "moved"))
    elif os.geteuid() == 0:
        os.chown(target, 12345, -1)
    else:
        monkeypatch.setattr(os, "getuid", lambda: 12345)
    for use in (lambda b: b.get("k"), lambda b: b.put("k", "a", b"2", 9)):
        with pytest.raises(BackplaneError):
            use(SqliteBackplane(path))
    assert "belongs to another user" in caplog.text


def test_the_file_stays_bounded_and_keeps_the_newest(tmp_path, monkeypatch):
    monkeypatch.setattr("mcp_asgi.backplane.sqlite.FULL_BYTES", 2**20)
    backplane = SqliteBackplane(tmp_path / "file")
    backplane.put("secret", "key", b"kept", 3600)
    for number in range(400):
        append(backplane, Post(f"log{number}", bytes(50_000), 60))
    assert (tmp_path / "file").stat().st_size < 1.2 * 2**20
    assert (backplane.read("log0", START), len(backplane.read("log399", START))) == ([], 1)
    assert backplane.get("secret") == {"key": b"kept"}


def test_workers_meet_again_after_the_files_are_deleted(tmp_path):
    one, other = (SqliteBackplane(tmp_path / "file") for _ in range(2))
    append(one, Post("a", b"1", 9))
    cursor = other.end("a")
    for path in tmp_path.iterdir():
        path.unlink()
    append(one, Post("a", b"2", 9))
    assert data(other.read("a", cursor)) == [b"2"]


def test_files_in_use_do_not_look_old_to_a_cleaner(tmp_path):
    backplane = SqliteBackplane(tmp_path / "file")
    backplane.put("k", "a", b"1", 9)
    for path in tmp_path.iterdir():
        os.utime(path, (0, 0))
    backplane.get("k")
    assert [path.stat().st_mtime > 0 for path in tmp_path.iterdir()] == [True] * 3


def test_files_of_long_gone_projects_are_removed(tmp_path):
    old, recent = (tmp_path / f"{char * 32}.v1.sqlite3" for char in "ab")
    old.touch()
    recent.touch()
    os.utime(old, (0, 0))
    SqliteBackplane(tmp_path / "file").put("k", "a", b"1", 9)
    assert (old.exists(), recent.exists()) == (False, True)
