"""Messages that wait for a client to read them."""

from collections import deque

from mcp_asgi.runtime.loggers import get_logger
from mcp_asgi.runtime.waiting import Signal

logger = get_logger()

MERGE_AFTER = 1000
MAX_BYTES = 8 * 2**20


class Outbox:
    """Filled from any thread. A slow reader loses progress, then logs, but never a result."""

    def __init__(self) -> None:
        self.signal = Signal()
        self.closed = False
        self.size = 0
        self._messages: deque[tuple[bytes, bool]] = deque()
        self._warned = False

    def notify(self, data: bytes, is_progress: bool) -> None:
        if is_progress and len(self._messages) >= MERGE_AFTER:
            self._drop_last_progress()
        if self.size <= MAX_BYTES:
            self.put(data, is_progress)
        elif not self._warned:
            self._warned = True
            logger.warning("A client is %d bytes behind. It loses log messages.", self.size)

    def _drop_last_progress(self) -> None:
        try:
            last = self._messages.pop()
        except IndexError:  # The reader has just taken everything.
            return
        if last[1]:
            self.size -= len(last[0])
        else:
            self._messages.append(last)

    def put(self, data: bytes, is_progress: bool = False) -> None:
        if not self.closed:
            self.size += len(data)
            self._messages.append((data, is_progress))
            self.signal.set()

    def take(self) -> list[bytes]:
        self.size = 0
        taken = []
        try:
            while True:
                taken.append(self._messages.popleft()[0])
        except IndexError:
            return taken

    def close(self) -> None:
        self.closed = True
        self.signal.set()
