import os
import subprocess
import sys
from contextlib import ExitStack

import httpx
import pytest

from tests.examples.demo import importable_root
from tests.harness.processes import serve
from tests.harness.wire import ERAS, MODERN, RpcError, Wire, text
from tests.login.actors import App, Browser, http_client, text_of


@pytest.fixture(scope="module")
def tasks(tmp_path_factory):
    """The app, started by the commands in its README."""
    folder = tmp_path_factory.mktemp("tasks")
    env = {"TASKS_SECRET_KEY": "k" * 32, "PYTHONPATH": importable_root()}
    for role in ("user", "admin"):
        command = [sys.executable, "-m", "examples.fastapi_app.app", f"add-{role}", role]
        # In a session of its own it has no terminal, and so reads the password from its input.
        typed = {"input": b"for-tests\n", "start_new_session": True}
        subprocess.run(command, env=os.environ | env, cwd=folder, check=True, **typed)
    with serve("uvicorn", "examples.fastapi_app.app:app", env=env, cwd=folder) as process:
        keys = {role: connect(process.url + "/mcp", role) for role in ("user", "admin")}
        process.wire = lambda role, era=MODERN: Wire(process.url + "/mcp", era, keys.get(role))
        yield process


def connect(url, name):
    with http_client() as http, http_client() as cookies:
        app, browser = App(http, url), Browser(cookies, url)
        form = app.consent_page(browser)
        assert "do not match" in text_of(browser.submit(form, username=name, password="wrong"))
        browser.submit(form, username=name, password="for-tests")
        return {"Authorization": "Bearer " + app.log_in(browser)["access_token"]}


def tasks_from_the_api(url):
    token = httpx.post(url + "/token", data={"username": "user", "password": "for-tests"}).json()
    return httpx.get(url + "/tasks", headers={"Authorization": "Bearer " + token["access_token"]})


@pytest.mark.parametrize("era", ERAS)
def test_tools_and_routes_share_users_and_transactions(tasks, era):
    with tasks.wire("user", era) as wire, tasks.wire("admin", era) as other:
        task = wire.value("add_task", title=era)
        assert tasks_from_the_api(tasks.url).json() == [task]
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
