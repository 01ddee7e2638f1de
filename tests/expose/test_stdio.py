import json
import os
import subprocess
import sys

import pytest

from tests.harness.processes import ROOT
from tests.harness.wire import Wire

DJANGO = "import tests.expose.django_site; from django.core import management as m; "
COMMANDS = {
    "flask": ["-m", "flask", "--app", "tests.expose.flask_site:app"],
    "django": ["-c", DJANGO + "m.execute_from_command_line()"],
}


@pytest.mark.parametrize("host", COMMANDS)
def test_a_view_runs_as_the_commands_user(host, tmp_path):
    with Wire("") as wire:
        message = wire.message("tools/call", name="whoami", arguments={})
    done = subprocess.run(
        [sys.executable, *COMMANDS[host], "mcp", "stdio", "--user", "ada"],
        input=json.dumps(message) + "\n",
        env=os.environ | {"VIEWS_FOLDER": str(tmp_path)},
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)["result"]
    assert result.get("structuredContent") == {"user": "ada", "path": "/whoami"}, done.stderr
