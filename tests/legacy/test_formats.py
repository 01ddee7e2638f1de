"""What version 1 of each format wrote must still open, as it does during a deploy.

The literals here and in formats_1.sql come from the first release. Never make them anew.
"""

import json
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Annotated

import pytest
from redis import Redis
from werkzeug.test import Client

from mcp_asgi import Ask, Context, Server, wsgi_app
from tests.harness import processes
from tests.harness.calls import send
from tests.harness.wire import HEADERS, accept

SESSION = "1.2025-11-25.1.lwkg39bctFxb8OK88lbLNw.3c8c3d72a29a620139a8224eb1ee82d0"
ENDED_SESSION = "1.2025-11-25.1.OXthZD2Qi8guUaD7iomU4g.512266437bb9d684de02783f752e3915"
CALL_EVENT = "1.da727998982d28ff.0"
CHANGE_EVENT = "1.c.1799065327722782.4ec25963e0d3db3b"
QUESTION = "9422c6d467da327da01e97f1bece82cc-1"
STATE = (
    "1.eyJyb3VuZHMiOjIsImFuc3dlcnMiOnsiNDZhNWY5NmQ1YmVhYTk3Y2RkYjg3NjYwOGZkNWI0ZTUtMSI6eyJhY3Rpb2"
    "4iOiJhY2NlcHQiLCJjb250ZW50Ijp7InZhbHVlIjp0cnVlfX19LCJhc2tlZCI6eyI5NDIyYzZkNDY3ZGEzMjdkYTAxZT"
    "k3ZjFiZWNlODJjYy0xIjoiOTQyMmM2ZDQ2N2RhMzI3ZGEwMWU5N2YxYmVjZTgyY2MtMSJ9LCJrZXB0Ijp7fX0.azuO7w"
    ".lAL_M_QJin296nN4Al6uMyjJwgYldy3Itq5rJn2jszE"
)


def shop(backplane):
    mcp = Server("shop", backplane=backplane, question_timeout=100 * 365 * 86400)

    @mcp.tool(rerun=True)
    def refund(order: int, sure: Annotated[bool, Ask("Refund {order}?")], ctx: Context) -> str:
        ctx.log("Quiet", "debug")
        return f"{order} {sure} {ctx.elicit('Why?', str)}"

    @mcp.resource("orders://{id}")
    def order(id: int) -> str:
        return ""

    processes.let_go_of_redis(mcp)
    return wsgi_app(mcp, auth=lambda request: "ada", stream_lifetime=0.1)


def copy_to_redis(file, url):
    with Redis.from_url(url) as redis:
        for id, log, data in file.execute("SELECT id, log, data FROM entries WHERE data NOTNULL"):
            redis.xadd(f"mcp-asgi:1:shop:{log}", {"d": data}, f"{id}-0")
        for key, field, value in file.execute("SELECT key, field, value FROM records"):
            redis.hset(f"mcp-asgi:1:shop:{key}", field, value)


@pytest.fixture(params=["embedded", "redis"])
def app(request, tmp_path):
    path = tmp_path / "backplane"
    with closing(sqlite3.connect(path, isolation_level=None)) as file:
        path.chmod(0o600)
        file.executescript(Path(__file__).with_name("formats_1.sql").read_text())
        if request.param == "embedded":
            yield shop(f"sqlite:///{path}")
        else:
            with processes.redis() as redis:
                copy_to_redis(file, redis.url)
                yield shop(redis.url)


def post(app, session, **message):
    headers = HEADERS | {"Mcp-Session-Id": session}
    return Client(app).post(
        "/mcp", json={"jsonrpc": "2.0"} | message, headers=headers, buffered=True
    )


def resume(app, last_id, threads=False):
    """Without threads to wait on, the server sends what it has and ends the stream."""
    headers = HEADERS | {"Mcp-Session-Id": SESSION, "Last-Event-ID": last_id}
    lines = Client(app).get("/mcp", headers=headers, multithread=threads).text.splitlines()
    return [json.loads(line[6:]) for line in lines if line.startswith("data: {")]


def test_sessions(app):
    assert post(app, SESSION, id=2, method="ping").json["result"] == {}
    assert post(app, ENDED_SESSION, id=2, method="ping").status_code == 404
    [update] = resume(app, CHANGE_EVENT, threads=True)
    assert update["params"] == {"uri": "orders://7"}


def test_a_call_that_waits_for_its_second_answer(app):
    first, log, second = resume(app, CALL_EVENT)
    assert (first["params"]["message"], log["params"]["data"]) == ("Refund 7?", "Quiet")
    assert post(app, SESSION, id=second["id"], result=accept(value="late")).status_code == 202
    *_, log, response = resume(app, CALL_EVENT)
    assert (log["params"]["data"], response["id"]) == ("Quiet", 1)
    assert response["result"]["content"][0]["text"] == "7 True late"


def test_signed_state(app):
    answers = {"requestState": STATE, "inputResponses": {QUESTION: accept(value="late")}}
    response = send(app, "tools/call", name="refund", arguments={"order": 7}, **answers)
    assert response["result"]["content"][0]["text"] == "7 True late"


def test_a_session_id_of_version_2():
    mcp = Server("shop")

    @mcp.tool
    def extensions(ctx: Context):
        return ctx.extensions

    session = (
        "2.2025-11-25.0.fHWrc9EdqP_vAVtk_OifRQ.eyJhL2IiOnsiYyI6MX19.35e006b0ddc"
        "6a50c28b38120b85234bf"
    )
    app = wsgi_app(mcp, auth=lambda request: "ada")
    response = post(app, session, id=2, method="tools/call", params={"name": "extensions"})
    assert response.json["result"]["structuredContent"] == {"a/b": {"c": 1}}
