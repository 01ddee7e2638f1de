"""ASGI lets a server keep the case of header names, and some serverless adapters do."""

import json

import pytest

from tests.harness.matrix import mainly
from tests.harness.sites import APPS, Site
from tests.harness.wire import ERAS, HEADERS

FRONT = """
from tests.apps.{module} import {name} as inner

async def app(scope, receive, send):
    headers = [(name.title(), value) for name, value in scope.get("headers", ())]
    await inner(scope | {{"headers": headers}}, receive, send)
"""


class SiteWithCapitals(Site):
    @property
    def app(self):
        module, name = APPS[self.host].split(":")
        (self.folder / "front.py").write_text(FRONT.format(module=module, name=name))
        return f"--app-dir {self.folder} front:app"


@pytest.mark.parametrize(
    "host",
    mainly(["asgi", "starlette", "fastapi", "django-asgi", "django-fast"], "asgi", "django-fast"),
)
def test_names_with_capitals(host):
    with SiteWithCapitals(host) as site:
        assert [site.wire(era).value("add", a=1) for era in ERAS] == [2, 2, 2]
        wire = site.wire()
        foreign = wire.post(wire.message("tools/list"), {"Origin": "https://elsewhere.example"})
        assert foreign.response.status_code == 403
        long = wire.http.post(site.url + "/strict", content=json.dumps("x" * 1000), headers=HEADERS)
        assert long.status_code == 413
