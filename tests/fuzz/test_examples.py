"""Each fuzz target passes on its examples. They need a process of their own, as Django does."""

import subprocess
import sys

from tests.fuzz import AREAS
from tests.harness.processes import ROOT


def test_every_target_passes_on_its_examples():
    command = [sys.executable, "-m", "tests.fuzz", "0"]
    run = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert {line.partition(".")[0] for line in run.stdout.splitlines()} == set(AREAS)
