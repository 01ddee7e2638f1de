"""mcp-asgi behind `SiteLogin`, with personal tokens in SQLite and an audit record for each call."""

import tempfile
import time

import msgspec

from benchmarks.apps import offer
from mcp_asgi import Server
from mcp_asgi.host import Record, state_of
from mcp_asgi.oauth import SiteLogin
from mcp_asgi.oauth.site.accounts import fingerprint
from mcp_asgi.oauth.site.grants import Access
from mcp_asgi.store.base import digest

URL = "https://bench.example/mcp"
BATCH = 10_000


async def load_user(user_id: str):
    return offer.User()


def app(setup, host):
    # Django keeps the tokens in its own database.
    is_django = setup["host"].startswith("django")
    mcp = Server("bench", store=None if is_django else f"sqlite:///{tempfile.mkdtemp()}/store")
    mcp.tool(offer.add)
    mcp.tool(offer.add_async)
    if setup["user_in_database"]:
        user, loader = host.create_user(), None
    else:
        # A server with an event loop would give a `def` loader a thread, and WSGI the reverse.
        user = offer.User()
        loader = load_user if setup["host"] == "starlette" else lambda user_id: user
    mounted = host.mount(mcp, SiteLogin(host.guard("staff"), load_user=loader, url=URL))
    _add_tokens(state_of(mcp).store.open(), user, setup["tokens"])
    return mounted


def _add_tokens(store, user, count):
    """The pages would make a random token, and the load needs a known one."""
    access = Access(
        realm=digest(f"{URL}  /mcp"),
        user_id="1",
        fingerprint=fingerprint(user, "1"),
        host_tag="",
        user_name="bench",
        client_id=None,
        client_name="bench",
        scopes=[],
        read_only=False,
    )
    data, expires_at = msgspec.json.encode(access).decode(), time.time() + 24 * 3600
    keys = sorted([digest(offer.TOKEN), *(digest(str(n)) for n in range(count - 1))])
    for start in range(0, count, BATCH):
        batch = keys[start : start + BATCH]
        store.add(*(Record(kind="token", key=k, data=data, expires_at=expires_at) for k in batch))
