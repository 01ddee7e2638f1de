"""Run the official conformance suite against a URL."""

import json
import subprocess

from tests.harness.processes import NODE_MODULES, node
from tests.harness.wire import MODERN, Wire

RUNNER = NODE_MODULES / "@modelcontextprotocol/conformance/dist/index.js"

# The runner has no checks in this one yet. tests/tasks covers the notifications.
ALWAYS_SKIPS = "tasks-status-notifications"


def run(url, revision, folder, tasks=False):
    """Return the exit status, the number of scenarios, and the checks that did not pass."""
    # A first question creates the backplane's file. On a busy disk the runner would not wait.
    with Wire(url, MODERN) as wire:
        wire.start("tools/call", name="test_streaming_elicitation").next()
    options = ["--requirements", revision, "--url", url, "-o", folder]
    status = subprocess.call([node(), RUNNER, "server", *options], stdout=subprocess.DEVNULL)
    left_out = ALWAYS_SKIPS if tasks else "tasks-"
    reports = [path for path in folder.glob("*/checks.json") if left_out not in path.parent.name]
    checks = [check for path in reports for check in json.loads(path.read_text())]
    return status, len(reports), [c for c in checks if c["status"] not in ("SUCCESS", "INFO")]
