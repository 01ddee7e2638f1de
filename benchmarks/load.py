"""Ways to keep a server busy. Each is called for one round, and returns that round's figures."""

import asyncio
import math
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import uvloop
from msgspec import json

from benchmarks import client
from benchmarks.client import FIRST_ID, Client, Refused
from benchmarks.servers import SERVER_CORE, on_core
from benchmarks.work import Work, WrongAnswer, add

PATIENCE = 30  # Seconds to wait for an answer.
JIT_REQUESTS, JIT_SECONDS = 60_000, 4


def run(coroutine, seconds=0):
    return uvloop.run(asyncio.wait_for(coroutine, seconds + PATIENCE))


def p99(values):
    return sorted(values)[math.ceil(len(values) * 0.99) - 1]


def figures(cpu, count, elapsed, slowest):
    return {"cpu_us": cpu / count * 1e6, "per_second": count / elapsed, "p99_ms": slowest * 1e3}


@dataclass(frozen=True)
class Load:
    work: Work
    connections: int = 16
    settle: float = 0  # Seconds after a round in which the server's CPU time still counts.

    def __call__(self, servers, setup, seconds, scale):
        server = servers.get(setup)
        if server.rested is None:
            run(self._first_request(server))
            server.rested = server.usage.status("VmRSS")
        if setup.library == "typescript" and self not in server.warmed:
            self._warm_up_jit(server)
        found = self.measure(server, seconds)
        if setup.only_for:
            found["peak_mib"] = (server.usage.status("VmHWM") - server.rested) / 1024
        return found

    def _warm_up_jit(self, server):
        """Node's compiler takes tens of thousands of requests to reach its full speed."""
        if not server.warmed:
            Wrk(add()).measure(server, PATIENCE, JIT_REQUESTS)
        self.measure(server, JIT_SECONDS)
        server.warmed.append(self)

    async def _first_request(self, server):
        """Wait until the worker is up. A guarded one must refuse a stranger."""
        try:
            async with Client(server.port) as stranger:
                await stranger.post(client.message(client.MODERN, 1, "server/discover", {}))
        except Refused:
            return
        if self.work.headers:
            raise WrongAnswer("The guard let in a request without a token.")

    def client(self, server):
        return Client(server.port, self.work.era, self.work.headers)


class Wrk(Load):
    """One request, over and over."""

    def measure(self, server, seconds, count=10**9):
        with tempfile.TemporaryDirectory() as folder:
            paths = [Path(folder, "request"), Path(folder, "answer")]
            for path, data in zip(paths, run(self.sample(server)), strict=True):
                path.write_bytes(data)
            command = ["wrk", "-t1", f"-c{self.connections}", f"-d{int(seconds) + PATIENCE}"]
            command += ["--timeout", str(PATIENCE), "-s", Path(__file__).with_name("check.lua")]
            command += [server.url, "--", *paths, *map(str, (FIRST_ID, seconds, count))]
            before = server.usage.cpu()
            output = subprocess.check_output(command, text=True, errors="replace")
            time.sleep(self.settle)
            cpu = server.usage.cpu() - before
        *numbers, example = output.partition("\nRESULT ")[2].split(" ", 5)
        sent, answered, wrong, elapsed, slowest = map(float, numbers)
        if wrong or answered < sent or not answered:
            lost = sent - answered
            raise WrongAnswer(f"Of {sent:g} answers, {wrong:g} wrong and {lost:g} lost. {example}")
        return figures(cpu, answered, elapsed, slowest / 1e6)

    async def sample(self, server):
        """Return the request's bytes, and an answer to it that has been checked in full."""
        async with self.client(server) as one:
            await one.do(self.work)
            request = one.encode("POST", "/mcp", client.request(self.work, FIRST_ID))
            return request, b"\n".join(one.payloads)


class Dialogue(Load):
    """Work that takes several requests, each of which depends on the last answer."""

    def measure(self, server, seconds):
        return run(self._measure(server, seconds), seconds)

    async def _measure(self, server, seconds):
        ready, times = asyncio.Barrier(self.connections + 1), []

        async def talk():
            async with self.client(server) as one:
                await ready.wait()
                deadline = time.perf_counter() + seconds
                while (start := time.perf_counter()) < deadline:
                    await one.do(self.work)
                    times.append(time.perf_counter() - start)
                await ready.wait()

        async def watch():
            await ready.wait()  # So the handshakes are not counted.
            cpu, start = server.usage.cpu(), time.perf_counter()
            await ready.wait()
            elapsed = time.perf_counter() - start
            return figures(server.usage.cpu() - cpu, len(times), elapsed, p99(times))

        return (await asyncio.gather(watch(), *(talk() for _ in range(self.connections))))[0]


@dataclass(frozen=True)
class Stdio:
    """Round trips over a pipe, one at a time."""

    work: Work

    def __call__(self, servers, setup, seconds, scale):
        server = servers.get(setup)
        self._trip(server.popen, 0)  # It may still be starting.
        cpu, began, times = server.usage.cpu(), time.perf_counter(), []
        while (start := time.perf_counter()) < began + seconds:
            self._trip(server.popen, len(times) + 1)
            times.append(time.perf_counter() - start)
        return figures(server.usage.cpu() - cpu, len(times), start - began, p99(times))

    def _trip(self, popen, id):
        popen.stdin.write(json.encode(client.request(self.work, id)) + b"\n")
        popen.stdin.flush()
        if not (line := popen.stdout.readline()):
            raise WrongAnswer("The server exited.")
        self.work.check(client.result_of(json.decode(line), id))


def other_url(servers, setup, seconds, scale):
    popen = servers.get(setup).popen
    popen.stdin.write(b"%f\n" % seconds)
    popen.stdin.flush()
    if not (line := popen.stdout.readline()):
        raise WrongAnswer("The app exited.")
    return {"cpu_us": float(line)}


_IMPORTS = {
    "ours": "from mcp_asgi import Server",
    "sdk": "from mcp.server.mcpserver import MCPServer as Server",
    "fast": "from fastmcp import FastMCP as Server",
}
_DEFINE = """
import time
start = time.process_time()
{}
@Server("bench").tool()
def add(a: int, b: int) -> int:
    return a + b
print(time.process_time() - start)
"""


def importing(servers, setup, seconds, scale):
    """Import a library and define one tool, in a new interpreter, whose own start is left out."""
    with on_core(SERVER_CORE):
        code = _DEFINE.format(_IMPORTS[setup.library])
        return {"cpu_ms": float(subprocess.check_output([sys.executable, "-c", code])) * 1e3}
