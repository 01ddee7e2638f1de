"""Handlers have what a view has: its thread, user, session, transaction and clean-up."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness.sites import DJANGO, FRAMEWORKS, ON_WSGI, PROGRESS, UNWRAPPED, Site, tag
from tests.harness.wire import ERAS, MODERN, RpcError, accept, text

streamed_or_not = pytest.mark.parametrize("meta", [None, PROGRESS])


@streamed_or_not
@pytest.mark.contract
def test_a_def_handler_stays_on_the_requests_thread(site, era, meta):
    """The sites' middleware clears the thread-local when the view returns."""
    found = site.wire(era, headers={"X-Tag": "mine"}).value("same_thread", _meta=meta)
    has_thread = site.host not in ("asgi", "starlette", "fastapi")
    assert found == {"same": True, "loop": False, "tag": "mine" if has_thread else None}


@pytest.mark.contract
def test_many_users_at_once(site):
    def call(number):
        tool = ("whoami", "whoami_async")[number % 2]
        found = wires[number].value(tool, wait=0.05, _meta=PROGRESS)
        return found["user"], found["tag"]

    names = [f"user{number}" for number in range(48)]
    wires = [
        site.wire(ERAS[number // 2 % 2], name, worker=number % 3 % 2, headers={"X-Tag": name})
        for number, name in enumerate(names)
    ]
    with ThreadPoolExecutor(48) as pool:
        assert list(pool.map(call, range(48))) == [(name, name) for name in names]


@pytest.mark.hosts("flask", *DJANGO)
@streamed_or_not
def test_async_handlers_see_the_requests_globals(site, era, meta):
    wire = site.wire(era, "bob", headers={"X-Tag": "mine"})
    expected = ["mine", "bob", "mine"] if site.host == "flask" else ["Ja", "bob", "bob"]
    assert wire.value("globals_async", _meta=meta) == expected


@pytest.mark.hosts("flask", *DJANGO)
@streamed_or_not
@pytest.mark.logs("RuntimeError")
def test_a_failing_tool_leaves_no_writes(site, era, meta):
    wire = site.wire(era)
    for tool in ["write"] if site.host == "flask" else ["write", "write_async"]:
        kept, lost = tag(), tag()
        assert wire.value(tool, text=kept, _meta=meta) == 1
        assert wire.call(tool, text=lost, fail=True, _meta=meta)["isError"]
        assert (wire.value("count", text=kept), wire.value("count", text=lost)) == (1, 0)


@pytest.mark.hosts(*DJANGO)
@pytest.mark.parametrize("what", ["query", "error", "unserialisable", "ask"])
@pytest.mark.logs("no such table", "pydantic_core.")
def test_every_other_ending_rolls_back_too(site, what):
    wire, mark = site.wire(), tag()
    result = wire.start("tools/call", name="write_then", arguments={"text": mark, "what": what})
    assert result.next()["result"].keys() & {"isError", "inputRequests"}
    assert wire.value("count", text=mark) == 0


@pytest.mark.hosts(*DJANGO)
@pytest.mark.parametrize("header", ["X-Audit", "X-Atomic"])
def test_a_streaming_tool_that_fails_does_not_take_middlewares_writes_with_it(site, header):
    """The middleware writes on the way out, or in a transaction around the view."""
    audit, lost = tag(), tag()
    wire = site.wire(headers={header: audit})
    assert text(wire.call("write", text=lost, fail=True, _meta=PROGRESS)) == "Failed."
    assert [site.wire().value("count", text=mark) for mark in (audit, lost)] == [1, 0]


@pytest.mark.hosts(*DJANGO)
@pytest.mark.parametrize("tool", ["yes", "yes_async"])
def test_an_async_hook_can_choose_the_language(site, tool):
    assert text(site.wire().call(tool)) == "Oui"


@pytest.mark.hosts("flask", "django-wsgi", "django-fast")
def test_a_result_that_middleware_replaces_is_no_success(site, era):
    wire = site.wire(era).connect()
    wire.http.headers["X-Replace"] = "1"
    events = wire.begin("tools/call", name="write", arguments={"text": tag()}, _meta=PROGRESS)
    with pytest.raises(RpcError, match="failed after the call had run"):
        wire.finish(events)


@pytest.mark.hosts(*DJANGO)
def test_a_connection_that_middleware_swapped_in_is_the_handlers_alone(site, era):
    wire = site.wire(era, headers={"X-Swap": "acme"})
    assert wire.value("connection_tenant", _meta=PROGRESS) == "acme"
    assert {site.wire().value("connection_tenant") for _ in range(12)} == {"nobody"}


@pytest.mark.hosts("flask")
@streamed_or_not
def test_teardown_runs_once_and_after_the_handler(site, meta):
    mark = tag()
    site.wire(headers={"X-Tag": mark}).call("write", text=mark, _meta=meta)
    site.wait_until(mark, "torn down")
    assert site.journal(mark) == ["resumed", "torn down"]


def check_session_writes(site, server_side):
    wire = site.wire(user=tag())
    for tool, meta in (("remember", None), ("remember_async", None), ("remember_early", PROGRESS)):
        wire.value(tool, value=tool, _meta=meta)
        assert wire.value("recall") == tool
    for era in ERAS:
        # Until the session has been written to, the head goes out at the first event, or as a 202.
        has_head_gone = site.host not in (ON_WSGI if era == "sse" else UNWRAPPED)
        for tool in ("remember", "remember_async", "remember_twice"):
            wire = site.wire(era, tag())
            late = wire.call(tool, value="late", _meta=PROGRESS)
            if server_side or not has_head_gone or (tool == "remember_twice" and era != "sse"):
                assert wire.value("recall") == "late"
            else:
                assert late["isError"] and "needs a cookie" in text(late)


@pytest.mark.hosts(*FRAMEWORKS)
def test_no_session_write_is_lost_silently(site):
    check_session_writes(site, server_side=site.host in DJANGO)


def test_djangos_cookie_sessions():
    with Site("django-wsgi", SITE_SESSIONS="signed_cookies") as site:
        check_session_writes(site, server_side=False)


@pytest.mark.hosts("django-wsgi", "django-fast")
def test_a_session_that_would_begin_after_the_headers(site):
    assert "needs a cookie" in text(site.wire().call("remember", value="x", _meta=PROGRESS))


@pytest.mark.hosts("fastapi")
@streamed_or_not
def test_dependencies_with_overrides_cookies_and_clean_up(site, era, meta):
    mark = tag()
    wire = site.wire(era, headers={"X-Tag": mark})
    assert wire.value("with_database", _meta=meta) == "overridden"
    site.wait_until(mark, "background")
    assert site.journal(mark) == ["opened", "used", "committed", "closed", "background"]
    assert set(wire.http.cookies) == {"site_wide", "from_dependency", "from_tool"}


@pytest.mark.hosts("fastapi")
def test_dependencies_see_a_failure_and_cannot_be_set(site):
    mark = tag()
    wire = site.wire(MODERN, headers={"X-Tag": mark})
    assert "taste: Unknown argument" in text(wire.call("with_database", taste="mine"))
    assert text(wire.call("with_database", fail=True)) == "Failed."
    assert site.journal(mark) == ["opened", "used", "closed"]
    assert "header.x-tag: Field required" in text(site.wire().call("with_database"))


@pytest.mark.hosts("fastapi")
def test_a_standing_stream_keeps_no_dependency_open(site):
    mark = tag()
    wire = site.wire(path="/with-database", headers={"X-Tag": mark})
    events = wire.start("subscriptions/listen", notifications={"toolsListChanged": True})
    assert events.next()["params"]["notifications"]
    assert site.journal(mark) == ["opened", "committed", "closed"]


def test_a_django_tool_that_reruns_is_a_transaction_without_atomic_requests():
    with Site("django-stock", SITE_NOT_ATOMIC="1") as site:
        wire, once, plain = site.wire(), tag(), tag()
        # The name is unique, so the second run would fail if the first had left its row.
        wire.call("write_then", text=once, what="ask", answers=[accept(yes=True)])
        assert wire.call("write", text=plain, fail=True)["isError"]
        assert [wire.value("count", text=mark) for mark in (once, plain)] == [1, 1]
        assert "Traceback" not in site.log


@pytest.mark.hosts("django-wsgi", "django-fast")
def test_the_wrapper_serves_an_endpoint_in_a_urlconf_that_middleware_chose(site, era):
    wire = site.wire(era, path="/tenant/open", headers={"X-Urlconf": "1"})
    gate = tag()
    events = wire.begin("tools/call", name="gated", arguments={"gate": gate}, _meta=PROGRESS)
    assert events.next()["params"]["progress"] == 1
    site.open_gate(gate)
    assert text(wire.finish(events)) == gate
    assert wire.value("survey", answers=[accept(name="Ada"), accept(value=True)], _meta=PROGRESS)


@pytest.mark.hosts(*DJANGO)
def test_middleware_that_makes_error_pages_does_not_destroy_a_reply(site, era):
    wire = site.wire(era, headers={"X-Error-Page": "1"})
    assert text(wire.call("fail", how="expected")) == "Out of stock."
    assert wire.value("refund", tag=tag(), answers=[accept(yes=True)])["sure"]


@pytest.mark.hosts("django-wsgi", "django-fast")
def test_our_handlers_run_the_middlewares_own_exception_hooks(site):
    mark = tag()
    site.wire(headers={"X-Tag": mark}).call("fail", how="expected")
    assert site.journal(mark) == ["Out of stock."]
