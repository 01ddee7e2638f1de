"""The official conformance runner, on every host."""

import sys

import pytest

from tests.conformance import runner
from tests.harness.matrix import mainly
from tests.harness.processes import SERVERS, Process, free_port

SCENARIOS = {"2026-07-28": 49, "2025-11-25": 33}


@pytest.mark.parametrize("revision", SCENARIOS)
@pytest.mark.parametrize("name", mainly(SERVERS, "starlette", "flask"))
def test_every_scenario_passes_without_a_warning(name, revision, tmp_path):
    port = free_port()
    command = [sys.executable, "-m", "tests.conformance.serve", name, str(port)]
    with Process(command, port) as server:
        status, scenarios, failed = runner.run(server.url + "/mcp", revision, tmp_path, tasks=True)
        assert "Traceback" not in server.log
    assert (failed, scenarios, status) == ([], SCENARIOS[revision], 0)
