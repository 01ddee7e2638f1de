import os
import subprocess
import sys
import threading
from contextlib import ExitStack, contextmanager
from pathlib import Path

from werkzeug.serving import make_server

from mcp_asgi import Server, wsgi_app
from mcp_asgi.gateway import stop
from tests.harness import processes
from tests.harness.wire import MODERN, Wire

LEGACY = "2025-11-25"
BOTH = (MODERN, LEGACY)
SAMPLE = {"role": "assistant", "model": "m", "content": {"type": "text", "text": "Hello"}}
HERE = Path(__file__).parent
COMMAND = [sys.executable, "-c", "from mcp_asgi.cli import main; main()"]
SDK_COMMAND = [sys.executable, str(HERE / "upstreams.py")]
EVERYTHING = processes.NODE_MODULES / "@modelcontextprotocol/server-everything/dist/index.js"


def crude(habit="plain"):
    return [sys.executable, "-S", str(HERE / "crude.py"), habit]


def new_server(**options):
    return Server(f"gateway-{os.urandom(4).hex()}", **options)


def including(upstream, prefix="", **options):
    server = new_server()
    server.include(upstream, prefix, **options)
    return server


def by_header(request):
    return request.headers.get("x-user") or True


@contextmanager
def hosting(app):
    """Serve a WSGI app from this process, and yield its endpoint's URL."""
    http = make_server("127.0.0.1", 0, app, threaded=True)
    threading.Thread(target=http.serve_forever, args=(0.02,), daemon=True).start()
    try:
        yield f"http://127.0.0.1:{http.port}/mcp"
    finally:
        stop()
        http.shutdown()


@contextmanager
def serving(server, auth=by_header, **mount_options):
    """Yield a function that makes a client of the server, as some user."""
    with hosting(wsgi_app(server, "/mcp", auth=auth, **mount_options)) as url, ExitStack() as stack:

        def client(era=MODERN, user="ann", headers=(), **options):
            headers = ({"X-User": user} if user else {}) | dict(headers)
            return stack.enter_context(Wire(url, era, headers, **options))

        yield client


def serve_sdk():
    return processes.serve("uvicorn", "tests.gateway.upstreams:app", "--factory")


def names(client, kind="tools"):
    return [item["name"] for item in client.request(f"{kind}/list")[kind]]


def listen(client, *uris):
    """Return the stream on which a client of either era hears of changes."""
    if client.era == MODERN:
        wanted = {"toolsListChanged": True, "resourceSubscriptions": uris}
        events = client.start("subscriptions/listen", notifications=wanted)
        assert events.next()["params"]["notifications"].get("resourceSubscriptions", []) == [*uris]
        return events
    for uri in uris:
        client.request("resources/subscribe", uri=uri)
    return client.get()


def heard(events, method):
    return next(each for each in iter(events.next, None) if each.get("method") == method)


def alive(pid):
    """In a container, nobody may ever collect an orphan that has ended."""
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True).stdout
    return state.strip()[:1] not in (b"", b"Z")
