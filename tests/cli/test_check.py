"""`check`, against a sound deployment and against faults planted in a real nginx."""

import base64
import itertools
import json
import time
import zlib

import pytest

from tests.cli.stub import head, reply, self_signed, stub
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
    assert "listed" in found["tools"]["detail"]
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


def listing(pages, modern=True):
    def answer(request):
        method = request.message.get("method")
        if method == "initialize":
            return reply(200, {"jsonrpc": "2.0", "result": {}}, "Mcp-Session-Id: a")
        result = {}
        if not (modern or request.headers["mcp-session-id"]):
            return reply(400, {"jsonrpc": "2.0"})
        if method == "tools/list":
            page = int(request.message["params"].get("cursor", 0))
            result = {"tools": pages[page], "nextCursor": str(page + 1) * (page + 1 < len(pages))}
        return reply(200, {"jsonrpc": "2.0", "result": result})

    return answer


def tool(name, top=None, **properties):
    return {"name": name, "inputSchema": {"type": "object", "properties": properties} | (top or {})}


@pytest.mark.parametrize("modern", [True, False])
def test_tools_that_model_apis_refuse(command, modern):
    text = {"type": "string"}
    first = [tool("fine", a=text), tool("a.b"), tool("1st"), tool("paged", **{"p[n]": text})]
    second = [
        tool("either", {"anyOf": []}),
        tool("bare", a={"type": "array"}),
        tool("union", a={"type": "object", "properties": {"b": {"type": ["string", "null"]}}}),
        tool("numbers", a={"type": "integer", "enum": [1]}),
        tool("tree", a={"$ref": "#"}),
        "nonsense",
    ]
    with stub(listing([first, second], modern)) as url:
        found = json.loads(command("check", url, "--json").stdout)
    details = [each["detail"] for each in found if each["topic"] == "model APIs"]
    assert [each.partition(": ")[2] for each in details] == [
        "'a.b'.",
        "'1st'.",
        "'paged' ('p[n]').",
        "'either' (anyOf).",
        *(f"'{name}' ('a')." for name in ("bare", "union", "numbers", "tree")),
        "number 10.",
    ]


@pytest.mark.parametrize(
    ("tools", "status", "detail"),
    [
        ([tool("a")] * 128, "ok", "128 listed"),
        ([tool("a")] * 129, "warn", "OpenAI takes 128"),
        ([tool("a") | {"description": "a" * 2_000_000}], "warn", "about 500,0"),
    ],
    ids=["full", "too many", "too long"],
)
def test_the_size_of_the_tool_list(check, tools, status, detail):
    with stub(listing([tools])) as url:
        found = check(url)[1]
    assert (found["tools"]["status"], found["model APIs"]["status"]) == (status, "ok")
    assert detail in found["tools"]["detail"]


def refusing(request):
    return reply(401, {}, "WWW-Authenticate: Bearer")


@pytest.mark.parametrize(
    ("flaw", "trusted", "detail", "fix"),
    [
        ({}, False, "self-signed", "SSL_CERT_FILE"),
        ({"address": "127.0.0.2"}, True, "mismatch", "for this name"),
        ({"days_left": -1}, True, "expired", "Renew"),
    ],
)
def test_a_bad_certificate(check, tmp_path, monkeypatch, flaw, trusted, detail, fix):
    certificate = self_signed(tmp_path, **flaw)
    if trusted:
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    with stub(refusing, certificate) as url:
        faults, found = check(url + "/mcp", *KEY)
    assert list(found) == ["connection"]
    assert detail in faults["connection"]["detail"] and fix in faults["connection"]["fix"]


def test_the_fix_for_a_private_certificate_works(check, tmp_path, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate := self_signed(tmp_path)))
    with stub(refusing, certificate) as url:
        assert check(url + "/mcp")[1]["connection"]["status"] == "ok"
        certificate.unlink()
        assert "SSL_CERT_FILE" in check(url + "/mcp")[0]["connection"]["fix"]


def test_the_wrong_scheme(check, deployed, tmp_path):
    assert "plain HTTP" in check(deployed.url.replace("http:", "https:"))[0]["connection"]["fix"]
    with stub(refusing, self_signed(tmp_path)) as url:
        assert "scheme" in check(url.replace("https:", "http:"))[0]["connection"]["fix"]


def naming(issuer, seen):
    def answer(request):
        seen.append(request)
        own = f"http://{request.headers['host']}"
        if request.path == "/metadata":
            return reply(200, {"resource": own.upper() + "/mcp", "authorization_servers": [issuer]})
        return reply(401, {}, f'WWW-Authenticate: Bearer resource_metadata="{own}/metadata"')

    return answer


def test_an_issuer_with_a_bad_certificate(check, tmp_path):
    with stub(refusing, self_signed(tmp_path)) as issuer, stub(naming(issuer, [])) as url:
        faults, _ = check(url + "/mcp")
    assert list(faults) == ["issuer"] and "SSL_CERT_FILE" in faults["issuer"]["fix"]


def test_an_issuer_on_plain_http_is_a_fault_and_is_not_visited(check, monkeypatch):
    seen = []
    with stub(naming("http://issuer.invalid", seen)) as url:
        monkeypatch.setenv("http_proxy", url)  # A visit would come here too.
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        assert "HTTPS" in check(url + "/mcp")[0]["issuer"]["fix"]
    assert {each.path for each in seen} == {"/mcp", "/mcp/", "/metadata"}


def test_the_issuer_gets_no_credentials(check):
    seen = []
    with stub(naming("", seen)) as issuer, stub(naming(issuer, [])) as url:
        check(url.replace("//", "//ann:hunter2@") + "/mcp", "--header", "X-Key: hunter2")
    assert seen and not any({"Authorization", "X-Key"} & set(each.headers) for each in seen)


def test_a_password_in_the_url_is_a_credential(command):
    def answer(request):
        if request.headers["authorization"] != "Basic " + base64.b64encode(b"a@b:hunter2").decode():
            return refusing(request)
        if request.command == "GET":
            return [head(200, "text/event-stream"), b"event: endpoint\ndata: /messages\n\n"]
        return reply(404, {"jsonrpc": "2.0"})

    with stub(answer) as url:
        report = command("check", url.replace("//", "//a%40b:hunter2@") + "/mcp").stdout
    assert f"Clients post to {url}/messages" in report
    assert "hunter2" not in report and "No login is needed" not in report


def test_a_server_cannot_write_lines_of_the_report(command):
    error = {"error": {"message": "\x1b[2J\nOK    origin      Fine."}}
    with stub(lambda request: reply(500, error)) as url:
        report = command("check", url).stdout
    assert [line[:4] for line in report.splitlines()] == ["FAIL", "    "] and "\x1b" not in report


@pytest.mark.parametrize("status", [400, 429])
def test_a_refusal_for_another_reason_says_nothing_of_the_login(check, status):
    with stub(lambda request: reply(status, {})) as url:
        assert check(url)[1]["login"]["status"] == "skip"


def trickled(start, chunk):
    yield start
    for _ in range(500):
        time.sleep(0.02)
        yield chunk


def inflating(kind):
    yield head(200, kind, "Content-Encoding: deflate")
    packer = zlib.compressobj()
    for _ in itertools.count():
        yield packer.compress(b":\n" * 2**20) + packer.flush(zlib.Z_SYNC_FLUSH)


@pytest.mark.parametrize(
    ("answer", "seconds", "detail"),
    [
        (lambda _: trickled(b"HTTP/1.0 200 OK\r\nX-Slow: ", b"x"), "0.3", "No answer in time"),
        (lambda _: trickled(head(200), b" "), "0.3", "No answer in time"),
        (lambda _: trickled(head(200, "text/event-stream"), b":\n\n"), "0.3", "No answer in time"),
        (lambda _: inflating("application/json"), "30", "over 1048576 bytes"),
        (lambda _: inflating("text/event-stream"), "30", "over 1048576 bytes"),
    ],
)
def test_an_answer_without_end(check, answer, seconds, detail):
    with stub(answer) as url:
        assert detail in check(url, "--timeout", seconds)[0]["connection"]["detail"]


def test_an_answer_of_the_largest_size(check):
    with stub(lambda _: [head(200), b'{"jsonrpc": "2.0", "result": {}}'.rjust(2**20)]) as url:
        assert "2026-07-28" in check(url)[1]["versions"]["detail"]
