"""Who a task runs as, and what is checked again when it starts."""

import pytest

from tests.harness.matrix import mainly
from tests.harness.wire import RpcError, text
from tests.tasks.support import Site

HOSTS = ("django", "flask", "fastapi", "bare")


@pytest.fixture(scope="module", params=HOSTS)
def site(request):
    with Site(request.param, login="oauth") as site:
        site.start_web()
        yield site
        assert "Traceback" not in site.log


def test_it_runs_as_the_user_of_its_token_which_is_not_stored(site):
    bob = site.client("bob")
    assert text(bob.outcome("whoami")["result"]) == "bob at acme"
    id = bob.submit("scoped", until="stored")
    assert "issuer|bob" in site.stored() and "secret" not in site.stored()
    site.set("stored")
    assert text(bob.until(id)["result"]) == "Done "


def test_scopes_and_read_only_access_carry_over(site):
    looking = site.client(token="app.look")
    found = looking.outcome("access")["result"]["structuredContent"]
    assert found == {"scopes": ["look"], "client": "app", "ro": True}
    assert "read-only" in text(looking.call("work"))
    assert site.client(token="app.look", tasks=False).value("access")["ro"] is True


@pytest.mark.parametrize(
    ("tool", "token"), [("work", "other.write"), ("work", "app.look"), ("scoped", "app.read")]
)
def test_a_token_that_could_not_have_started_it_cannot_see_it(site, tool, token):
    id = site.client().outcome(tool)["taskId"]
    with pytest.raises(RpcError, match="There is no task"):
        site.client(token=token).task(id)


@pytest.mark.parametrize("login", ["own", "oauth"])
@pytest.mark.parametrize("host", mainly(HOSTS, "fastapi"))
def test_queued_tasks_survive_a_deploy_and_are_checked_again(host, login):
    with Site(host, login=login) as site:
        old = site.start_web(threads=0)
        kept = site.client().submit("whoami")
        locked = site.client().submit("guarded", label="locked")
        refused = {name: site.client(name).submit("work", label=name) for name in ("cy", "di")}
        site.remove_user("cy", "gone")
        site.remove_user("di", "inactive")
        site.set("locked")
        assert site.client().call("guarded")["isError"]
        old.kill()

        site.start_web(threads=1)
        ann = site.client()
        assert text(ann.until(kept)["result"]) == "ann at acme"
        assert text(ann.until(locked)["result"]) == "Permission denied."
        assert ann.outcome("work", label="last")["status"] == "completed"
        assert site.runs() == {"last": 1}
        assert site.stored().count("The task did not start") == len(refused)
        assert "Traceback" not in site.log
