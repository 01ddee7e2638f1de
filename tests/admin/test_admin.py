"""The Django admin as tools. Run `pytest tests/admin/in_django` to see its tests one by one."""

import os
import subprocess
import sys

import pytest

from tests.harness import processes


def run_in_django(**env):
    command = [sys.executable, "-m", "pytest", "-q", "tests/admin/in_django"]
    run = subprocess.run(
        command, cwd=processes.ROOT, env=os.environ | env, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stdout + run.stderr


def test_on_sqlite():
    run_in_django()


@pytest.mark.extra
def test_on_postgresql():
    with processes.postgres() as db:
        run_in_django(DESK_POSTGRES=str(db.info.port))
