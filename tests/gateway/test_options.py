"""`UpstreamOptions` types `include`, so it must name exactly what the gateway takes."""

import re

import pytest

from mcp_asgi import ConfigurationError
from mcp_asgi.server.upstreams import UpstreamOptions
from tests.gateway.support import new_server
from tests.gateway.upstreams import sdk_server


def options_of(upstream):
    """The error for an unknown option lists the real ones, which come from the signatures."""
    with pytest.raises(ConfigurationError, match="timout= is not among its options") as error:
        new_server().include(upstream, timout=3)
    return set(re.findall(r"\w+", str(error.value).partition("its options:")[2]))


def test_the_typed_options_are_those_that_the_gateway_takes():
    taken = options_of("run") | options_of("http://127.0.0.1") | options_of(sdk_server())
    assert taken == UpstreamOptions.__annotations__.keys()
