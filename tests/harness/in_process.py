"""The ASGI and the WSGI driver, served from the test's own process."""

import importlib
import io
import logging
import os
import socket
import sys
import threading
from contextlib import contextmanager
from types import SimpleNamespace
from unittest import mock

import uvicorn
from werkzeug.serving import make_server

from tests.harness.sites import Site


class InProcessSite(Site):
    """Two copies of the site, which share nothing but the backplane, as two workers would."""

    def __init__(self, host):
        self._log = io.StringIO()
        super().__init__(host, workers=2)
        handler = logging.StreamHandler(self._log)
        handler.setLevel(logging.WARNING)
        for name in ("mcp_asgi", "uvicorn.error", "werkzeug"):
            logging.getLogger(name).addHandler(handler)
            self.callback(logging.getLogger(name).removeHandler, handler)

    def _start_worker(self, server, extra):
        with (
            mock.patch.dict(os.environ, self.env),
            mock.patch("tempfile.tempdir", str(self.folder)),
        ):
            for name in ("tests.apps.common", "tests.apps.bare_site"):
                sys.modules.pop(name, None)
            module = importlib.import_module("tests.apps.bare_site")
        return on_a_loop(module.asgi) if self.host == "asgi" else on_threads(module.tagged_wsgi)

    @property
    def log(self):
        return self._log.getvalue()

    def clear_log(self):
        self._log.seek(0)
        self._log.truncate()


def _worker(port):
    return SimpleNamespace(port=port, url=f"http://127.0.0.1:{port}", log="")


@contextmanager
def on_a_loop(app):
    config = uvicorn.Config(app, lifespan="off", log_config=None, access_log=False)
    server = uvicorn.Server(config)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield _worker(listener.getsockname()[1])
        finally:
            server.should_exit = server.force_exit = True
            thread.join(10)


@contextmanager
def on_threads(app):
    server = make_server("127.0.0.1", 0, app, threaded=True)
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    try:
        yield _worker(server.port)
    finally:
        server.shutdown()
