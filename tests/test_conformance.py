"""The official conformance runner, on every host."""

import json
import subprocess
import sys

import pytest

from tests.harness.processes import NODE_MODULES, SERVERS, Process, free_port, node

RUNNER = NODE_MODULES / "@modelcontextprotocol/conformance/dist/index.js"
SCENARIOS = {"2026-07-28": 40, "2025-11-25": 33}


@pytest.mark.parametrize("revision", SCENARIOS)
@pytest.mark.parametrize("name", SERVERS)
def test_every_scenario_passes_without_a_warning(name, revision, tmp_path):
    runner, port = [node(), RUNNER, "server", "--requirements", revision], free_port()
    with Process(
        [sys.executable, "-m", "tests.conformance.serve", name, str(port)], port
    ) as server:
        run = subprocess.run([*runner, "--url", server.url + "/mcp", "-o", tmp_path], stdout=-1)
        assert "Traceback" not in server.log
    reports = [path for path in tmp_path.glob("*/checks.json") if "tasks-" not in path.parent.name]
    checks = [check for path in reports for check in json.loads(path.read_text())]
    assert [check for check in checks if check["status"] not in ("SUCCESS", "INFO")] == []
    assert len(reports) == SCENARIOS[revision]
    assert run.returncode == 0
