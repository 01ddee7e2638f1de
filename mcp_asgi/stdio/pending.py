"""The requests of one connection that await their response.

Everything that a request sends goes through its `PendingRequest`. So it gets one response at most,
and nothing after that or after its cancellation, on whichever thread it runs.
"""

import asyncio
from collections.abc import Callable

from mcp_asgi.handlers.failures import error_response
from mcp_asgi.legacy.call_log import NO_ANSWER, cancellation
from mcp_asgi.protocol import jsonrpc
from mcp_asgi.protocol.errors import CANCELLED, INVALID_REQUEST, McpError, Unavailable, quoted
from mcp_asgi.protocol.jsonrpc import RequestId, RpcMessage
from mcp_asgi.runtime.outbox import Outbox
from mcp_asgi.runtime.waiting import soon

MAX_PENDING = 2000


class PendingRequest:
    done = False  # Whether it has been answered or cancelled.
    _stop: Callable[[], None] | None = None

    def __init__(self, requests: PendingRequests, id: RequestId, method: str) -> None:
        self.id = id
        self.method = method
        self._requests = requests

    def emit(self, data: bytes, is_progress: bool = False) -> None:
        if not self.done:
            self._requests.outbox.notify(data, is_progress)

    def send(self, data: bytes) -> None:
        """Like `emit`, but the message is not dropped when the client reads slowly."""
        if not self.done:
            self._requests.outbox.put(data)

    def ask(self, data: bytes, seconds: float) -> None:
        soon(self._requests.loop, self._requests.ask, self, data, seconds)

    def finish(self, response: bytes | None = None) -> None:
        if not self.done:
            self.done, self._stop = True, None
            self._requests.requests.pop(self.id, None)  # The client may reuse the id at once.
            if response:
                self._requests.outbox.put(response)

    def fail(self, error: McpError) -> None:
        self.finish(
            None if error.code == CANCELLED else error_response(self.id, self.method, error)
        )

    def on_cancel(self, stop: Callable[[], None]) -> None:
        """Set what stops the work. It is called at once if the request is cancelled already."""
        self._stop = stop
        if self.done:
            stop()

    def cancel(self) -> None:
        self.done = True
        self._requests.requests.pop(self.id, None)
        if (stop := self._stop) is not None:
            stop()


class PendingRequests:
    """The open requests, and the questions that they have asked. Use it only on the loop."""

    def __init__(self, outbox: Outbox) -> None:
        self.outbox = outbox
        self.loop = asyncio.get_running_loop()
        self.requests: dict[RequestId | None, PendingRequest] = {}
        self._questions: dict[RequestId | None, tuple[PendingRequest, asyncio.TimerHandle]] = {}

    def open(self, request: RpcMessage) -> PendingRequest:
        if request.id in self.requests:
            raise McpError(INVALID_REQUEST, f"The request {quoted(request.id)} is still running.")
        if len(self.requests) >= MAX_PENDING:
            raise Unavailable(f"A connection may have {MAX_PENDING} open requests.")
        pending = self.requests[request.id] = PendingRequest(self, request.id, request.method)
        return pending

    def ask(self, pending: PendingRequest, data: bytes, seconds: float) -> None:
        question = jsonrpc.parse(data)
        assert isinstance(question, RpcMessage)
        if not pending.done:
            timer = self.loop.call_later(seconds, self._withdraw, question.id)
            self._questions[question.id] = (pending, timer)
            pending.send(data)
            pending.on_cancel(lambda: self._withdraw(question.id))

    def take_question(self, id: RequestId | None) -> PendingRequest | None:
        """Close a question and return the request that asked it, or None if it has expired."""
        if id not in self._questions:
            return None
        pending, timer = self._questions.pop(id)
        timer.cancel()
        return pending

    def _withdraw(self, id: RequestId | None) -> None:
        if pending := self.take_question(id):
            self.outbox.put(cancellation(id))  # The client closes its dialog.
            pending.fail(NO_ANSWER)

    def withdraw_questions(self) -> None:
        for id in list(self._questions):
            self._withdraw(id)
