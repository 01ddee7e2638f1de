"""`check`, against a sound deployment and against faults planted in a real nginx."""

import json

import pytest

from tests.harness.processes import free_port, nginx, serve

KEY = ("--header", "Authorization: Bearer key")
BUFFER = "proxy_ignore_headers X-Accel-Buffering;"


@pytest.fixture
def check(command):
    def run(url, *options):
        done = command("check", url, "--json", *options)
        findings = json.loads(done.stdout)
        faults = {each["topic"]: each for each in findings if each["status"] == "fail"}
        assert done.exit_code == bool(faults)
        assert all(each["fix"] for each in findings if each["status"] in ("warn", "fail"))
        return faults, {each["topic"]: each for each in findings}

    return run


def test_nginx_with_its_defaults_passes_and_no_tool_is_called(check, deployed):
    before = len(deployed.log)
    with nginx([deployed.port]) as proxy:
        faults, found = check(proxy.url + "/keyed", *KEY)
    assert not faults
    passed = {topic for topic, each in found.items() if each["status"] == "ok"}
    assert passed >= {"redirects", "origin", "versions", "sessions", "streaming", "legacy SSE"}
    assert (
        "2026-07-28, 2025-11-25, 2025-06-18, 2025-03-26, 2024-11-05" in found["versions"]["detail"]
    )
    assert "served ping" in deployed.log[before:] and "tools/call" not in deployed.log[before:]


@pytest.mark.parametrize(
    ("directives", "topic", "fix"),
    [
        (
            BUFFER + "proxy_hide_header Content-Encoding; gzip on; gzip_types *;",
            "streaming",
            "gzip",
        ),
        ('proxy_set_header Origin "";', "origin", "pass the Origin header"),
        ('proxy_set_header Mcp-Method "";', "versions", "Mcp-* headers"),
        ('proxy_set_header Mcp-Session-Id "";', "sessions", "Mcp-* headers"),
        ("proxy_set_header Host $request_id;", "sessions", "the same Host"),
        ('proxy_set_header Authorization "";', "login", "passes the Authorization header"),
        ("proxy_hide_header WWW-Authenticate;", "login", "WWW-Authenticate header back"),
        ("if ($uri = /keyed) { return 301 /keyed/; }", "redirects", "Give clients that URL"),
        ("return 302 /accounts/login/;", "redirects", "answer 401"),
        ("default_type text/html; return 200 '<html>';", "connection", "Check the path"),
        ("limit_except GET { deny all; }", "login", "Check them"),
    ],
)
def test_a_planted_fault_is_found(check, deployed, directives, topic, fix):
    seconds = "1" if topic == "streaming" else "15"
    with nginx([deployed.port], directives) as proxy:
        faults, _ = check(proxy.url + "/keyed", *KEY, "--timeout", seconds)
    assert fix in faults[topic]["fix"]


def test_buffering_in_front_of_gunicorn(check):
    with serve("gthread", "tests.cli.sites:wsgi") as app, nginx([app.port], BUFFER) as proxy:
        assert not check(app.url + "/mcp", "--timeout=30")[0]
        faults, _ = check(proxy.url + "/mcp", "--timeout=1")
    assert all("proxy_buffering off" in faults[each]["fix"] for each in ("streaming", "legacy SSE"))


def test_a_prefix_that_the_app_does_not_know_breaks_legacy_sse(check, deployed):
    with nginx([deployed.port], "rewrite ^/api(.*) $1 break;", "/api") as proxy:
        faults, _ = check(proxy.url + "/api/mcp")
    assert list(faults) == ["legacy SSE"] and "prefix" in faults["legacy SSE"]["fix"]


def test_nothing_behind_the_proxy_or_at_the_port(check):
    with nginx([free_port()]) as proxy:
        assert "502" in check(proxy.url + "/mcp")[0]["connection"]["detail"]
    assert "server is running" in check(proxy.url + "/mcp")[0]["connection"]["fix"]


def test_oauth_metadata_is_followed_to_the_issuer(check, deployed):
    faults, found = check(deployed.url + "/oauth")
    assert not faults
    statuses = [found[topic]["status"] for topic in ("login", "metadata", "issuer", "versions")]
    assert statuses == ["ok", "ok", "ok", "skip"]


def test_oauth_that_names_the_address_behind_the_proxy(check, deployed):
    with nginx([deployed.port]) as proxy:
        assert "public URL" in check(proxy.url + "/oauth")[0]["metadata"]["fix"]


def test_a_legacy_sse_url(check, deployed):
    faults, found = check(deployed.url + "/mcp/sse")
    assert not faults and found["legacy SSE"]["status"] == "ok"


def test_the_report_for_people(command, deployed):
    lines = command("check", deployed.url + "/mcp").stdout.splitlines()
    warning = lines.index("WARN  login       No login is needed to connect.")
    assert "pass auth=" in lines[warning + 1]
