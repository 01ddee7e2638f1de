"""Each host's own guards: on the mount, stacked on a handler, and in `guards=`."""

import pytest

from tests.harness.matrix import mainly
from tests.harness.sites import DJANGO, FRAMEWORKS, Site, tag
from tests.harness.wire import ERAS, MODERN, RpcError, text

ANYONE_LOGGED_IN = ("login", "jwt")
GUARDS = {
    "asgi": ["login", "admin"],
    "wsgi": ["login", "admin"],
    "starlette": ["login", "admin", "redirecting", "homemade"],
    "fastapi": ["login", "admin", "security", "redirecting"],
    "flask": ["login", "jwt", "admin", "tuple", "redirecting"],
} | {host: ["login", "admin", "raising", "test", "drf"] for host in DJANGO}
everyone = pytest.mark.parametrize("user", [None, "bob", "alice"])


def may(user, guard):
    return user == "alice" or (user == "bob" and guard in ANYONE_LOGGED_IN)


def attempt(wire, method, **params):
    """Return None for success, or else the status and the message of the refusal."""
    try:
        result = wire.request(method, **params)
    except RpcError as error:
        assert error.status != 401 or error.headers["www-authenticate"]
        return error.status, error.message
    return (200, text(result)) if result.get("isError") else None


def uses(host, guard):
    """Yield a tag and a request that would note it, for each way to reach a guarded handler."""
    for style in ("listed", "stacked")[: 1 + (host in FRAMEWORKS and guard != "drf")]:
        name = f"{style}_{guard}"
        for method, item in (("tools/call", ""), ("tools/call", "_async"), ("prompts/get", "")):
            yield (mark := tag()), method, {"name": name + item, "arguments": {"tag": mark}}
        yield (mark := tag()), "resources/read", {"uri": f"{style}-{guard}://{mark}"}
    ref = {"type": "ref/prompt", "name": f"listed_{guard}"}
    argument = {"name": "tag", "value": tag()}
    yield argument["value"], "completion/complete", {"ref": ref, "argument": argument}


@everyone
@pytest.mark.contract
def test_on_the_mount(site, era, user):
    for guard in GUARDS[site.host]:
        mark, wire = tag(), site.wire(era, user, f"/guarded/{guard}")
        refusal = attempt(wire, "tools/call", name="purge", arguments={"tag": mark})
        assert site.journal(mark) == ([""] if may(user, guard) else []), guard
        if not may(user, guard):
            assert refusal[0] == (403 if user else 401), guard
            assert 0 < len(refusal[1]) < 80 and "<" not in refusal[1]


@everyone
@pytest.mark.contract
@pytest.mark.parametrize("era", mainly(ERAS, MODERN))
def test_on_handlers(site, era, user):
    wire = site.wire(era, user, "/open")
    for guard in GUARDS[site.host]:
        for mark, method, params in uses(site.host, guard):
            refusal = attempt(wire, method, **params)
            assert site.journal(mark) == ([""] if may(user, guard) else []), params
            assert (refusal is None) == may(user, guard), params
            if refusal is not None:
                assert "Internal" not in refusal[1] and "<" not in refusal[1], params
            if refusal and era != "sse" and site.host in FRAMEWORKS:
                # A challenge where logging in would help. Else the model gets to read why.
                forbidden = 200 if method == "tools/call" else 403
                assert refusal[0] == (forbidden if user else 401), params


@everyone
@pytest.mark.contract
def test_guards_hide_items_and_cover_subscriptions(site, user):
    wire, old = site.wire(MODERN, user, "/open"), site.wire("2025-11-25", user, "/open")
    lists = [wire.request(f"{kind}/list") for kind in ("tools", "prompts", "resources/templates")]
    assert {each["cacheScope"] for each in lists} == {"private"}
    for guard in GUARDS[site.host]:
        uri = f"listed-{guard}://x"
        shown = [
            f"listed_{guard}'" in str(each) or f"listed-{guard}:" in str(each) for each in lists
        ]
        assert shown == [may(user, guard)] * 3
        events = wire.start("subscriptions/listen", notifications={"resourceSubscriptions": [uri]})
        assert bool(events.next()["params"]["notifications"]) == may(user, guard)
        events.close()
        assert (attempt(old, "resources/subscribe", uri=uri) is None) == may(user, guard)


@pytest.mark.hosts(*FRAMEWORKS)
def test_only_who_can_read_a_resource_hears_of_its_updates(site):
    uris = ["stacked-admin://x", "orders://0", "orders://1"]
    for user, expected in (("bob", uris[2:]), ("alice", uris[::2])):
        wanted = {"resourceSubscriptions": uris}
        events = site.wire(user=user).start("subscriptions/listen", notifications=wanted)
        assert events.next()["params"]["notifications"] == {"resourceSubscriptions": expected}


@pytest.mark.hosts(*FRAMEWORKS)
def test_the_hosts_http_errors_are_readable(site):
    for status in (403, 404):
        result = site.wire(user="bob").call("refuse", status=status)
        assert (result["isError"], text(result)) == (True, "Not today.")


def check_site_wide_guard(site):
    for era in ERAS:
        assert attempt(site.wire(era, path="/private/mcp"), "tools/list")[0] == 401
        assert attempt(site.wire(era, "bob", "/private/mcp"), "tools/list") is None
    http, url = site.wire().http, site.url + "/private/mcp"
    for route in ("", "/", "/sse", "/sse/", "/messages", "/messages/"):
        for method in ("GET", "HEAD", "POST", "DELETE"):
            assert http.request(method, url + route).status_code == 401
    assert http.options(url, headers={"Origin": "https://app.example"}).status_code == 204


@pytest.mark.hosts("flask", "fastapi")
def test_site_wide_guards(site):
    check_site_wide_guard(site)


@pytest.mark.parametrize("host", mainly(DJANGO, "django-stock"))
def test_login_required_middleware(host):
    middleware = "django.contrib.auth.middleware.LoginRequiredMiddleware"
    with Site(host, SITE_MIDDLEWARE=middleware) as site:
        check_site_wide_guard(site)
        by_key = site.wire(path="/key", headers={"X-Key": "bob"})
        assert by_key.value("whoami")["user"] == "bob"


@pytest.mark.hosts("fastapi")
def test_a_routers_dependencies(site):
    assert attempt(site.wire(user="bob", path="/members/mcp"), "tools/list")[0] == 403
    assert attempt(site.wire(user="alice", path="/members/mcp"), "tools/list") is None


@pytest.mark.hosts(*DJANGO)
def test_rest_framework_authentication_and_throttling(site, era):
    user = tag()
    site.cookies(user)
    wire = site.wire(era, path="/key", headers={"X-Key": user})
    assert wire.value("whoami_async")["user"] == user
    assert wire.value("stacked_login_async", tag=tag()) == "in"
    with pytest.raises(RpcError) as caught:
        site.wire(era, "bob", "/key").call("whoami")
    assert (caught.value.status, caught.value.headers["www-authenticate"]) == (401, "Key")
    throttled = site.wire(path="/throttled", headers={"X-Key": user})
    assert [attempt(throttled, "tools/list") for _ in range(2)] == [None, None]
    with pytest.raises(RpcError) as caught:
        throttled.request("tools/list")
    assert (caught.value.status, "retry-after" in caught.value.headers) == (429, True)
