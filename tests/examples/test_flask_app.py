import os
import re
import subprocess
import sys

import pytest

from tests.examples.demo import importable_root
from tests.harness.processes import Process, free_port
from tests.harness.wire import ERAS, RpcError, Wire
from tests.login.actors import App, Browser, http_client

FLASK = [sys.executable, "-m", "flask", "--app", "examples.flask_app.app"]


@pytest.fixture(scope="module")
def notes(tmp_path_factory):
    """The app, started by the commands in its README."""
    folder, port = tmp_path_factory.mktemp("notes"), free_port()
    env = {"FLASK_SECRET_KEY": "tests", "PYTHONPATH": importable_root()}
    for name in ("writer", "other"):
        command = [*FLASK, "add-user", name, "--password", "for-tests"]
        subprocess.run(command, env=os.environ | env, cwd=folder, check=True)
    with Process([*FLASK, "run", "--port", str(port)], port, env, folder) as process:
        process.keys = {name: connect(process.url, name) for name in ("writer", "other")}
        yield process


def log_in(http, url, name="writer", password="for-tests"):
    page = http.get(url, follow_redirects=True)
    csrf_token = re.search(r'name="csrf_token" value="(.+)"', page.text)[1]
    return http.post(page.url, data={"name": name, "password": password, "csrf_token": csrf_token})


def connect(origin, name):
    """Log a client in. The login page must lead back to where the browser was going."""
    url = origin + "/mcp"
    with http_client() as http, http_client() as cookies:
        app, browser = App(http, url), Browser(cookies, url)
        consent_url = app.consent_page(browser).url
        back = log_in(cookies, consent_url, name)
        assert dict(consent_url.join(back.headers["location"]).params) == dict(consent_url.params)
        return {"Authorization": "Bearer " + app.log_in(browser)["access_token"]}


@pytest.mark.parametrize("era", ERAS)
def test_notes_belong_to_the_tokens_user(notes, era):
    with Wire(notes.url + "/mcp", era, notes.keys["writer"]) as wire:
        note = wire.value("add_note", text=f"100% {era}")
        assert wire.value("search_notes", text=f"% {era}") == [note]
        read = wire.request("resources/read", uri=f"notes://{note['id']}")
        assert read["contents"][0]["text"] == note["text"]
    with Wire(notes.url + "/mcp", era, notes.keys["other"]) as wire:
        assert wire.value("search_notes") == []
        with pytest.raises(RpcError, match="Not found"):
            wire.request("resources/read", uri=f"notes://{note['id']}")


@pytest.mark.parametrize("headers", [{}, {"Authorization": "Bearer wrong"}])
def test_strangers_get_a_401(notes, headers):
    with Wire(notes.url + "/mcp", headers=headers) as wire, pytest.raises(RpcError) as refusal:
        wire.call("search_notes")
    assert refusal.value.status == 401


def test_the_pages_share_the_login_and_the_notes(notes):
    with http_client(base_url=notes.url) as browser:
        form = {"name": "writer", "password": "for-tests"}
        assert browser.post("/login", data=form).status_code == 400  # CSRF protection is on.
        assert "is wrong" in log_in(browser, "/", password="no").text
        assert log_in(browser, "/").is_redirect
        with Wire(notes.url + "/mcp", headers=notes.keys["writer"]) as wire:
            wire.value("add_note", text="<b>milk</b>")
        assert "&lt;b&gt;milk" in browser.get("/").text


@pytest.mark.parametrize("away", ["https://other.example/", "//other.example", "/%5Cother.example"])
def test_the_login_page_leads_to_no_other_site(notes, away):
    with http_client(base_url=notes.url) as browser:
        assert log_in(browser, f"/login?next={away}").headers["location"] == "/"
