"""The HTTP routes that an extension adds to a mount."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Protocol

from mcp_asgi.handlers.caller import Caller
from mcp_asgi.protocol.headers import Headers
from mcp_asgi.protocol.replies import Reply


class HttpRequest(Protocol):
    """What a route's view may know of its request, on any host."""

    caller: Caller
    route: str
    method: str
    path: str
    headers: Headers

    @property
    def query(self) -> str: ...

    @property
    def scheme(self) -> str: ...

    @property
    def address(self) -> str: ...

    def validated_host(self) -> str | None: ...


@dataclass(frozen=True)
class Route:
    """A fixed path under the mount.

    Attributes:
        name: Appended to the mount's name, to name the host's route.
        path: Appended to the mount's path, as in "/status".
        view: A function of either kind. It gets the request and its body.
        methods: The HTTP methods that it answers.
        public: Whether it comes before the mount's `auth=`, and any web page may read it.
        at_root: Whether `path` comes before the mount's own, as that of a well-known URL does.
        page: Whether it is for people in a browser. A guard's refusal, such as a redirect to the
            login, then stays as it is, and the view must protect its own forms from other sites.
        max_body_size: In bytes, if it differs from the mount's.
    """

    name: str
    path: str
    view: Callable[[HttpRequest, bytes], Reply | Awaitable[Reply]]
    methods: tuple[str, ...] = ("GET", "HEAD")
    public: bool = False
    at_root: bool = False
    page: bool = False
    max_body_size: int | None = None
