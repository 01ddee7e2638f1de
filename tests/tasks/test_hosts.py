"""A task's life on each host, with the threads of the web process."""

import os
import re
import subprocess
import sys

import pytest

from tests.harness.matrix import mainly
from tests.harness.processes import eventually
from tests.harness.wire import ERAS, MODERN, RpcError, accept, text
from tests.tasks.support import HOSTS, Site


@pytest.fixture(scope="module", params=mainly(HOSTS, "django", "fastapi"))
def site(request):
    with Site(request.param, wait=3) as site:
        site.start_web()
        yield site
        assert site.log.count("Traceback") == site.log.count("RuntimeError: a secret"), site.log


def id_in(result):
    """Read it from the text, as a model would."""
    [id] = re.findall(r'task_status with task_id="(\w+)"', text(result))
    assert result["_meta"]["mcp-asgi/task"]["taskId"] == id and not result.get("isError")
    return id


def test_a_task_runs_as_its_user_behind_the_middleware(site):
    for user, tenant in (("ann", "north"), ("bob", "south")):
        task = site.client(user, host=f"{tenant}.example").outcome("whoami")
        assert text(task["result"]) == f"{user} at {tenant}"


def test_progress_is_its_status_and_no_credential_is_stored(site):
    ann = site.client()
    id = ann.submit("work", label="progress", until="go-on")
    eventually(lambda: ann.task(id).get("statusMessage") == "Halfway (1 of 2)")
    assert "go-on" in site.stored() and "secret" not in site.stored()
    site.set("go-on")
    task = ann.until(id)
    assert (task["status"], text(task["result"])) == ("completed", "Done progress")
    assert "statusMessage" not in task and task["ttlMs"] > 86_400_000
    eventually(lambda: "go-on" not in site.stored())  # The arguments are not kept.


def test_to_others_it_does_not_exist(site):
    ann = site.client()
    id = ann.submit("work", until="not-yours")
    for other in (site.client("bob"), site.client(host="other.example")):
        for method in ("tasks/get", "tasks/cancel", "tasks/update"):
            with pytest.raises(RpcError, match="There is no task") as refused:
                other.request(method, taskId=id, inputResponses={})
            assert refused.value.code == -32602
        assert "There is no task" in text(other.call("task_status", task_id=id, cancel=True))
        listening = other.start("subscriptions/listen", notifications={"taskIds": [id]})
        assert listening.next()["params"]["notifications"] == {}
    site.set("not-yours")
    assert ann.until(id)["status"] == "completed"


def test_each_kind_of_failure(site):
    ann = site.client()
    tool, crash, rpc = (ann.outcome("fail", how=how) for how in ("tool", "crash", "rpc"))
    assert (tool["status"], tool["result"]["isError"]) == ("completed", True)
    assert text(tool["result"]) == "No stock."
    assert text(crash["result"]).startswith("Internal error") and "secret" not in str(crash)
    assert (rpc["status"], rpc["error"]) == ("failed", {"code": -32050, "message": "Odd."})
    assert "Timed out" in text(ann.outcome("brief", until="never")["result"])


def test_bad_arguments_make_no_task(site):
    result = site.client().call("work", seconds="long")
    assert result["isError"] and "seconds" in text(result) and "taskId" not in result


@pytest.mark.parametrize("tool", ["work", "sleep"])
def test_cancelling_stops_the_handler(site, tool):
    ann, label = site.client(), f"cancel-{tool}"
    id = ann.submit(tool, label=label, **({"until": "never"} if tool == "work" else {}))
    eventually(lambda: site.runs()[label])
    ann.request("tasks/cancel", taskId=id)
    assert ann.until(id)["status"] == "cancelled" and not site.runs("end")[label]


def test_questions_come_before_the_task_and_then_from_it(site):
    ann = site.client()
    id = ann.submit("interview", answers=[accept(yes=True)])
    first, last = ann.until(id, "input_required")["inputRequests"]
    given = {first: accept(value="Ann"), "unknown": accept(value="?")}
    ann.request("tasks/update", taskId=id, inputResponses=given)
    assert list(ann.task(id)["inputRequests"]) == [last]
    given = {first: accept(value="Twice"), last: accept(value="Lee")}
    ann.request("tasks/update", taskId=id, inputResponses=given)
    [nickname] = ann.until(id, "input_required")["inputRequests"]
    assert nickname not in (first, last)
    ann.request("tasks/update", taskId=id, inputResponses={nickname: accept(value="Al")})
    assert text(ann.until(id)["result"]) == "True Ann Lee Al"


def test_a_question_holds_no_worker(site):
    ann = site.client()
    ids = [ann.submit("interview", answers=[accept(yes=True)]) for _ in range(5)]  # Of 4 threads.
    assert {ann.until(id, "input_required")["status"] for id in ids} == {"input_required"}
    for id in ids:
        ann.request("tasks/cancel", taskId=id)
        assert ann.task(id)["status"] == "cancelled"


def test_listeners_get_each_change(site):
    ann = site.client()
    id = ann.submit("work", label="heard", until="listening")
    events = ann.start("subscriptions/listen", notifications={"taskIds": [id, "0" * 32]})
    stream_id = ann.last["id"]
    assert events.next()["params"]["notifications"] == {"taskIds": [id]}
    while events.next()["params"].get("statusMessage") != "Halfway (1 of 2)":
        pass
    site.set("listening")
    last = events.next()
    assert last["method"] == "notifications/tasks"
    assert last["params"].pop("_meta") == {"io.modelcontextprotocol/subscriptionId": stream_id}
    assert last["params"]["status"] == "completed"
    assert last["params"].items() <= ann.task(id).items()
    events.close()


@pytest.mark.parametrize("era", ERAS)
def test_without_the_extension_a_quick_task_looks_like_a_call(site, era):
    ann = site.client(era=era, tasks=False)
    assert ann.value("whoami") == "ann at acme"
    answers = [accept(yes=True), *(accept(value=each) for each in ("Ann", "Lee", "Al"))]
    assert ann.value("interview", answers=answers) == "True Ann Lee Al"
    assert len(ann.questions) == 4
    assert text(ann.call("fail", how="rpc")) == "The task failed. Odd."


@pytest.mark.parametrize("era", mainly(ERAS, "2025-11-25"))
def test_without_the_extension_a_slow_task_gives_its_id(site, era):
    ann = site.client(era=era, tasks=False)
    id = id_in(ann.call("work", label=era, until=era, _meta={"progressToken": 1}))
    assert [each["params"]["message"] for each in ann.notifications] == ["Halfway"]
    assert id_in(ann.call("task_status", task_id=id, wait=False)) == id
    site.set(era)
    assert site.client(era=era, tasks=False).value("task_status", task_id=id) == f"Done {era}"
    assert site.runs()[era] == 1


def test_task_status_cancels(site):
    id = site.client().submit("work", until="never")
    result = site.client(tasks=False).call("task_status", task_id=id, cancel=True)
    assert text(result) == "The task was cancelled."


def test_a_client_that_leaves_before_it_has_the_id_cancels_the_task(site):
    ann = site.client(era=MODERN, tasks=False)
    arguments = {"label": "left", "until": "never"}
    events = ann.start("tools/call", name="work", arguments=arguments, _meta={"progressToken": 1})
    events.next()
    before = site.stored().count("'cancelled-")
    events.close()
    eventually(lambda: site.stored().count("'cancelled-") > before)


def test_django_gives_each_run_its_transaction():
    with Site("django", lease=2) as site:
        site.start_web()
        ann = site.client()
        assert ann.outcome("add_group", name="undone", fail=True)["result"]["isError"]
        # While this one holds SQLite's write lock, its worker cannot renew the lease.
        assert ann.outcome("add_group", name="kept", seconds=4)["status"] == "completed"
        assert ann.value("groups") == ["kept"]
        check = [sys.executable, "-m", "django", "check", "--settings=tests.tasks.django_settings"]
        assert (
            b"mcp.W005"
            in subprocess.run(check, env=os.environ | site.env(), capture_output=True).stderr
        )
