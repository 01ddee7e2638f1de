from contextlib import ExitStack

import pytest

from tests.harness.processes import SERVERS, serve
from tests.harness.wire import MODERN, Wire

MODULES = {"django": "django_site", "flask": "flask_site"}


@pytest.fixture(scope="package")
def view_sites(tmp_path_factory):
    """A function from a host to its running site, which is started on first use."""
    running = {}
    with ExitStack() as stack:

        def site(host):
            if host not in running:
                module = MODULES.get(host.partition("-")[0], "starlette_site")
                app = f"tests.expose.{module}:{host.replace('-', '_')}"
                env = {"VIEWS_FOLDER": str(tmp_path_factory.mktemp(host))}
                running[host] = stack.enter_context(serve(SERVERS[host], app, env=env))
            return running[host]

        yield site


@pytest.fixture
def visit(view_sites, view_host):
    """Connect to the site: anonymously, as `user` by cookie, or as `token` by a bearer token."""
    with ExitStack() as stack:

        def connect(user=None, *, token=None, path="/mcp", era=MODERN, headers=None):
            url = view_sites(view_host).url
            if token:
                path, headers = "/token/mcp", {"Authorization": f"Bearer {token}"}
            wire = stack.enter_context(Wire(url + path, era, headers))
            if user:
                wire.http.get(f"{url}/log-in/{user}").raise_for_status()
            return wire

        yield connect
