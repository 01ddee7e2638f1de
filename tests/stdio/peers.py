"""The client's end of a connection, to a child process or to `serve` on a thread."""

import asyncio
import itertools
import json
import os
import queue
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor

from mcp_asgi import Transport, serve
from tests.harness.processes import ROOT
from tests.harness.wire import CAPABILITIES, META, MODERN

OLDER = "2025-11-25"
ERAS = (MODERN, OLDER)
COMMAND = [sys.executable, "-m", "mcp_asgi"]
APP = "tests.stdio.app:mcp"


class Peer:
    def __init__(self, era):
        self.era = era
        self.inbox = queue.Queue()
        self.heard = []
        self._ids = itertools.count(1)

    def __enter__(self):
        if self.era not in (MODERN, None):
            self.ask("initialize", protocolVersion=self.era, capabilities=CAPABILITIES)
            self.notify("notifications/initialized")
        return self

    def message(self, method, /, **params):
        params["_meta"] = {"progressToken": "p"}
        if self.era == MODERN:
            params["_meta"] |= {
                META + "protocolVersion": MODERN,
                META + "clientCapabilities": CAPABILITIES,
                META + "logLevel": "info",
            }
        return {"jsonrpc": "2.0", "id": next(self._ids), "method": method, "params": params}

    def tool(self, name, /, **arguments):
        return self.message("tools/call", name=name, arguments=arguments)

    def send(self, *messages):
        for message in messages:
            self.write(json.dumps(message).encode())
        return messages[0].get("id") if isinstance(messages[0], dict) else None

    def notify(self, method, **params):
        self.send({"jsonrpc": "2.0", "method": method, "params": params})

    def cancel(self, id):
        self.notify("notifications/cancelled", requestId=id)

    def next(self):
        line = self.inbox.get(timeout=30)
        return line and json.loads(line)

    def until(self, wanted):
        """Return the response with this id, or the next message with this method."""
        while True:
            message = self.next()
            assert message is not None, f"the connection ended before {wanted}"
            if message.get("method", message.get("id")) == wanted:
                return message
            self.heard.append(message)

    def ask(self, method, /, **params):
        return self.until(self.send(self.message(method, **params)))

    def call(self, name, /, **arguments):
        return self.until(self.send(self.tool(name, **arguments)))["result"]

    def value(self, name, /, **arguments):
        result = self.call(name, **arguments)
        assert not result.get("isError"), result
        data = result.get("structuredContent")
        return data.get("result", data) if data else "".join(b["text"] for b in result["content"])

    def rest(self):
        """Say that there is no more, and return all that still comes."""
        self.end()
        return list(iter(self.next, None))


class Child(Peer):
    def __init__(self, era, command=(*COMMAND, "stdio", APP), cwd=ROOT, env=None):
        super().__init__(era)
        self._log = tempfile.TemporaryFile("ab+")  # noqa: SIM115
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": self._log}
        self.process = subprocess.Popen(command, cwd=cwd, env=os.environ | (env or {}), **pipes)
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self):
        with self.process.stdout as lines:
            for line in lines:
                self.inbox.put(line)
        self.inbox.put(None)

    def write(self, data, ending=b"\n"):
        self.process.stdin.write(data + ending)
        self.process.stdin.flush()

    def end(self):
        self.process.stdin.close()

    @property
    def log(self):
        return os.pread(self._log.fileno(), 2**24, 0).decode()

    def __exit__(self, *_):
        self.end()
        self.process.kill()
        self.process.wait()
        self._log.close()


class Memory(Peer):
    """An exception given to `write` is raised from `receive`."""

    def __init__(self, era, server, **options):
        super().__init__(era)
        self.events, self.received = [], 0
        self.reading = threading.Event()
        self.reading.set()
        self.send_error = None
        self._outgoing = queue.Queue()
        self._threads = ThreadPoolExecutor(1)
        self.served = self._threads.submit(asyncio.run, serve(server, _End(self), **options))

    def write(self, data):
        self._outgoing.put(data)

    def end(self):
        self.write(None)

    def __exit__(self, *_):
        self.reading.set()
        self.write(ConnectionResetError())
        self._threads.shutdown()


class _End(Transport):
    def __init__(self, peer):
        self._peer = peer

    async def start(self):
        self._peer.events.append("start")

    async def receive(self):
        while self._peer._outgoing.empty():
            await asyncio.sleep(0.001)
        self._peer.received += 1
        if isinstance(data := self._peer._outgoing.get(), Exception):
            raise data
        return data

    async def send(self, message):
        while not self._peer.reading.is_set():
            await asyncio.sleep(0.001)
        if self._peer.send_error:
            raise self._peer.send_error
        self._peer.inbox.put(message)

    async def close(self, error):
        self._peer.events.append(error)
        self._peer.inbox.put(None)
