"""The official conformance runner cannot tell that a gateway stands in front of the fixture."""

import json
import subprocess
import sys

import pytest

from tests.harness.processes import NODE_MODULES, Process, free_port, node, serve

RUNNER = NODE_MODULES / "@modelcontextprotocol/conformance/dist/index.js"


@pytest.fixture(scope="module")
def url():
    port = free_port()
    command = [sys.executable, "-m", "tests.conformance.serve", "asgi", str(port)]
    with (
        Process(command, port) as fixture,
        serve("uvicorn", "tests.gateway.front:app", env={"UPSTREAM": fixture.url + "/mcp"}) as it,
    ):
        yield it.url + "/mcp"


@pytest.mark.parametrize("revision", ["2026-07-28", "2025-11-25"])
def test_every_scenario_passes_through(url, revision, tmp_path):
    options = ["--requirements", revision, "--url", url, "-o", tmp_path]
    subprocess.run([node(), RUNNER, "server", *options], stdout=subprocess.DEVNULL)
    reports = [path for path in tmp_path.glob("*/checks.json") if "tasks-" not in path.parent.name]
    checks = [check for path in reports for check in json.loads(path.read_text())]
    assert [check for check in checks if check["status"] not in ("SUCCESS", "INFO")] == []
    assert len(reports) > 30
