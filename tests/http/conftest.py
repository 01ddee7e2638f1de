"""The `site` fixture.

A test of a protocol rule has no mark, and runs on the two drivers in this process. A test that is
marked `contract` runs on every real host, and one that is marked `hosts(...)` on those that it
names. With `--all`, the protocol's rules run on every real host too.
"""

import re

import pytest

from tests.harness.in_process import InProcessSite
from tests.harness.sites import HOSTS, Site
from tests.harness.wire import ERAS

IN_PROCESS = {"in-process-asgi": "asgi", "in-process-wsgi": "wsgi"}


def pytest_generate_tests(metafunc):
    if "site" not in metafunc.fixturenames:
        return
    if marker := metafunc.definition.get_closest_marker("hosts"):
        names = marker.args
    elif metafunc.definition.get_closest_marker("contract"):
        names = HOSTS
    else:
        names = [*IN_PROCESS, *(HOSTS if metafunc.config.getoption("all") else ())]
    sites = [pytest.param(name, marks=pytest.mark.xdist_group(name)) for name in names]
    metafunc.parametrize("site", sites, indirect=True)


@pytest.fixture(scope="session")
def running_sites():
    sites = {}
    yield sites
    for site in sites.values():
        site.close()


@pytest.fixture
def site(request, running_sites):
    """A host's site, as two workers. Its `log` has only what this test has caused."""
    name = request.param
    if name not in running_sites:
        driver = IN_PROCESS.get(name)
        running_sites[name] = InProcessSite(driver) if driver else Site(name, workers=2)
    site = running_sites[name]
    site.clear_log()
    yield site
    site.clients.close()
    marker = request.node.get_closest_marker("logs")
    assert unexpected_exceptions(site.log, marker.args if marker else ()) == [], site.log
    assert "Warning" not in site.log, site.log


def unexpected_exceptions(log, expected):
    """The last line of each traceback, unless the test's `logs` mark has a part of that line."""
    last_lines = re.findall(r"Traceback \(most recent call last\):\n(?: .*\n)*(.*)", log)
    return [line for line in last_lines if not any(part in line for part in expected)]


@pytest.fixture(params=ERAS)
def era(request):
    return request.param
