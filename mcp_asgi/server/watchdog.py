"""Running calls, and one thread that checks the slow ones for timeouts and cancellation.

A quick call only joins and leaves a set. It needs no timer, task or subscription of its own.
"""

import time

from mcp_asgi.handlers.call import Call
from mcp_asgi.protocol.errors import Unavailable
from mcp_asgi.runtime.threads import Daemon, at_fork

TICK = 0.05


class Watchdog:
    def __init__(self, max_calls: int) -> None:
        self._max_calls = max_calls
        self._daemon = Daemon("watchdog", self._check_calls)
        self._reset()
        at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self.calls: set[Call] = set()
        self._awake = False
        self._busy = False

    def check_room(self) -> None:
        if len(self.calls) > self._max_calls:
            raise Unavailable(f"The server is running {self._max_calls} calls. Try again shortly.")

    def enter(self, call: Call) -> None:
        self.calls.add(call)
        self._busy = True
        if not self._awake:
            self._awake = True
            self._daemon.wake()

    def _check_calls(self) -> float | None:
        self._awake = False
        if not self._busy and not self.calls:
            return None
        self._awake, self._busy = True, False
        now = time.monotonic()
        slow = [call for call in list(self.calls) if now - call.started >= TICK]
        for call in slow:
            if call.timeout is not None and now - call.started > call.timeout:
                call.timed_out = call.timed_out or not call.job.cancelled
                call.job.interrupt()
        for call in slow:
            if (tick := call.tick) is not None:
                tick(call)
        return TICK
