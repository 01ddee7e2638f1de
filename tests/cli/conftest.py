import pytest
from click.testing import CliRunner

from mcp_asgi.cli.commands import cli
from tests.harness.processes import ROOT, Process, free_port, server_command


@pytest.fixture(scope="package")
def deployed():
    port = free_port()
    command = server_command("uvicorn", "tests.cli.sites:app", port)
    with Process(command, port, {"SITE_ORIGIN": f"http://127.0.0.1:{port}"}) as process:
        yield process


@pytest.fixture
def command(monkeypatch):
    """Run a command in this process, which spares each the import of the SDK."""
    monkeypatch.chdir(ROOT)
    monkeypatch.syspath_prepend(ROOT)  # So that what the command adds is taken away again.
    runner = CliRunner(env={"COLUMNS": "120"}, catch_exceptions=False)
    return lambda *words, **options: runner.invoke(cli, words, **options)
