"""The official conformance runner cannot tell that a gateway stands in front of the fixture."""

import sys

import pytest

from tests.conformance import runner
from tests.harness.processes import Process, free_port, serve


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
    _, scenarios, failed = runner.run(url, revision, tmp_path)
    assert failed == []
    assert scenarios > 30
