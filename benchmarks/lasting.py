"""Measures of what lasts: open streams, memory over time, and rest. Each starts a new process."""

import asyncio
import random
import time
from contextlib import AsyncExitStack
from dataclasses import dataclass

from benchmarks import work
from benchmarks.apps.offer import NEWS
from benchmarks.client import Client
from benchmarks.load import Wrk, p99, run
from benchmarks.work import MODERN, WrongAnswer

AT_ONCE = 16
AT_MOST_SECONDS = 600


async def repeat(count, action):
    turns = iter(range(count))

    async def worker():
        for _ in turns:
            await action()

    await asyncio.gather(*(worker() for _ in range(AT_ONCE)))


class Listeners(AsyncExitStack):
    """Clients that each hold a stream open."""

    def __init__(self, server, era=MODERN):
        super().__init__()
        self._server, self._era = server, era
        self.streams = []

    async def add(self, count):
        await repeat(count, self._add_one)

    async def _add_one(self):
        one = await self.enter_async_context(Client(self._server.port, self._era))
        self.streams.append(await one.listen())

    def check_open(self):
        if ended := sum(stream.done for stream in self.streams):
            raise WrongAnswer(f"{ended} of {len(self.streams)} streams ended early.")


@dataclass(frozen=True)
class Lasting:
    count: int
    era: str = MODERN

    def __call__(self, servers, setup, seconds, scale):
        with servers.start(setup) as server:
            count = max(10, int(self.count * scale))
            return run(self.measure(server, count, seconds), AT_MOST_SECONDS)


class IdleStreams(Lasting):
    async def measure(self, server, count, seconds):
        first = min(50, count // 2)  # These pay for what is set up once.
        async with Listeners(server, self.era) as listeners:
            await listeners.add(first)
            before = server.usage.status("VmRSS")
            await listeners.add(count - first)
            await asyncio.sleep(0.5)
            listeners.check_open()
            each = (server.usage.status("VmRSS") - before) / (count - first)
            return {"kib_each": each, "threads": server.usage.status("Threads")}


class Rest(Lasting):
    """The CPU of a process that has done some work, and now only holds its streams."""

    def __call__(self, servers, setup, seconds, scale):
        with servers.start(setup) as server:
            return run(self.measure(server, self.count, seconds), seconds)

    async def measure(self, server, count, seconds):
        async with Listeners(server) as listeners, Client(server.port) as one:
            for each in (work.add(), work.add("add"), work.ANNOUNCE):
                await one.do(each)
            await listeners.add(count)
            await asyncio.sleep(1)
            before = server.usage.cpu()
            await asyncio.sleep(seconds)
            listeners.check_open()
            return {"cpu_percent": (server.usage.cpu() - before) / seconds * 100}


class Abandon(Lasting):
    """Clients that connect, open a stream and vanish."""

    async def measure(self, server, count, seconds):
        async def visit():
            async with Client(server.port, self.era) as one:
                await one.listen()

        async def memory_after(visits):
            await repeat(visits, visit)
            await asyncio.sleep(1)
            return server.usage.status("VmRSS")

        before = await memory_after(count // 10)
        return {"growth_mib": (await memory_after(count - count // 10) - before) / 1024}


@dataclass(frozen=True)
class ManyCalls:
    count: int
    load: Wrk

    def __call__(self, servers, setup, seconds, scale):
        count = max(5000, int(self.count * scale))
        with servers.start(setup) as server:
            self.load.measure(server, AT_MOST_SECONDS, count // 10)
            before = server.usage.status("VmRSS")
            self.load.measure(server, AT_MOST_SECONDS, count - count // 10)
            return {"growth_mib": (server.usage.status("VmRSS") - before) / 1024}


@dataclass(frozen=True)
class FanOut:
    """From asking one worker to notify, until each listener on another has the news."""

    count: int

    def __call__(self, servers, setup, seconds, scale):
        with servers.start(setup) as sender:
            count = max(10, int(self.count * scale))
            return run(self._measure(sender, servers.get(setup), count, seconds), seconds + 30)

    async def _measure(self, sender, receiver, count, seconds):
        async with Listeners(receiver) as listeners, Client(sender.port) as one:
            await listeners.add(count)
            await self._announce(one, listeners)  # The sender connects to the backplane.
            delays, deadline = [], time.perf_counter() + seconds
            while time.perf_counter() < deadline:
                # Long enough for a backplane that polls to slow down, and out of step with it.
                await asyncio.sleep(random.uniform(0.25, 0.3))
                delays += await self._announce(one, listeners)
        return {"p99_ms": p99(delays) * 1e3}

    async def _announce(self, one, listeners):
        start = time.perf_counter()
        await one.do(work.ANNOUNCE)
        for stream in listeners.streams:
            news = await stream.next() or b""
            if b"notifications/resources/updated" not in news or NEWS.encode() not in news:
                raise WrongAnswer(f"Expected a notification, and got {news}")
        return [stream.heard_at - start for stream in listeners.streams]
