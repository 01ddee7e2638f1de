"""What the backplane and the rate limit do with a Redis that is set up otherwise, or is unwell."""

import json
import secrets
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from redis import Redis

from mcp_asgi import ConfigurationError, Context, Server, wsgi_app
from mcp_asgi.testing import Client
from tests.harness import processes
from tests.harness.calls import send
from tests.harness.processes import eventually

# Keeps Redis from answering for 0.6 s. It still takes in what it is sent, and runs that later.
BUSY = """
local function now() local time = redis.call('TIME') return time[1] + time[2] / 1e6 end
local start = now() while now() < start + 0.6 do end"""


@pytest.fixture(scope="module")
def url():
    with processes.redis() as redis:
        yield redis.url


@pytest.fixture
def redis(url):
    with Redis.from_url(url) as connection:
        yield connection


@pytest.fixture
def server():
    def make(url):
        made.append(Server(secrets.token_hex(4), backplane=url))
        return made[-1]

    made = []
    yield make
    for mcp in made:
        processes.let_go_of_redis(mcp)


def updates(redis, mcp):
    entries = redis.xrange(f"mcp-asgi:1:{mcp.name}:changes")
    return [json.loads(fields[b"d"])[1] for _, fields in entries]


def connect(redis, mcp):
    """Leave an idle connection in the pool. The listener may take the first."""
    mcp.notify_resource_updated("a")
    eventually(lambda: redis.pubsub_channels(f"*{mcp.name}*"))
    mcp.notify_resource_updated("b")


def test_a_write_that_timed_out_is_tried_again_and_counts_once(server, url, redis):
    mcp = server(url + "?socket_timeout=0.2")
    connect(redis, mcp)
    with redis.client() as busy:
        busy.connection.send_command("EVAL", BUSY, 0)
        time.sleep(0.05)
        mcp.notify_resource_updated("late")
        mcp.notify_resource_updated("next")
        busy.connection.read_response()
    eventually(lambda: "next" in updates(redis, mcp))
    assert updates(redis, mcp) == ["a", "b", "late", "next"]


def test_a_user_who_may_not_publish_writes_nothing_and_is_told_once(server, url, redis, caplog):
    redis.execute_command("ACL SETUSER shop on >pass ~mcp-asgi:* resetchannels +@all")
    mcp = server(url.replace("//", "//shop:pass@"))
    for uri in "abc":
        mcp.notify_resource_updated(uri)
    assert (updates(redis, mcp), caplog.text.count("The Redis backplane failed")) == ([], 1)
    redis.execute_command("ACL SETUSER shop &mcp-asgi:*")
    eventually(lambda: updates(redis, mcp) == ["a", "b", "c"])


def test_a_connection_to_a_primary_that_became_a_replica_is_given_up(server, url, redis):
    def connections():
        return {each["id"] for each in redis.client_list() if each["name"] == "shop"}

    mcp = server(url + "?client_name=shop")
    connect(redis, mcp)
    before = connections()
    redis.replicaof("127.0.0.1", processes.free_port())
    try:
        mcp.notify_resource_updated("c")
        eventually(lambda: before - connections())
    finally:
        redis.replicaof("no", "one")
    eventually(lambda: updates(redis, mcp) == ["a", "b", "c"])


def test_a_url_that_the_app_uses_for_text(server, url):
    mcp = server(url + "?decode_responses=True")

    @mcp.tool(rerun=True)
    def sure(ctx: Context) -> bool:
        return ctx.elicit("Sure?", bool)

    assert Client(mcp).call("sure", answers=[True]).value is True


@pytest.mark.parametrize("rest", [":port", "?ssl_cert_reqs=none"])
def test_a_bad_url_is_refused_at_the_start(server, rest):
    with pytest.raises(ConfigurationError, match="not a valid Redis URL"):
        server("redis://127.0.0.1" + rest)


def test_many_threads_count_together_over_few_connections(server, url, redis):
    app = wsgi_app(server(url + "?client_name=counting"), auth=None, rate_limit="100/hour")
    redis.client_pause(200)
    with ThreadPoolExecutor(120) as pool:
        responses = list(pool.map(lambda _: send(app, "tools/list"), range(120)))
    assert sum("result" in each for each in responses) == 100
    assert sum(each["name"] == "counting" for each in redis.client_list()) <= 8
