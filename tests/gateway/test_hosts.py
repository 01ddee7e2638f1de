"""Flask and FastAPI, on servers that end with no chance to clean up."""

import pytest

from tests.gateway.support import BOTH, SAMPLE, alive
from tests.harness.matrix import extra
from tests.harness.processes import eventually, serve
from tests.harness.wire import Wire, accept, text

ANN = {"Authorization": "Bearer ann"}
ANSWERS = (accept(name="Ann"), SAMPLE)


@pytest.mark.parametrize(
    ("app", "server"), [extra("flask", "gthread"), extra("flask", "gevent"), ("fastapi", "uvicorn")]
)
def test_upstreams_work_and_end_with_the_server(app, server):
    with serve(server, f"tests.gateway.hosts:{app}") as process:
        for era in BOTH:
            with Wire(process.url + "/mcp", era, ANN | {"X-Name": era}) as client:
                assert client.value("name") == era
                assert client.value("interview", answers=ANSWERS) == "Ann: Hello"
                pid = client.value("crude_pid")
        process.terminate() if server == "uvicorn" else process.kill()
        process.popen.wait(30)
        eventually(lambda: not alive(pid))


def test_commands_under_gevent_fail_restart_and_give_way(tmp_path):
    with serve("gevent", "tests.gateway.hosts:flask") as process:
        with Wire(process.url + "/mcp", headers=ANN) as client:
            assert "was not found" in text(client.call("absent_pid"))
            long = {"name": "sdk_review", "arguments": {"topic": "é" * 200_000}}
            [message] = client.request("prompts/get", **long)["messages"]
            assert message["content"]["text"] == "Review " + "é" * 200_000
            assert "may or may not" in text(client.call("sdk_crash", path=str(tmp_path / "runs")))
            assert client.value("sdk_greet", answers=ANSWERS) == "Hello, Ann"
            first = client.value("crude_pid")
        with Wire(process.url + "/mcp", BOTH[1], ANN) as client:
            assert client.value("crude_pid") != first
        eventually(lambda: not alive(first))
        assert "Traceback" not in process.log
