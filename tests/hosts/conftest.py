import pytest

from tests.harness.sites import HOSTS, Site
from tests.harness.wire import ERAS


def pytest_generate_tests(metafunc):
    if "site" in metafunc.fixturenames:
        marker = metafunc.definition.get_closest_marker("hosts")
        metafunc.parametrize("site", marker.args if marker else HOSTS, indirect=True)


@pytest.fixture(scope="session")
def running_sites():
    sites = {}
    yield sites
    for site in sites.values():
        site.close()


@pytest.fixture
def site(request, running_sites):
    """A host's site, as two processes. Nothing that a test does may make it fail unexpectedly."""
    if request.param not in running_sites:
        running_sites[request.param] = Site(request.param, workers=2)
    site = running_sites[request.param]
    starts = [len(worker.log) for worker in site.workers]
    yield site
    site.clients.close()
    log = "".join(worker.log[start:] for worker, start in zip(site.workers, starts, strict=True))
    assert "Traceback" not in log or "failed (reference" in log, log
    assert "Warning" not in log, log


@pytest.fixture(params=ERAS)
def era(request):
    return request.param
