"""What only Django has: admin pages for connections and activity, and `ALLOWED_HOSTS`."""

import re

import pytest

from tests.harness.processes import eventually
from tests.login.actors import text_of, whoami
from tests.login.running import RunningSite


@pytest.fixture(scope="module")
def site():
    with RunningSite("django-fast") as site:
        yield site.start()
        assert "Traceback" not in site.log, site.log


def test_djangos_admin_shows_and_revokes_its_own_hosts_connections(site):
    token, staff = site.browser().new_token("<b>Audited</b>"), site.browser("staff").http
    whoami(site.http, site.url, token)
    admin = site.origin + "/admin/mcp_asgi_django"
    eventually(
        lambda: "<b>Audited</b>tools/callwhoamiok" in text_of(staff.get(admin + "/activity/"))
    )
    other_tenant = {"Host": "south.shop.example"}
    listing = staff.get(admin + "/connection/?q=Audited")
    assert "&lt;b&gt;Audited" in listing.text
    assert "&lt;b&gt;Audited" not in staff.get(admin + "/connection/", headers=other_tenant).text
    [id] = re.findall(r'name="_selected_action" value="(.*?)"', listing.text)
    form = {"action": "delete_selected", "_selected_action": id, "post": "yes"}
    form["csrfmiddlewaretoken"] = staff.cookies["csrftoken"]
    assert staff.post(admin + "/connection/", data=form).is_redirect
    assert whoami(site.http, site.url, token) == 401


def test_a_host_that_django_allows_needs_no_url(site):
    path, headers = "/.well-known/openid-configuration", {"Host": "north.shop.example"}
    metadata = site.http.get(site.url + path, headers=headers).json()
    assert metadata["issuer"] == "https://north.shop.example/mcp"
