"""Tasks behind `SiteLogin`, on sites whose own auth knows nothing of its tokens."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.harness import processes
from tests.harness.matrix import mainly
from tests.harness.wire import accept, text
from tests.login import actors
from tests.login.running import RunningSite
from tests.tasks.support import WITH_TASKS, TaskWire

HOSTS = ("django-wsgi", "django-asgi", "flask", "fastapi", "starlette")


@pytest.fixture(scope="module", params=mainly(HOSTS, "django-wsgi", "fastapi"))
def site(request):
    with RunningSite(request.param) as site:
        paths = os.pathsep.join([str(processes.ROOT), os.environ["PYTHONPATH"]])
        env = {"LOGIN_HOST": site.host, "PYTHONPATH": paths}
        env |= dict.fromkeys(("SITE_FOLDER", "TMPDIR"), site.folder)
        command = [sys.executable, "-m", "tests.login.sites"]
        subprocess.run(command, env=os.environ | env, cwd=site.folder, check=True)
        server, app = processes.SERVERS[site.host], "tests.tasks.login_site:app"
        site.workers = [site.enter_context(processes.serve(server, app, env=env, cwd=site.folder))]
        site.origin, site.http = site.workers[0].url, site.enter_context(actors.http_client())
        site.url = site.origin + "/mcp"
        yield site
        assert "Traceback" not in site.log


def client(site, token, url=None):
    headers = {"Authorization": f"Bearer {token}"}
    return site.enter_context(TaskWire(url or site.url, headers=headers, capabilities=WITH_TASKS))


def test_a_task_runs_as_the_user_who_has_logged_in(site):
    url = site.origin + "/t/acme/mcp"  # This mount has act_as=.
    tokens = actors.App(site.http, url).log_in(site.browser("staff", url), access="read")
    staff = client(site, tokens["access_token"], url)
    found = staff.outcome("whoami_later")["result"]["structuredContent"]
    assert found == staff.value("whoami") and found["user"] == "staff" and found["client"]
    if site.host in ("flask", "fastapi"):
        assert text(staff.outcome("app_user_later")["result"]) == "staff"


def test_a_call_that_waits_leaves_its_task_the_only_database_connection(site):
    url = site.origin + "/t/acme/mcp"
    token = site.browser(url=url).new_token(access="full")
    with TaskWire(url, headers={"Authorization": f"Bearer {token}"}) as customer:
        assert customer.value("whoami_later") == {"user": "customer", "client": "Script"}


def test_a_task_does_not_start_once_its_connection_is_revoked(site):
    browser = site.browser()
    revoked, kept = (client(site, browser.new_token(name, access="full")) for name in "AB")
    id = revoked.submit("pause")
    [key] = revoked.until(id, "input_required")["inputRequests"]
    browser.revoke("A")
    kept.request("tasks/update", taskId=id, inputResponses={key: accept(yes=True)})
    assert "did not start" in kept.until(id)["error"]["message"]
    assert not Path(site.folder, "went-on").exists()
