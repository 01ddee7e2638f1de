"""A function that ends with its response, and so can hold no stream."""

import pytest
from werkzeug.test import Client

from mcp_asgi import Server, wsgi_app
from tests.deployments.test_servers import OLD, hold_stream
from tests.harness.matrix import mainly
from tests.harness.sites import PROGRESS, Site
from tests.harness.wire import ERAS, MODERN, accept, text


@pytest.mark.parametrize(
    "host", mainly(["asgi", "fastapi", "django-asgi", "django-fast"], "fastapi", "django-fast")
)
def test_mangum(host):
    with Site(host, "mangum") as site:
        assert [hold_stream(site.wire(era)) for era in ERAS] == [503, 405, 503]
        assert "serverless" in site.log
        for era in (MODERN, OLD):
            wire = site.wire(era, "bob")
            assert wire.value("chatter", count=2, pause=0.1, _meta=PROGRESS) == "said"
            assert 2 in [each["params"].get("progress") for each in wire.notifications]
            assert wire.value("refund", tag="x", answers=[accept(yes=True)])["user"] == "bob"
        assert "cannot keep a stream open" in text(site.wire("2025-06-18").call("refund", tag="x"))
        assert "Traceback" not in site.log


@pytest.mark.parametrize("variable", ["AWS_LAMBDA_FUNCTION_NAME", "FUNCTIONS_WORKER_RUNTIME"])
def test_any_other_adapter_is_known_by_its_platform(monkeypatch, variable):
    monkeypatch.setenv(variable, "shop")
    client = Client(wsgi_app(Server("function"), auth=None))
    environ = {"SERVER_SOFTWARE": "Werkzeug"}  # Anywhere else, this one would get its stream.
    assert client.get("/mcp/sse", multithread=True, environ_base=environ).status_code == 503
