"""Flask and FastAPI, on servers that end with no chance to clean up."""

import pytest

from tests.gateway.support import BOTH, SAMPLE, alive
from tests.harness.processes import eventually, serve
from tests.harness.wire import Wire, accept, text

ANSWERS = (accept(name="Ann"), SAMPLE)


@pytest.mark.parametrize(("app", "server"), [("flask", "gthread"), ("fastapi", "uvicorn")])
def test_upstreams_work_and_end_with_the_server(app, server):
    with serve(server, f"tests.gateway.hosts:{app}") as process:
        for era in BOTH:
            with Wire(process.url + "/mcp", era, {"X-Name": era}) as client:
                assert client.value("name") == era
                assert client.value("interview", answers=ANSWERS) == "Ann: Hello"
                pid = client.value("crude_pid")
        process.terminate() if server == "uvicorn" else process.kill()
        process.popen.wait(30)
        eventually(lambda: not alive(pid))


def test_gevent_serves_objects_and_explains_commands():
    with (
        serve("gevent", "tests.gateway.hosts:flask") as process,
        Wire(process.url + "/mcp", headers={"X-Name": "n"}) as client,
    ):
        assert client.value("name") == "n"
        assert client.value("interview", answers=ANSWERS) == "Ann: Hello"
        assert "gevent does not let" in text(client.call("crude_pid"))
