"""The example's own nginx.conf in real nginx, with TLS, in front of two processes and Redis."""

import ssl
import subprocess
from contextlib import ExitStack
from types import SimpleNamespace

import httpx
import pytest

from tests.harness.processes import ROOT, Process, free_port, program, redis, serve
from tests.harness.wire import ERAS, MODERN, RpcError, Wire, accept

EXAMPLE = ROOT / "examples/deployment"
KEY = "a-key-for-these-tests"
URI = "board://notice"
CERTIFICATE = (
    "req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem "
    "-subj /CN=localhost -addext subjectAltName=DNS:localhost,IP:127.0.0.1"
)


def start_nginx(folder, ports):
    """Only addresses and paths are changed."""
    subprocess.run([program("openssl"), *CERTIFICATE.split()], cwd=folder, check=True)
    port, site = free_port(), (EXAMPLE / "nginx.conf").read_text()
    changes = {f"app{n}:8000": f"127.0.0.1:{each}" for n, each in enumerate(ports, 1)}
    changes |= {"listen 8443": f"listen 127.0.0.1:{port}", "/certs/": f"{folder}/"}
    for old, new in changes.items():
        assert old in site
        site = site.replace(old, new)
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    (folder / "nginx.conf").write_text(f"""
        daemon off; master_process off; pid {folder}/pid; events {{}}
        http {{
            access_log off; {"".join(f"{kind}_temp_path {folder}/{kind};" for kind in kinds)}
            {site}
        }}""")
    return Process([program("nginx"), "-e", "stderr", "-c", folder / "nginx.conf"], port)


@pytest.fixture(scope="module")
def board(tmp_path_factory):
    folder = tmp_path_factory.mktemp("deployment")
    with ExitStack() as stack:
        env = {"REDIS_URL": stack.enter_context(redis()).url, "API_KEY": KEY}
        apps = [
            stack.enter_context(serve("uvicorn", "app:app", env=env, cwd=EXAMPLE)) for _ in "12"
        ]
        proxy = stack.enter_context(start_nginx(folder, [app.port for app in apps]))
        url = f"https://127.0.0.1:{proxy.port}/mcp"

        def wire(era=MODERN, key=KEY):
            return Wire(url, era, {"Authorization": f"Bearer {key}"})

        yield SimpleNamespace(url=url, wire=wire, apps=apps, certificate=folder / "cert.pem")


def test_tls_and_the_key(board):
    trust = ssl.create_default_context(cafile=board.certificate)
    assert httpx.get(board.url, verify=trust).status_code == 401
    with board.wire(key="wrong") as wire, pytest.raises(RpcError) as refusal:
        wire.call("served_by")
    assert refusal.value.status == 401


@pytest.mark.parametrize("era", ERAS)
def test_both_processes_serve_one_client_and_its_questions(board, era):
    with board.wire(era) as wire:
        assert len({wire.value("served_by") for _ in range(4)}) == 2
        assert wire.value("post_notice", answers=[accept(yes=True)], text=era) == "Posted."
        assert wire.call("post_notice", [accept(yes=False)], text="no")["isError"]
        assert wire.request("resources/read", uri=URI)["contents"][0]["text"] == era


def test_a_subscriber_hears_from_each_process(board):
    with board.wire() as listener:
        events = listener.start(
            "subscriptions/listen", notifications={"resourceSubscriptions": [URI]}
        )
        assert events.next()["method"] == "notifications/subscriptions/acknowledged"
        for app in board.apps:
            with Wire(app.url + "/mcp", headers={"Authorization": f"Bearer {KEY}"}) as wire:
                wire.value("post_notice", answers=[accept(yes=True)], text="news")
            assert events.next()["params"]["uri"] == URI


def test_a_body_over_nginxs_default_limit_gets_through(board):
    with board.wire() as wire:
        assert wire.value("post_notice", answers=[accept(yes=True)], text="x" * 2**21) == "Posted."


def test_a_session_survives_the_loss_of_a_process(board):
    with board.wire("2025-11-25") as wire:
        wire.connect()
        board.apps[0].kill()
        try:
            pids = {wire.value("served_by").rpartition(":")[2] for _ in range(4)}
        finally:
            board.apps[0].start()
    assert pids == {str(board.apps[1].popen.pid)}
