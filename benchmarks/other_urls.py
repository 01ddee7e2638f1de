"""What a mount costs a request to another URL. A few µs would not show over HTTP, so the app
is called directly. For each line of input, this prints the least CPU time that a batch has taken.
"""

import io
import sys
import time
from functools import partial

import uvloop

BATCH = 50
BODY = b"{}"
ENVIRON = {
    "REQUEST_METHOD": "POST",
    "PATH_INFO": "/other",
    "SERVER_NAME": "127.0.0.1",
    "SERVER_PORT": "80",
    "HTTP_HOST": "127.0.0.1",
    "CONTENT_LENGTH": str(len(BODY)),
    "wsgi.url_scheme": "http",
    "wsgi.errors": sys.stderr,
}
SCOPE = {
    "type": "http",
    "method": "POST",
    "path": "/other",
    "query_string": b"",
    "headers": [(b"host", b"127.0.0.1"), (b"content-length", b"%d" % len(BODY))],
}


def wsgi_batch(app):
    for _ in range(BATCH):
        response = app(ENVIRON | {"wsgi.input": io.BytesIO(BODY)}, lambda *_: None)
        assert b"".join(response) == b"other"
        response.close()


async def asgi_batch(app, loop):
    for _ in range(BATCH):
        assert await _asgi_request(app, loop) == b"other"


async def _asgi_request(app, loop):
    waiting, sent = [{"type": "http.request", "body": BODY}], []

    async def receive():
        return waiting.pop() if waiting else await loop.create_future()

    async def send(message):
        sent.append(message.get("body", b""))

    await app(dict(SCOPE), receive, send)
    return b"".join(sent)


def least(batch, seconds):
    times, deadline = [], time.monotonic() + seconds
    while not times or time.monotonic() < deadline:
        start = time.process_time()
        batch()
        times.append(time.process_time() - start)
    return min(times) / BATCH


def main():
    from benchmarks.apps.serve import app, host, setup

    host.add_other_url()  # After the mount, so that its routes are tried first.
    if setup["host"] in ("flask", "django-wsgi"):
        batch = partial(wsgi_batch, app)
    else:
        loop = uvloop.new_event_loop()

        def batch():
            loop.run_until_complete(asgi_batch(app, loop))

    for line in sys.stdin:
        print(least(batch, float(line)) * 1e6, flush=True)


if __name__ == "__main__":
    main()
