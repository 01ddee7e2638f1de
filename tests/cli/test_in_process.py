"""`list` and `call` on an app or a server in this process, with files both ways."""

import json
import os
import signal
import subprocess
import time

import pytest

from tests.cli.app import events
from tests.harness.processes import ROOT
from tests.stdio.peers import APP, COMMAND

ASGI, SERVER = "tests.cli.app:app", "tests.cli.app:mcp"
KEY = "--header=Authorization: Bearer key"


@pytest.fixture
def call(command, tmp_path, monkeypatch):
    """Call a tool of the app, in an empty folder."""
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    return lambda *words, **options: command("call", ASGI, KEY, *words, **options)


def saved(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def test_a_call_goes_through_the_apps_whole_stack(call):
    done = call("whoami", "--header=Host: acme.example")
    assert (done.exit_code, done.stdout) == (0, "ann acme.example open\n")
    assert "debugging" in done.stderr
    assert events == ["started", "background", "stopped"]


def test_list_at_another_path(command):
    done = command("list", ASGI, "--path=/t/red/mcp")
    assert "cover?: @file" in done.stdout


def test_progress_arrives_while_the_tool_runs(call):
    done = call("watched", "--timeout=10")
    assert done.exit_code == 0 and "1/2 halfway" in done.stderr


def test_a_timeout_cancels_the_tool(call):
    done = call("hang", "--timeout=0.5")
    assert done.exit_code == 1 and events == ["started", "cancelled", "stopped"]


def test_a_mistyped_answer_is_asked_again(call):
    done = call("order", input="two\n2\nXL\nM\n\n")
    assert done.stdout == "2 M none\n" and "not a valid integer" in done.stderr


def test_files_as_arguments(call, tmp_path):
    (tmp_path / "a.png").write_bytes(b"\x00\xff")
    (tmp_path / "é=@.txt").write_bytes(b"")
    words = ("files=@../a.png", "files=@../é=@.txt", "cover=@../a.png", "note=@ann")
    png = "a.png:image/png:00ff"
    assert call("describe", *words).stdout == f"@ann {png} é=@.txt:text/plain: {png}\n"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["cover=@absent"], "Cannot read absent: No such file"),
        (["cover=a.png"], "Write cover=@a.png"),
        ([f"cover=@{__file__}"] * 2, "given twice"),
        (["--output=absent/a"], "there is no folder absent"),
        (["--output=absent/"], "there is no folder absent"),
        (["--output=-", "--json"], "both write"),
    ],
)
def test_after_a_mistake_the_tool_does_not_run(call, words, message):
    events.clear()
    done = call("describe", *words)
    assert done.exit_code == 2 and message in done.stderr and "described" not in events


@pytest.mark.parametrize(
    ("uri", "name"),
    [
        ("file:///M%C3%A4rz%202026.pdf", "März 2026.pdf"),
        ("file:///..%2F..%2Fup.pdf", "up.pdf"),
        ("file:///a/..%5Cup.pdf", "up.pdf"),
        ("file:///.profile", "profile.pdf"),
        ("file:///..", "file.pdf"),
        ("file:///" + "x" * 300 + ".pdf", "x" * 196 + ".pdf"),
    ],
)
def test_a_servers_name_never_chooses_the_folder(call, tmp_path, uri, name):
    assert call("named", f"uri={uri}", "--output=.").exit_code == 0
    assert saved(tmp_path) == {f"here/{name}": b"\x00\xff"}


def test_a_servers_name_replaces_nothing(call, tmp_path):
    (tmp_path / "here/a.csv").write_text("mine")
    done = call("several", "--output=.")
    assert done.stdout == "Here they are.\n" and "Saved a-2.csv" in done.stderr
    expected = {"a.csv": b"mine", "a-2.csv": "é\r\n".encode(), "image.png": b"\x89PNG"}
    assert saved(tmp_path / "here") == expected


def test_output_to_a_named_file(call, tmp_path):
    call("describe", "note=a\x1bb", "--output=out")
    assert call("fail", "--output=out").exit_code == 1
    assert saved(tmp_path) == {"here/out": b"a\x1bb"}
    done = call("several", "--output=out", "--json")
    assert len(json.loads(done.stdout)["content"]) == 3
    assert saved(tmp_path) == {"here/out": "é\r\n".encode(), "here/out-2": b"\x89PNG"}
    assert call("named", "uri=a:b", "--output=-").stdout_bytes == b"\x00\xff"


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (["list", ASGI], 1, "wants a login (401)"),
        (["list", ASGI, "--path=nothing"], 1, "(HTTP 404). The path was /nothing"),
        (["list", "tests.cli.app:broken"], 1, "The database is down."),
        (["list", SERVER, KEY], 2, "--header goes with"),
        (["list", SERVER, "--path=/mcp"], 2, "--path goes with"),
        (["serve", ASGI], 2, "is an ASGI app"),
        (["call", APP, "guarded"], 1, "needs a logged-in user"),
    ],
)
def test_failures_are_named(command, words, status, message):
    done = command(*words)
    assert done.exit_code == status and message in done.stderr


def test_accents_under_an_ascii_locale():
    env = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    output = subprocess.check_output([*COMMAND, "call", APP, "echo", "text=é"], cwd=ROOT, env=env)
    assert output.decode() == "é\n"
    assert (
        "Très lent"
        in subprocess.check_output([*COMMAND, "list", SERVER], cwd=ROOT, env=env).decode()
    )


@pytest.mark.extra
def test_a_timeout_ends_a_tool_that_cannot_be_interrupted():
    words = [*COMMAND, "call", ASGI, "stuck", KEY, "--timeout=1"]
    done = subprocess.run(words, cwd=ROOT, capture_output=True, timeout=30)
    assert done.returncode == 1 and b"did not stop" in done.stderr


@pytest.mark.parametrize(("tool", "status"), [("spin", 130), ("delete", 1)])
def test_ctrl_c_ends_a_call_or_dismisses_its_question(tool, status):
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*COMMAND, "call", APP, tool], cwd=ROOT, **pipes) as process:
        process.stderr.readline()
        time.sleep(0.5)  # Python misses a signal that comes just as it starts to read input.
        process.send_signal(signal.SIGINT)
        assert process.wait(10) == status and b"Traceback" not in process.stderr.read()
