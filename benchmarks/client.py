"""A lean client for what wrk cannot do: handshakes, questions and streams by the thousand."""

import asyncio
import itertools
import socket
import struct
import time

import httptools
from msgspec import json

from benchmarks.apps.offer import NEWS
from benchmarks.work import MODERN, SSE, WrongAnswer, brief

META = "io.modelcontextprotocol/"
CAPABILITIES = {"elicitation": {"form": {}}}
YES = {"action": "accept", "content": {"yes": True}}
FIRST_ID = 7_700_000_000  # Ids are all as long, and unlike anything else in an answer.


def request(work, id, **more):
    params = work.params | more
    meta = {"progressToken": id} if work.progress else {}
    return message(work.era, id, work.method, params, meta)


def message(era, id, method, params, meta=None):
    if era == MODERN:
        meta = {META + "protocolVersion": era, META + "clientCapabilities": CAPABILITIES} | (
            meta or {}
        )
    params = params | ({"_meta": meta} if meta else {})
    return {"jsonrpc": "2.0", "id": id, "method": method, "params": params}


def handshake(era):
    info = {"name": "benchmark", "version": "1"}
    params = {"protocolVersion": era, "capabilities": CAPABILITIES, "clientInfo": info}
    return message(era, 0, "initialize", params)


def result_of(reply, id):
    if reply.get("id") != id or "result" not in reply:
        raise WrongAnswer(f"Expected the result of request {id}, and got {brief(reply)}")
    return reply["result"]


class Connection(asyncio.Protocol):
    """One HTTP connection. A response is a queue of payloads: its events' data, or its body."""

    def connection_made(self, transport):
        self.transport = transport
        self.open = True
        self._parser = httptools.HttpResponseParser(self)

    async def send(self, data):
        self.headers, self._body, self.done = {}, bytearray(), False
        self._payloads = asyncio.Queue()
        self.transport.write(data)
        if await self._payloads.get() is None:
            raise WrongAnswer("The server hung up.")
        if self.status >= 300:
            raise Refused(f"HTTP {self.status}: {brief(await self.next())}")

    async def next(self):
        """The next payload, or None at the end."""
        return await self._payloads.get()

    async def drain(self):
        while not self.done:
            await self.next()

    def data_received(self, data):
        self.heard_at = time.perf_counter()
        self._parser.feed_data(data)

    def on_header(self, name, value):
        self.headers[name.decode().lower()] = value.decode()

    def on_headers_complete(self):
        self.status = self._parser.get_status_code()
        self._events = self.headers.get("content-type", "").startswith("text/event-stream")
        self._payloads.put_nowait(b"")

    def on_body(self, data):
        self._body += data
        if self._events:
            *lines, self._body = self._body.split(b"\n")
            for line in lines:
                if line.startswith(b"data:") and (payload := line[5:].strip()):
                    self._payloads.put_nowait(bytes(payload))

    def on_message_complete(self):
        if not self._events:
            self._payloads.put_nowait(bytes(self._body))
        self._end()

    def connection_lost(self, error):
        self.open = False
        self._end()

    def _end(self):
        self.done = True
        if hasattr(self, "_payloads"):
            self._payloads.put_nowait(None)

    def abort(self):
        """Reset the connection, which leaves no port waiting to be used again."""
        if self.open and not self.transport.is_closing():
            linger = (socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.transport.get_extra_info("socket").setsockopt(*linger)
            self.transport.abort()


class Refused(WrongAnswer):
    pass


class Client:
    """One MCP client, in any era. Use it in `async with`."""

    def __init__(self, port, era=MODERN, headers=None):
        self._port, self._era = port, era
        self._path = "/mcp"
        self._headers = {
            "Host": f"127.0.0.1:{port}",
            "Accept": "application/json, text/event-stream",
            "Content-Type": "application/json",
        } | (headers or {})
        self._ids = itertools.count(FIRST_ID)
        self._connections = []
        self._shared = None  # The stream of legacy SSE.
        self.payloads = []  # Those of the latest answer.

    async def __aenter__(self):
        if self._era == SSE:
            self._shared = await self._send("GET", "/mcp/sse")
            self._path = (await self._shared.next()).decode()
        if self._era != MODERN:
            connection = await self.post(handshake(self._era))
            await self._finish(connection, 0)
            if session := connection.headers.get("mcp-session-id"):
                self._headers |= {"Mcp-Session-Id": session, "MCP-Protocol-Version": self._era}
            await self._tell({"jsonrpc": "2.0", "method": "notifications/initialized"})
        return self

    async def __aexit__(self, *_):
        for connection in self._connections:
            connection.abort()

    def encode(self, verb, path, message=None):
        headers, body = dict(self._headers), json.encode(message) if message else b""
        if self._era == MODERN:
            headers |= {"MCP-Protocol-Version": MODERN, "Mcp-Method": message["method"]}
            if name := message["params"].get("name") or message["params"].get("uri"):
                headers["Mcp-Name"] = name
        headers["Content-Length"] = len(body)
        head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        return f"{verb} {path} HTTP/1.1\r\n{head}\r\n".encode() + body

    async def _send(self, verb, path, message=None):
        connection = next((each for each in self._connections if each.done and each.open), None)
        if connection is None:
            loop = asyncio.get_running_loop()
            _, connection = await loop.create_connection(Connection, "127.0.0.1", self._port)
            self._connections.append(connection)
        await connection.send(self.encode(verb, path, message))
        return connection

    async def post(self, message):
        return await self._send("POST", self._path, message)

    async def _tell(self, message):
        await (await self.post(message)).drain()

    async def _finish(self, connection, id):
        """Read up to the response. Return its result, the progress, and the count of questions."""
        self.payloads, progress, questions = [], [], 0
        while payload := await (self._shared or connection).next():
            self.payloads.append(payload)
            received = json.decode(payload)
            if "method" not in received:
                await connection.drain()
                return result_of(received, id), progress, questions
            if "id" in received:
                questions += 1
                await self._tell({"jsonrpc": "2.0", "id": received["id"], "result": YES})
            elif received["method"] == "notifications/progress":
                progress.append(received["params"]["progress"])
        raise WrongAnswer("The response ended without a result.")

    async def _ask(self, work, **more):
        id = next(self._ids)
        return await self._finish(await self.post(request(work, id, **more)), id)

    async def do(self, work):
        """Do all that it takes, through questions and pages, and check the outcome."""
        result, progress, questions = await self._ask(work)
        if asked := result.get("inputRequests"):
            state = {"requestState": result["requestState"]} if "requestState" in result else {}
            result, *_ = await self._ask(work, inputResponses=dict.fromkeys(asked, YES), **state)
            questions += len(asked)
        while cursor := result.pop("nextCursor", None):
            page, *_ = await self._ask(work, cursor=cursor)
            result = page | {key: result[key] + page[key] for key in work.expect}
        work.check(result, progress, questions)

    async def listen(self):
        """Open the era's standing stream."""
        if self._era != MODERN:
            return self._shared or await self._send("GET", self._path)
        wanted = {"resourceSubscriptions": [NEWS]}
        listen = message(MODERN, 1, "subscriptions/listen", {"notifications": wanted})
        stream = await self.post(listen)
        first = json.decode(await stream.next())
        if first.get("params", {}).get("notifications") != wanted:
            raise WrongAnswer(f"Expected an acknowledgement, and got {brief(first)}")
        return stream
