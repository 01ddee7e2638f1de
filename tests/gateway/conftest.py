import warnings
from contextlib import ExitStack

import pytest
from mcp.shared.exceptions import MCPDeprecationWarning

from tests.gateway.support import serve_sdk, serving


@pytest.fixture(autouse=True)
def _older_features_are_meant():
    with warnings.catch_warnings(action="ignore", category=MCPDeprecationWarning):
        yield


@pytest.fixture(scope="package")
def sdk_url():
    with serve_sdk() as process:
        yield process.url


@pytest.fixture
def front():
    """Serve a server until the test ends, and return the function that makes its clients."""
    with ExitStack() as stack:
        yield lambda server, **options: stack.enter_context(serving(server, **options))
