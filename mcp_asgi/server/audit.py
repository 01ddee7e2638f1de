"""The audit trail: who used which item, through which client, and how it ended."""

import random
import time
from contextlib import suppress
from functools import partial

import msgspec
from msgspec.structs import replace

from mcp_asgi.handlers.caller import Caller
from mcp_asgi.protocol import jsonrpc
from mcp_asgi.protocol.errors import ConfigurationError, McpError
from mcp_asgi.runtime.threads import at_fork
from mcp_asgi.store.base import Record, digest, host_tag
from mcp_asgi.store.choice import StoreChoice

KIND = "activity"
AUDITED_METHODS = ("tools/call", "resources/read", "prompts/get")
KEPT_SECONDS = 30 * 24 * 3600

# A key need only be unique. The system's random bytes would cost each call a system call.
_random = random.Random()
at_fork(after_in_child=_random.seed)


class Activity(msgspec.Struct, frozen=True, kw_only=True):
    """One audited call. It has no arguments and no result, since those may be private."""

    time: float
    user: str | None  # Their id, as in the log.
    client_id: str | None
    client_name: str | None
    mount: str | None
    method: str
    name: str
    outcome: str


def record_call(store: StoreChoice, caller: Caller, method: str, name: str, outcome: str) -> None:
    user, owner = None, ""
    with suppress(ConfigurationError):  # A user who cannot be named must not fail the call.
        user, owner = caller.log_name(), digest(caller.owner())
    now = time.time()
    activity = Activity(
        time=now,
        user=user,
        client_id=caller.client_id,
        client_name=caller.token.client_name if caller.token else None,
        mount=caller.mount_path,
        method=method,
        name=jsonrpc.printable(name[:200]),
        outcome=outcome,
    )
    record = Record(
        kind=KIND,
        # Keys that grow with time all go to the same few pages of the database's index.
        key=f"{time.time_ns():x}{_random.getrandbits(64):016x}",
        owner=owner,
        tag=host_tag(caller.host_name),
        data=msgspec.json.encode(activity).decode(),
        created_at=now,
        expires_at=now + KEPT_SECONDS,
    )
    store.writer.add(record)
    if outcome == "ok" and method == "tools/call":
        # We write the record now and correct it later. If it waited for the commit, a request
        # that never got that far would leave no record.
        caller.after_commit(partial(_correct_outcome, store, caller, record))


async def _correct_outcome(
    store: StoreChoice, caller: Caller, record: Record, error: McpError | None
) -> None:
    """Mark a call as failed if the request has failed after the handler, as at the commit."""
    if error is not None or caller.is_rolled_back():
        failed = replace(msgspec.json.decode(record.data, type=Activity), outcome="error")
        corrected = replace(record, data=msgspec.json.encode(failed).decode())
        store.writer.run(lambda opened: opened.update(corrected))


def read_activity(store: StoreChoice, owner: str | None, limit: int) -> list[Activity]:
    """Return the newest calls of one `Caller.owner`, or of everyone. This blocks."""
    store.writer.flush()
    records = store.open().find(KIND, owner=owner and digest(owner), limit=limit)
    return [msgspec.json.decode(record.data, type=Activity) for record in records]
