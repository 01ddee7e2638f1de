"""A client that shows what is on the wire, for tests that the official ones would hide it from."""

import itertools
import json
import queue
import socket
import ssl
import threading
from contextlib import suppress
from urllib.parse import urljoin

import httpx

MODERN = "2026-07-28"
ERAS = (MODERN, "2025-11-25", "sse")
META = "io.modelcontextprotocol/"
CAPABILITIES = {"elicitation": {"form": {}, "url": {}}, "sampling": {}, "roots": {}}
HEADERS = {"Accept": "application/json, text/event-stream", "Content-Type": "application/json"}
_UNVERIFIED = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # httpx would make one for every client.
_UNVERIFIED.check_hostname, _UNVERIFIED.verify_mode = False, ssl.CERT_NONE
# gunicorn closes a connection that has been idle for 2 seconds, perhaps just as it is used again.
_LIMITS = httpx.Limits(max_connections=100, keepalive_expiry=1)


def accept(**content):
    return {"action": "accept", "content": content}


def text(result):
    return "\n".join(block["text"] for block in result["content"])


class RpcError(Exception):
    """A JSON-RPC error, or an HTTP status in place of a result."""

    def __init__(self, error, response=None):
        super().__init__(error, response)
        self.code, self.message = error.get("code"), error.get("message", "")
        self.data = error.get("data")
        self.status = response.status_code if response else 200
        self.headers = response.headers if response else {}


class Events:
    """A response's messages, read on a thread. A JSON response counts as one message."""

    def __init__(self, response):
        self.response = response
        self.last_id = None
        self.heartbeats = 0
        self._queue = queue.Queue()
        if response.headers.get("content-type", "").startswith("text/event-stream"):
            threading.Thread(target=self._read, daemon=True).start()
        else:
            self._queue.put({"data": response.read().decode()})
            self._queue.put(None)

    def _read(self):
        event = {}
        with suppress(httpx.HTTPError, httpx.StreamError):
            for line in self.response.iter_lines():
                name, _, value = line.partition(":")
                if name:
                    event[name] = value.removeprefix(" ")
                elif line:
                    self.heartbeats += 1
                elif event:
                    self._queue.put(event)
                    event = {}
        self._queue.put(None)

    def next(self, timeout=15):
        """Return the next message, or None at the end. Raise queue.Empty on a timeout."""
        while (event := self._queue.get(timeout=timeout)) is not None:
            self.last_id = event.get("id", self.last_id)
            if data := event.get("data"):
                return data if event.get("event") == "endpoint" else json.loads(data)
        self._queue.put(None)
        return None

    def rest(self, timeout=15):
        return list(iter(lambda: self.next(timeout), None))

    def close(self):
        """Hang up at once, although the reader is blocked."""
        if not self.response.is_closed:
            with suppress(OSError, AttributeError):
                stream = self.response.extensions["network_stream"]
                stream.get_extra_info("socket").shutdown(socket.SHUT_RDWR)


class Wire:
    """`era` is a protocol version, or "sse" for the legacy transport. Use it in a `with`."""

    def __init__(self, url, era=MODERN, headers=None, cookies=None, capabilities=CAPABILITIES):
        self.url, self.era, self.capabilities = url, era, capabilities
        self.http = httpx.Client(
            headers=headers, cookies=cookies, timeout=30, verify=_UNVERIFIED, limits=_LIMITS
        )
        self.session = self.stream = self.messages_url = self.server = None
        self.notifications, self.questions = [], []
        self._ids = itertools.count(1)
        self._opened = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for events in self._opened:
            events.close()
        self.http.close()

    def open(self, method, url=None, headers=None, **options):
        request = self.http.build_request(method, url or self.url, headers=headers, **options)
        self._opened.append(Events(self.http.send(request, stream=True)))
        return self._opened[-1]

    def connect(self):
        """Do the era's handshake, if it has one and it has not been done."""
        if self.era == MODERN or self.server is not None:
            return self
        if self.era == "sse":
            self.open_sse()
        self.server = {}
        self.server = self.request(
            "initialize",
            protocolVersion="2024-11-05" if self.era == "sse" else self.era,
            capabilities=self.capabilities,
            clientInfo={"name": "wire", "version": "1"},
        )
        self.notify("notifications/initialized")
        return self

    def open_sse(self):
        self.stream = _checked(self.open("GET", self.url + "/sse", {"Accept": "text/event-stream"}))
        self.messages_url = urljoin(self.url, self.stream.next())

    def message(self, method, /, **params):
        if self.era == MODERN:
            own = {META + "protocolVersion": MODERN, META + "clientCapabilities": self.capabilities}
            params["_meta"] = own | params.get("_meta", {})
        return {"jsonrpc": "2.0", "id": next(self._ids), "method": method, "params": params}

    def headers(self, message=None):
        headers = dict(HEADERS)
        if self.session:
            headers |= {"Mcp-Session-Id": self.session, "MCP-Protocol-Version": self.era}
        if self.era == MODERN:
            headers |= {"MCP-Protocol-Version": MODERN, "Mcp-Method": message["method"]}
            if name := message["params"].get("name") or message["params"].get("uri"):
                headers["Mcp-Name"] = name
        return headers

    def post(self, message, headers=None, url=None):
        """Send a message. A header given as None is left out."""
        self.connect()
        merged = {k: v for k, v in (self.headers(message) | (headers or {})).items() if v}
        events = self.open("POST", url or self.messages_url, merged, content=json.dumps(message))
        self.session = events.response.headers.get("mcp-session-id", self.session)
        return events

    def notify(self, method, **params):
        return self.post({"jsonrpc": "2.0", "method": method, "params": params}).response

    def start(self, method, /, **params):
        """Send a request, and return the events on which its messages will come."""
        self.connect()
        self.last = self.message(method, **params)
        events = _checked(self.post(self.last))
        return self.stream or events

    def begin(self, method, /, url=None, **params):
        """Like `start`, but over legacy SSE it does not wait for the 202, which may come last."""
        self.last = self.connect().message(method, **params)
        if self.stream is None:
            return _checked(self.post(self.last, url=url))
        threading.Thread(target=self._post_unheeded, args=(self.last, url), daemon=True).start()
        return self.stream

    def _post_unheeded(self, message, url):
        with suppress(httpx.HTTPError):
            self.post(message, url=url)

    def get(self, last_id=None, url=None):
        self.connect()
        extra = {"Last-Event-ID": last_id} if last_id else {}
        return self.open("GET", url, self.headers() | {"Accept": "text/event-stream"} | extra)

    def request(self, method, /, answers=(), **params):
        """Return a request's result. Questions get `answers`, in order, in any era."""
        answers = iter(answers)
        while True:
            result = self.finish(self.start(method, **params), answers)
            if result.get("resultType") != "input_required":
                return result
            self.questions += result["inputRequests"].values()
            params["inputResponses"] = {key: next(answers) for key in result["inputRequests"]}
            params["requestState"] = result["requestState"]

    def finish(self, events, answers=()):
        answers = iter(answers)
        while True:
            message = events.next()
            if message is None:
                assert events.last_id, "the stream ended without a response"
                events = _checked(self.get(events.last_id))
            elif "method" not in message:
                if "error" in message:
                    raise RpcError(message["error"], events.response)
                return message["result"]
            elif "id" in message:
                self.questions.append(message)
                _checked(self.answer(message, next(answers)))
            else:
                self.notifications.append(message)

    def answer(self, question, result, url=None):
        return self.post({"jsonrpc": "2.0", "id": question["id"], "result": result}, url=url)

    def call(self, name, /, answers=(), _meta=None, **arguments):
        meta = {"_meta": _meta} if _meta else {}
        return self.request("tools/call", answers, name=name, arguments=arguments, **meta)

    def value(self, name, /, **arguments):
        """Call a tool that must succeed, and return what it returned."""
        result = self.call(name, **arguments)
        assert not result.get("isError"), result
        data = result.get("structuredContent")
        return text(result) if data is None else data.get("result", data)


def _checked(events):
    response = events.response
    if response.status_code >= 300:
        is_json = response.headers.get("content-type") == "application/json"
        raise RpcError(response.json().get("error", {}) if is_json else {}, response)
    return events
