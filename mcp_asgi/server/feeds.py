"""`Feed`: notifications that an extension adds to a `subscriptions/listen` stream."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Protocol

from mcp_asgi.handlers.call import Call
from mcp_asgi.protocol.jsonrpc import Json


class Feed(Protocol):
    agreed: Json  # What it adds to the acknowledgement.
    topics: Sequence[str]  # The backplane's logs whose entries wake the stream.
    interval: float  # The seconds after which it is read even without such an entry.

    async def read(self) -> list[tuple[str, Json]]:
        """Return the method and the parameters of each notification that is due.

        The host's request has ended by now, so this must run none of the app's code.
        """


# Takes the request, and returns None if that asks for nothing of this extension.
OpenFeed = Callable[[Call], Awaitable[Feed | None]]
