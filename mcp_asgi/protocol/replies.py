"""An HTTP reply in no host's terms, and the events that a streamed one is made of."""

from collections.abc import AsyncGenerator, Sequence

from msgspec import Struct

HEARTBEAT = b":\n\n"

JSON = {"Content-Type": "application/json"}
TEXT = {"Content-Type": "text/plain; charset=utf-8", "X-Content-Type-Options": "nosniff"}
# Compressing middleware leaves alone what already has an encoding, and so does not buffer it.
UNBUFFERED = {"X-Accel-Buffering": "no", "Content-Encoding": "identity"}
EVENTS = {
    "Content-Type": "text/event-stream",
    "Cache-Control": "no-store, no-transform",
} | UNBUFFERED

Chunks = AsyncGenerator[bytes]
HeaderList = Sequence[tuple[str, str]]


class Reply(Struct):
    """Send `body`, then `stream`. The status and headers are skipped if some went already."""

    status: int
    headers: dict[str, str]
    body: bytes = b""
    stream: Chunks | None = None
    host_headers: HeaderList = ()  # What the host has added, such as cookies.

    def needs_length(self) -> bool:
        """Whether to add `Content-Length`. The status may forbid it, or the host have given it."""
        for name, _ in self.host_headers:
            if name.lower() == "content-length":
                return False
        return self.status != 204


def frame(data: bytes, id: str | None = None) -> bytes:
    if id is None:
        return b"event: message\ndata: %b\n\n" % data
    return b"event: message\nid: %b\ndata: %b\n\n" % (id.encode(), data)
