"""A real process, with real pipes and files."""

import json
import signal
import subprocess
import sys

import pytest

from tests.harness.processes import ROOT
from tests.harness.wire import MODERN, text
from tests.stdio.peers import APP, COMMAND, OLDER, Child, Peer

SCRIPT = """
from mcp_asgi.stdio.pipes import serve_stdio
from tests.stdio.app import mcp
print("starting")
serve_stdio(mcp, user="ann", max_line=2**20)
print("ending")
"""


@pytest.fixture(scope="module")
def child():
    with Child(OLDER, [sys.executable, "-c", SCRIPT], env={"PYTHONUNBUFFERED": ""}) as child:
        yield child
        assert child.rest() == []
        assert child.process.wait(30) == 0


def test_all_that_is_printed_goes_to_stderr(child):
    assert child.value("noisy") == "quiet"
    assert "starting\nfrom print\nfrom the descriptor\nfrom a child ''\n" in child.log


def test_the_user(child):
    assert child.value("whoami") == "ann"


def test_crlf_blank_lines_and_a_byte_order_mark(child):
    request = child.message("ping")
    child.write(b"\r\n\n \n\xef\xbb\xbf" + json.dumps(request).encode(), b"\r\n")
    assert child.next() == {"jsonrpc": "2.0", "id": request["id"], "result": {}}


@pytest.mark.parametrize("line", [b"\xff\xfe", b'{"jsonrpc":"2.0","id":0,"method":"\xff"}'])
def test_invalid_utf8_is_a_parse_error(child, line):
    child.write(line)
    assert child.next()["error"]["code"] == -32700
    assert child.value("add", a=1, b=2) == 3


def test_long_lines_pass_up_to_the_limit(child):
    long = "é\u2028\n" * 50_000
    assert child.value("echo", text=long, times=3) == long * 3
    child.send(child.tool("echo", text="x" * 3 * 2**20))
    assert child.next()["error"]["message"] == "A line is limited to 1048576 bytes."
    assert child.value("add", a=1, b=2) == 3


def test_files_and_a_last_line_with_no_end(tmp_path):
    peer = Peer(MODERN)
    requests = [peer.tool("nap", seconds=0.2), peer.tool("add", a=1, b=2)]
    (tmp_path / "in").write_text("\n".join(map(json.dumps, requests)))
    with open(tmp_path / "in") as source, open(tmp_path / "out", "w") as sink:
        subprocess.run([*COMMAND, "stdio", APP], stdin=source, stdout=sink, cwd=ROOT, check=True)
    replies = map(json.loads, (tmp_path / "out").read_text().splitlines())
    assert sorted(text(reply["result"]) for reply in replies) == ["3", "rested"]


def test_a_client_may_write_everything_before_it_reads():
    peer = Peer(MODERN)
    lines = "".join(json.dumps(peer.tool("echo", text="x" * 3000)) + "\n" for _ in range(300))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*COMMAND, "stdio", APP], cwd=ROOT, **pipes) as process:
        process.stdin.write(lines.encode())
        process.stdin.close()
        assert len(process.stdout.readlines()) == 300


def test_a_client_that_goes_away_ends_the_server_quietly():
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*COMMAND, "stdio", APP], cwd=ROOT, bufsize=0, **pipes) as process:
        process.stdin.write(json.dumps(Peer(MODERN).tool("spin")).encode() + b"\n")
        process.stdout.readline()
        process.stdout.close()
        assert process.wait(20) == 0
        assert process.stderr.read() == b""


def test_an_interrupt_ends_it_during_a_call():
    default = (
        "import signal; signal.signal(2, signal.default_int_handler); import mcp_asgi.__main__"
    )
    with Child(MODERN, [sys.executable, "-c", default, "stdio", APP]) as child:
        child.send(child.tool("spin"))
        child.until("notifications/progress")
        child.process.send_signal(signal.SIGINT)
        child.process.wait(20)
        assert "Traceback" not in child.log
