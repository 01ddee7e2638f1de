"""Options, limits, the test client, and other servers in front of one with tasks."""

import asyncio
import threading
import time
from contextlib import suppress
from types import SimpleNamespace

import pytest
from fastapi import APIRouter, FastAPI
from flask import Flask
from hypothesis import given, settings
from hypothesis import strategies as st
from starlette.testclient import TestClient

import mcp_asgi_flask
import mcp_asgi_starlette
from mcp_asgi import ConfigurationError, Context, McpError, Server, wsgi_app
from mcp_asgi.extensions.tasks import CeleryTasks, TaskBackend, ThreadTasks, run_task
from mcp_asgi.host import state_of
from mcp_asgi.testing import AsyncClient, Client
from tests.gateway.support import hosting
from tests.harness.processes import eventually
from tests.harness.wire import Wire, accept, text
from tests.tasks.support import FINAL, ID, WITH_TASKS


class ByHand(TaskBackend):
    """The test is the job queue."""

    def send(self, server, task_id):
        pass


@pytest.fixture
def make(tmp_path, request):
    def make(backend=None, name=request.node.name, **options):
        mcp = Server(name, store=f"sqlite:///{tmp_path}/store", tasks=backend, **options)

        @mcp.tool(task=True)
        def export(ctx: Context, seconds: float = 0) -> dict[str, str]:
            time.sleep(seconds)
            ctx.progress(1, 1)
            return {"thread": threading.current_thread().name}

        @mcp.tool(task="required")
        def rebuild() -> int:
            return 7

        return mcp

    return make


def finished(client, id):
    def look():
        task = client.request("tasks/get", {"taskId": id}).raw
        return task["status"] in FINAL and task

    return eventually(look)


def test_mistakes_are_named():
    def tool(): ...

    with pytest.raises(ConfigurationError, match='task= takes True or "required"'):
        Server("a").tool(tool, task="optional")
    with pytest.raises(ConfigurationError, match=r"takes ThreadTasks\(\)"):
        Server("a", tasks="celery").tool(tool, task=True)
    with pytest.raises(ConfigurationError, match="no option ttl="):
        ThreadTasks(ttl=1)
    with pytest.raises(ConfigurationError, match="above 0"):
        ThreadTasks(max_open=0)
    with pytest.raises(ConfigurationError, match="Celery app first"):
        CeleryTasks("redis://")
    with pytest.raises(ConfigurationError, match="import the module"):
        run_task("unknown", "0" * 32)


def test_a_user_who_could_not_be_loaded_again_gets_no_task(make, caplog):
    client = Client(mcp := make(), user=SimpleNamespace(id=1), capabilities=WITH_TASKS)
    assert client.call("export").is_error and "Pass load_user=" in caplog.text
    assert state_of(mcp).store.open().count("task") == 0


def test_the_test_client_runs_it_in_the_call(make, tmp_path):
    mcp, here = make(), {"thread": threading.current_thread().name}
    flask, fastapi = Flask(__name__), FastAPI()
    mcp_asgi_flask.mount(flask, mcp, auth=None)
    mcp_asgi_starlette.mount(fastapi, mcp, auth=None)
    result = Client(mcp, user="ann").call("export")
    assert result.value == here and len(result.progress) == 1
    assert Client(flask.test_client(), version="2025-06-18").call("export").value == here
    assert Client(TestClient(fastapi)).call("rebuild").value == 7
    assert asyncio.run(AsyncClient(mcp).call("rebuild")).value == 7
    assert list(tmp_path.iterdir()) == []


def test_what_is_listed(make):
    tools = Client(make()).tools()
    assert list(tools) == ["task_status", "export", "rebuild"]
    assert "outputSchema" not in tools["export"] and "outputSchema" in tools["rebuild"]
    plain = Server("plain")
    plain.tool(lambda: "", name="quick", task=False)
    assert list(Client(plain).tools()) == ["quick"]
    assert "extensions" not in Client(plain).request("server/discover").raw["capabilities"]


def test_sessions_never_get_the_extension(make):
    client = Client(make(), version="2025-11-25", capabilities=WITH_TASKS)
    hello = {"protocolVersion": "2025-11-25", "capabilities": WITH_TASKS}
    assert ID not in str(client.request("initialize", hello).raw)
    with pytest.raises(McpError) as refused:
        client.request("tasks/get", {"taskId": "0" * 32})
    assert refused.value.code == -32601


def test_a_message_that_comes_many_times_at_once_runs_it_once(make):
    mcp, runs = make(ByHand()), []
    mcp.tool(lambda: runs.append(1), name="once", task=True)
    client = Client(mcp, capabilities=WITH_TASKS)
    id = client.call("once").raw["taskId"]
    workers = [threading.Thread(target=run_task, args=(mcp.name, id)) for _ in range(8)]
    for step in ("start", "join"):
        for worker in workers:
            getattr(worker, step)()
    assert finished(client, id)["status"] == "completed" and runs == [1]


def test_after_a_deploy_any_call_takes_up_the_queued_tasks(make):
    id = Client(make(ThreadTasks(0)), capabilities=WITH_TASKS).call("rebuild").raw["taskId"]
    mcp = make()
    mcp.tool(lambda: "Hello.", name="plain")
    assert Client(mcp, capabilities=WITH_TASKS).call("plain").text == "Hello."
    eventually(lambda: state_of(mcp).store.open().get("task", id).tag.startswith("completed"))
    assert state_of(mcp).interceptors == []


def test_open_tasks_are_capped_for_each_user(make):
    mcp = make(ByHand(max_open=2, load_user=lambda name: name))
    ann, bob = (Client(mcp, user=name, capabilities=WITH_TASKS) for name in ("ann", "bob"))
    first, second = (ann.call("export").raw["taskId"] for _ in range(2))
    assert "You have 2 unfinished tasks" in ann.call("export").text
    assert "taskId" in bob.call("export").raw
    ann.request("tasks/cancel", {"taskId": first})
    run_task(mcp.name, first)
    run_task(mcp.name, second)
    assert [finished(ann, id)["status"] for id in (first, second)] == ["cancelled", "completed"]
    assert ["taskId" in ann.call("export").raw for _ in range(3)] == [True, True, False]


def test_results_expire(make, monkeypatch):
    client = Client(mcp := make(ByHand(keep=60)), capabilities=WITH_TASKS)
    created = client.call("rebuild").raw
    run_task(mcp.name, created["taskId"])
    assert created["ttlMs"] == 60_000 and finished(client, created["taskId"])["result"]
    monkeypatch.setattr(time, "time", lambda now=time.time: now() + 61)
    with pytest.raises(McpError, match="may have expired"):
        client.request("tasks/get", {"taskId": created["taskId"]})


def test_the_servers_timeout_is_not_a_tasks(make):
    client = Client(make(timeout=0.1), capabilities=WITH_TASKS)
    result = finished(client, client.call("export", seconds=0.4).raw["taskId"])["result"]
    assert "isError" not in result


def test_servers_that_share_a_store_keep_apart(make):
    one, other = make(ByHand(), "one"), make(ByHand(), "other")
    client = Client(one, capabilities=WITH_TASKS)
    id = client.call("rebuild").raw["taskId"]
    run_task(other.name, id)
    assert client.request("tasks/get", {"taskId": id}).raw["status"] == "working"


def test_an_included_tool_is_a_task_of_the_server_that_offers_it(make, tmp_path):
    outer, seen = Server("outer", store=f"sqlite:///{tmp_path}/outer"), []
    outer.include(make(ByHand()), "inner", guards=[lambda request: seen.append(1) or True])
    client = Client(outer, capabilities=WITH_TASKS)
    id = client.call("inner_rebuild").raw["taskId"]
    assert finished(client, id)["result"]["structuredContent"] == {"result": 7}
    assert seen == [1, 1]
    assert list(client.tools()) == ["task_status", "inner_export", "inner_rebuild"]


def test_an_unlisted_tool_becomes_a_task_through_call_tool(make):
    mcp = make()
    mcp.tool(lambda ctx: ctx.elicit("Name?", str), name="ask", task=True, rerun=True, listed=False)
    mcp.tool(lambda: "Found.", name="hidden", task=True, listed=False)
    client = Client(mcp, capabilities=WITH_TASKS)
    id = client.call("call_tool", name="hidden").raw["taskId"]
    assert text(finished(client, id)["result"]) == "Found."
    with hosting(wsgi_app(mcp, auth=None)) as url, Wire(url) as plain:
        assert plain.value("call_tool", name="ask", answers=[accept(value="Ann")]) == "Ann"


def test_an_idempotent_task_that_keeps_killing_its_worker_is_given_up(make):
    class Killed(BaseException):
        """As when a job queue interrupts its worker."""

    def die():
        attempts.append(1)
        raise Killed

    mcp, attempts = make(ByHand()), []
    mcp.tool(die, task=True, idempotent=True)
    client = Client(mcp, capabilities=WITH_TASKS)
    id = client.call("die").raw["taskId"]
    for _ in range(5):
        with suppress(Killed):
            run_task(mcp.name, id)
    assert "may have partly run" in finished(client, id)["error"]["message"]
    assert len(attempts) == 3


@pytest.mark.parametrize(("failures", "status"), [(9, "completed"), (10, "failed")])
def test_a_task_goes_back_to_the_queue_if_the_app_fails_before_it_starts(make, failures, status):
    def load_user(name):
        if outage:
            raise outage.pop()
        return name

    outage = [OSError("The database is down.")] * failures
    client = Client(make(ThreadTasks(load_user=load_user)), user="ann", capabilities=WITH_TASKS)
    assert finished(client, client.call("rebuild").raw["taskId"])["status"] == status
    assert outage == []


def test_through_the_gateway_it_takes_the_way_of_other_clients(make):
    with hosting(wsgi_app(make(ThreadTasks(wait=0)), auth=None)) as url:
        front = Server("front")
        front.include(url, "far")
        client = Client(front, capabilities=WITH_TASKS)
        id = client.call("far_export", seconds=0.3).raw["_meta"]["mcp-asgi/task"]["taskId"]
        eventually(lambda: "thread" in client.call("far_task_status", task_id=id).text)
        with pytest.raises(McpError, match="needs a client that supports"):
            client.call("far_rebuild")


@pytest.mark.parametrize("inside", ["router", "app"])
def test_a_mount_that_is_not_on_the_outermost_app(make, inside):
    app, inner = FastAPI(), APIRouter() if inside == "router" else FastAPI()
    options = {} if inside == "router" else {"opener": lambda: opener}
    mcp_asgi_starlette.mount(inner, make(ThreadTasks(**options)), auth=None)
    if inside == "router":
        app.include_router(inner, prefix="/api")
    else:
        app.mount("/api", inner)
        opener = mcp_asgi_starlette.StarletteOpener(app)
    with TestClient(app) as http:
        client = Client(http, "/api/mcp", capabilities=WITH_TASKS)
        assert finished(client, client.call("rebuild").raw["taskId"])["status"] == "completed"


JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-9, 9) | st.text(max_size=40),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=5,
)


def test_bad_parameters_get_an_error_and_change_nothing(make):
    mcp = make(ByHand())
    mcp.tool(lambda ctx: ctx.elicit("Sure?").yes, name="ask", task=True, rerun=True)
    client = Client(mcp, capabilities=WITH_TASKS)
    id = client.call("ask").raw["taskId"]
    run_task(mcp.name, id)
    before = client.request("tasks/get", {"taskId": id}).raw
    [key] = before["inputRequests"]

    @settings(max_examples=60, derandomize=True, deadline=None, database=None)
    @given(st.sampled_from(["get", "update", "cancel"]), JSON)
    def check(method, value):
        with pytest.raises(McpError) as refused:
            client.request(f"tasks/{method}", {"taskId": value, "inputResponses": value})
        assert refused.value.code in (-32602, -32020)
        with pytest.raises(McpError, match="Invalid params"):
            client.request("tasks/update", {"taskId": id, "inputResponses": {key: [value]}})

    check()
    assert client.request("tasks/get", {"taskId": id}).raw == before
