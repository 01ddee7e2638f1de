"""Real servers on loopback, started and ended by the tests."""

import glob
import os
import shutil
import signal
import socket
import subprocess
import sys
import sysconfig
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from mcp_asgi.host import state_of

ROOT = Path(__file__).parents[2]
NODE_MODULES = ROOT / "tests/node/node_modules"

# Each host, and the server that it runs on unless a test says otherwise.
SERVERS = {
    "asgi": "uvicorn",
    "wsgi": "gthread",
    "starlette": "uvicorn",
    "fastapi": "uvicorn",
    "flask": "gthread",
    "django-wsgi": "gthread",
    "django-stock": "gthread",
    "django-asgi": "uvicorn",
    "django-fast": "uvicorn",
}
_GUNICORN = "gunicorn --no-control-socket -b 127.0.0.1:{port} {app}"
# uWSGI closes each connection, and tells the client only if asked to.
_UWSGI = "--http-socket 127.0.0.1:{port} --add-header Connection:close --master -L -w {app}"
_COMMANDS = {
    "uvicorn": "uvicorn --port {port} --no-access-log {app}",
    "granian": "granian --interface asgi --port {port} {app}",
    "granian-wsgi": "granian --interface wsgi --blocking-threads 4 --port {port} {app}",
    "granian-wsgi-64": "granian --interface wsgi --blocking-threads 64 --port {port} {app}",
    "gthread": _GUNICORN + " --threads 32",
    "gthread-4": _GUNICORN + " --threads 4",
    "sync": _GUNICORN,
    "gevent": _GUNICORN + " -k gevent",
    "gunicorn-asgi": _GUNICORN + " -k asgi --asgi-lifespan off",
    "waitress": "waitress --listen 127.0.0.1:{port} {app}",
    "daphne": "daphne --port {port} {app}",
    "hypercorn": "hypercorn --bind 127.0.0.1:{port} {app}",
    "mangum": "tests.deployments.lambda_site {app} {port}",
    "uwsgi": _UWSGI + " --threads 4",
    "uwsgi-2": _UWSGI + " --threads 2",
    "uwsgi-1": _UWSGI,
}


def server_command(server, app, port):
    arguments = _COMMANDS[server].format(app=app, port=port).split()
    if not server.startswith("uwsgi"):
        return [sys.executable, "-m", *arguments]
    return [os.path.join(sysconfig.get_path("scripts"), "pyuwsgi"), *arguments]


def missing(reason):
    """Skip a test for want of a program. In CI that is a failure."""
    import pytest

    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def program(name):
    return shutil.which(name, path=os.environ["PATH"] + ":/usr/sbin") or missing(
        f"{name} is not installed"
    )


def node():
    """Node 26 or later, with the packages of tests/node."""
    path = program("node")
    version = subprocess.check_output([path, "--version"], text=True)
    if int(version[1:].split(".")[0]) < 26 or not NODE_MODULES.exists():
        missing("needs Node 26, and `npm install` in tests/node")
    return path


def free_port():
    """A port below the range that the kernel gives out, in this test worker's own stretch."""
    worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:])
    for _ in range(1000):
        port = 10_000 + worker % 8 * 2500 + int.from_bytes(os.urandom(2)) % 2500
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port
    raise RuntimeError("no free port")


def eventually(check, seconds=10):
    """Return the first true result of `check`, or fail."""
    deadline = time.monotonic() + seconds
    while not (result := check()):
        assert time.monotonic() < deadline, f"still false after {seconds} s: {check}"
        time.sleep(0.02)
    return result


class Process:
    """A server in a process group of its own. As a context manager, it ends that group."""

    def __init__(self, command, port, env=None, cwd=ROOT):
        self.port = port
        self.url = f"http://127.0.0.1:{port}"
        self._start_with = (command, os.environ | (env or {}), cwd)
        self._log = tempfile.TemporaryFile("ab+")  # noqa: SIM115
        self.start()

    def start(self):
        command, env, cwd = self._start_with
        self.popen = subprocess.Popen(
            command, env=env, cwd=cwd, stdout=self._log, stderr=self._log, start_new_session=True
        )
        try:
            eventually(self._listening, 60)
        except BaseException:
            self.kill()
            raise

    def _listening(self):
        assert self.popen.poll() is None, self.log
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    @property
    def log(self):
        return os.pread(self._log.fileno(), 2**24, 0).decode(errors="replace")

    def terminate(self):
        self.popen.send_signal(signal.SIGTERM)

    def kill(self):
        with suppress(ProcessLookupError):
            os.killpg(self.popen.pid, signal.SIGKILL)
        self.popen.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        self._log.close()


def serve(server, app, *extra, env=None, cwd=ROOT):
    port = free_port()
    return Process([*server_command(server, app, port), *extra], port, env, cwd)


def redis():
    port = free_port()
    options = ["--port", str(port), "--bind", "127.0.0.1", "--save", ""]
    process = Process([program("redis-server"), *options], port)
    process.url = f"redis://127.0.0.1:{port}"
    return process


@contextmanager
def postgres():
    """Yield a connection to a new database server."""
    import psycopg

    found = glob.glob("/usr/lib/postgresql/*/bin/initdb") or [program("initdb")]
    programs, port = os.path.dirname(os.path.realpath(found[-1])), free_port()
    as_user = []
    with tempfile.TemporaryDirectory() as folder:
        if os.geteuid() == 0:  # It refuses to run as root.
            shutil.chown(folder, "nobody")
            as_user = ["setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups"]
        initdb = [f"{programs}/initdb", "-D", folder, "-U", "postgres", "-A", "trust", "--no-sync"]
        subprocess.run([*as_user, *initdb], check=True, capture_output=True, cwd=folder)
        options = ["-D", folder, "-p", str(port), "-h", "127.0.0.1", "-k", folder, "-F"]
        with Process([*as_user, f"{programs}/postgres", *options], port, cwd=folder) as up:
            eventually(lambda: "ready to accept" in up.log)
            with psycopg.connect(
                f"host=127.0.0.1 port={port} user=postgres", autocommit=True
            ) as db:
                yield db


def let_go_of_redis(mcp):
    """A server in the tests' own process would look for an ended Redis, and log that, for ever."""
    state_of(mcp).hub.backplane.wants_listener = lambda: False


@contextmanager
def nginx(ports, location="", path="/"):
    """nginx with its defaults, in strict round-robin. `location` adds directives."""
    port = free_port()
    servers = "".join(f"server 127.0.0.1:{each} max_fails=0;" for each in ports)
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        Path(folder, "nginx.conf").write_text(f"""
            daemon off; pid {folder}/pid; error_log stderr; events {{}}
            http {{
                access_log off; {"".join(f"{kind}_temp_path {folder}/{kind};" for kind in kinds)}
                upstream app {{ {servers} }}
                server {{
                    listen 127.0.0.1:{port};
                    location {path} {{ proxy_pass http://app; {location} }}
                }}
            }}""")
        command = [program("nginx"), "-e", "stderr", "-c", f"{folder}/nginx.conf"]
        with Process(command, port) as process:
            yield process
