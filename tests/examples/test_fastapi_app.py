import os
import subprocess
import sys
from contextlib import ExitStack

import httpx
import pytest

from tests.harness.processes import ROOT, serve
from tests.harness.wire import ERAS, MODERN, RpcError, Wire, text


@pytest.fixture(scope="module")
def tasks(tmp_path_factory):
    """The app, started by the commands in its README."""
    env = {"TASKS_DATABASE": f"sqlite:///{tmp_path_factory.mktemp('tasks') / 'db'}"}

    def add(role):
        command = [sys.executable, "-m", "examples.fastapi_app.app", f"add-{role}", role]
        key = subprocess.check_output(command, env=os.environ | env, cwd=ROOT, text=True)
        return {"Authorization": f"Bearer {key.strip()}"}

    keys = {role: add(role) for role in ("user", "admin")}
    with serve("uvicorn", "examples.fastapi_app.app:app", env=env) as process:
        process.keys = keys
        process.wire = lambda role, era=MODERN: Wire(process.url + "/mcp", era, keys.get(role))
        yield process


@pytest.mark.parametrize("era", ERAS)
def test_tools_and_routes_share_users_and_transactions(tasks, era):
    with tasks.wire("user", era) as wire, tasks.wire("admin", era) as other:
        task = wire.value("add_task", title=era)
        assert httpx.get(tasks.url + "/tasks", headers=tasks.keys["user"]).json() == [task]
        assert other.call("finish_tasks", ids=[task["id"]])["isError"]
        assert text(wire.call("finish_tasks", ids=[task["id"], 999])) == "There is no task 999."
        assert wire.value("list_tasks") == [task]
        wire.value("finish_tasks", ids=[task["id"]])
        assert task | {"done": True} in wire.value("list_tasks", done=True)


def test_dependencies_guard_and_are_not_arguments(tasks):
    with tasks.wire("user") as user, tasks.wire("admin") as admin:
        tools = {tool["name"]: tool for tool in user.request("tools/list")["tools"]}
        assert list(tools["add_task"]["inputSchema"]["properties"]) == ["title"]
        assert "count_tasks" not in tools
        assert text(user.call("count_tasks")) == "Only for admins."
        before = admin.value("count_tasks")
        admin.value("add_task", title="Count")
        assert admin.value("count_tasks") == before + 1
    with tasks.wire("nobody") as wire, pytest.raises(RpcError) as refusal:
        wire.call("list_tasks")
    assert refusal.value.status == 401


def test_open_streams_do_not_use_up_the_connection_pool(tasks):
    with ExitStack() as stack:
        wires = [stack.enter_context(tasks.wire("admin", "sse")).connect() for _ in range(20)]
        assert wires[0].value("list_tasks", done=True) == []
