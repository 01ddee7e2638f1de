import os
from pathlib import Path

import pytest

STARTUP = Path(__file__).parent / "harness/startup"


def pytest_configure():
    paths = dict.fromkeys([str(STARTUP), *os.environ.get("PYTHONPATH", "").split(os.pathsep)])
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="run every test on every host and server")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    if not config.getoption("all"):
        config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker("extra")])
        items[:] = [item for item in items if not item.get_closest_marker("extra")]
    if config.pluginmanager.hasplugin("xdist"):
        # Tests that share a running site go to one worker, so that it starts only once.
        for item in items:
            if not item.get_closest_marker("xdist_group"):
                item.add_marker(pytest.mark.xdist_group(item.nodeid.partition("::")[0]))
