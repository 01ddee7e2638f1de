"""Start servers on a core of their own, and read what they use."""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from tests.harness import processes

CORES = sorted(os.sched_getaffinity(0))
SERVER_CORE, LOAD_CORE = CORES[-1], CORES[0]
APP = "benchmarks.apps.serve"
NODE = Path(__file__).with_name("node")


@dataclass(frozen=True)
class Setup:
    """A server process. Cases with equal setups share one."""

    library: str = "ours"  # A module of benchmarks.apps, "bare", or "typescript".
    host: str = "starlette"
    server: str = "usual"  # Or "granian", or "none" for an app that is called directly.
    mode: str = "json"  # For the peers: "json", "stream" or "sse".
    tools: int = 0
    resources: int = 0
    guarded: bool = False
    tokens: int = 0  # How many are stored.
    user_in_database: bool = False
    views: bool = False
    redis: bool = False
    upstream: bool = False
    only_for: str = ""  # Keeps a process apart, when its memory is measured.


UPSTREAM = Setup(only_for="upstream")


@contextmanager
def on_core(core):
    """Processes started inside inherit the core."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {core})
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


class Usage:
    """What a process and its descendants use, with all their threads."""

    def __init__(self, pid):
        self.pid = pid

    def family(self):
        pids = [self.pid]
        for pid in pids:
            for children in Path(f"/proc/{pid}/task").glob("*/children"):
                with suppress(OSError):  # The thread has ended.
                    pids += map(int, children.read_text().split())
        return pids

    def cpu(self):
        """In seconds. This is clock_getcpuclockid(3), since /proc counts only whole ticks."""
        return sum(time.clock_gettime(~pid << 3 | 2) for pid in self.family())

    def status(self, field):
        """A sum from /proc/PID/status, such as "Threads", or "VmRSS" in KiB."""
        texts = (Path(f"/proc/{pid}/status").read_text() for pid in self.family())
        return sum(int(text.partition(f"\n{field}:")[2].split()[0]) for text in texts)


class Servers:
    """The processes of one run. They start when first asked for."""

    def __init__(self):
        self._running = {}
        self._cleanup = ExitStack()
        # The embedded backplane's file goes here, so that no other run shares it.
        self._folder = self._cleanup.enter_context(tempfile.TemporaryDirectory())
        self._redis = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.keep_only(())
        self._cleanup.close()

    def get(self, setup, core=SERVER_CORE):
        if setup not in self._running:
            self._running[setup] = self.start(setup, core)
        return self._running[setup]

    def keep_only(self, setups):
        wanted = set(setups)
        wanted |= {UPSTREAM for each in wanted if each.upstream}
        for setup in self._running.keys() - wanted:
            self.drop(setup)

    def drop(self, setup):
        """End a server, if it runs, and return the end of its log."""
        if setup not in self._running:
            return ""
        with self._running.pop(setup) as process:
            return process.log[-2000:]

    def start(self, setup, core=SERVER_CORE):
        """Start a process that is not shared. End it with `with`."""
        env = {"BENCH_SETUP": json.dumps(asdict(setup) | self._links(setup))}
        env |= {"TMPDIR": self._folder, "FASTMCP_CHECK_FOR_UPDATES": "off"}
        with on_core(core):
            process = _start(setup, env)
        process.usage = Usage(process.popen.pid)
        process.rested, process.warmed = None, []
        return process

    def _links(self, setup):
        """Redis and a gateway's upstream share the load's core. Their CPU is not counted."""
        if setup.upstream:
            return {"upstream_at": self.get(UPSTREAM, LOAD_CORE).url + "/mcp"}
        if setup.redis and self._redis is None:
            with on_core(LOAD_CORE):
                self._redis = self._cleanup.enter_context(processes.redis())
        return {"redis_url": self._redis.url} if setup.redis else {}


def _start(setup, env):
    if setup.library == "typescript":
        port = processes.free_port()
        return processes.Process(["node", NODE / "server.js", str(port)], port)
    if setup.host == "stdio":
        return Piped(["mcp_asgi", "stdio", f"{APP}:mcp"] if setup.library == "ours" else [APP], env)
    if setup.server == "none":
        return Piped(["benchmarks.other_urls"], env)
    if setup.server == "granian":
        server, options = "granian", "--loop uvloop"
    elif processes.SERVERS[setup.host] == "uvicorn":
        server, options = "uvicorn", "--loop uvloop --http httptools --timeout-keep-alive 60"
    else:
        server, options = "sync", "--threads 8 --keep-alive 60"
    return processes.serve(server, f"{APP}:app", "--log-level=warning", *options.split(), env=env)


class Piped:
    """A process that is driven through its standard input."""

    log = ""  # Its errors go straight to ours.

    def __init__(self, module, env):
        self.popen = subprocess.Popen(
            [sys.executable, "-m", *module],
            env=os.environ | env,
            cwd=processes.ROOT,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.popen.kill()
        self.popen.communicate()
