import pytest

from tests.harness.matrix import mainly
from tests.harness.processes import serve

SERVERS = {
    "django": "uvicorn",
    "flask": "gthread",
    "starlette": "uvicorn",
    "fastapi": "uvicorn",
    "wsgi": "gthread",
}


def start(host):
    return serve(SERVERS[host], "tests.extensions.hosts_site:app", env={"HOST": host})


@pytest.fixture(scope="module", params=mainly(SERVERS, "django", "flask", "fastapi"))
def site(request):
    with start(request.param) as process:
        process.host = request.param
        yield process
