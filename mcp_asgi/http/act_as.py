"""`act_as=`: give a request the headers from which the app's own auth knows a user."""

import re
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from mcp_asgi.handlers.caller import Caller
from mcp_asgi.protocol.errors import ConfigurationError
from mcp_asgi.runtime.job import Job

_HEADER_NAME = re.compile(r"[A-Za-z0-9-]+")
_HEADER_VALUE = re.compile(r"[ -~]+")

# The user is of the app's own type, which only the app knows.
ActAs = Callable[[Any], Mapping[str, str] | Awaitable[Mapping[str, str]]]


async def add_credentials(caller: Caller, act_as: ActAs, user: Any) -> None:
    if headers := _as_headers(await Job(caller).run(act_as, user)):
        caller.act_as(headers)


def _as_headers(returned: object) -> dict[str, str]:
    """Check what `act_as=` returned. The errors show no value, because those are credentials."""
    if not isinstance(returned, Mapping):
        kind = type(returned).__name__
        raise ConfigurationError(f"act_as= must return a dict of headers, not a {kind}.")
    for name, value in returned.items():
        if not isinstance(name, str) or not _HEADER_NAME.fullmatch(name):
            raise ConfigurationError('act_as= must return header names such as "X-Api-Key".')
        if not isinstance(value, str) or not _HEADER_VALUE.fullmatch(value):
            raise ConfigurationError(f"act_as= must give {name} as a str of one line, in ASCII.")
    return {name.lower(): value for name, value in returned.items()}
