"""Handlers have what a view has: its thread, user, session, transaction and clean-up."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness.sites import DJANGO, FRAMEWORKS, PROGRESS, Site, tag
from tests.harness.wire import ERAS, MODERN, text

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


@pytest.mark.hosts("flask", *DJANGO)
def test_a_handler_is_unwound_if_middleware_drops_its_response(site):
    mark = tag()
    wire = site.wire(headers={"X-Replace": "1", "X-Tag": mark})
    message = wire.message("tools/call", name="write", arguments={"text": mark}, _meta=PROGRESS)
    assert wire.post(message).response.text == "replaced"
    site.wait_until(mark, "torn down" if site.host == "flask" else "unwound")
    assert "resumed" not in site.journal(mark)
    assert site.wire().value("write", text=mark) == 1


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
        for tool in ("remember", "remember_async", "remember_twice"):
            wire = site.wire(era, tag())
            late = wire.call(tool, value="late", _meta=PROGRESS)
            if server_side:
                assert wire.value("recall") == "late"
            else:
                assert late["isError"] and "needs a cookie" in text(late)


@pytest.mark.hosts(*FRAMEWORKS)
def test_no_session_write_is_lost_silently(site):
    check_session_writes(site, server_side=site.host in DJANGO)


def test_djangos_cookie_sessions():
    with Site("django-wsgi", SITE_SESSIONS="signed_cookies") as site:
        check_session_writes(site, server_side=False)


@pytest.mark.hosts(*DJANGO)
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
    cookies = {"site_wide", "from_dependency", "from_tool"}
    if era != "sse":
        assert set(wire.http.cookies) == cookies - ({"from_tool"} if meta else set())
    assert "Too late to send set-cookie" in site.log or (era != "sse" and not meta)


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
