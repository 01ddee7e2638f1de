import os
import re
import subprocess
import sys

import httpx
import pytest

from tests.harness.processes import ROOT, Process, free_port
from tests.harness.wire import ERAS, RpcError, Wire

FLASK = [sys.executable, "-m", "flask", "--app", "examples.flask_app.app"]


@pytest.fixture(scope="module")
def notes(tmp_path_factory):
    """The app, started by the commands in its README."""
    database = tmp_path_factory.mktemp("notes") / "db"
    env = {"FLASK_SECRET_KEY": "tests", "FLASK_SQLALCHEMY_DATABASE_URI": f"sqlite:///{database}"}

    def add_user(name):
        command = [*FLASK, "add-user", name, "--password", "for-tests"]
        key = subprocess.check_output(command, env=os.environ | env, cwd=ROOT, text=True)
        return {"Authorization": f"Bearer {key.strip()}"}

    keys = {name: add_user(name) for name in ("writer", "other")}
    port = free_port()
    with Process([*FLASK, "run", "--port", str(port)], port, env) as process:
        process.keys = keys
        yield process


@pytest.mark.parametrize("era", ERAS)
def test_notes_belong_to_the_keys_user(notes, era):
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
    with httpx.Client(base_url=notes.url, follow_redirects=True) as browser:
        form = {"name": "writer", "password": "for-tests"}
        assert browser.post("/login", data=form).status_code == 400  # CSRF protection is on.
        form["csrf_token"] = re.search(r'value="(.+)"', browser.get("/").text)[1]
        assert "is wrong" in browser.post("/login", data=form | {"password": "no"}).text
        assert "Notes of writer" in browser.post("/login", data=form).text
        with Wire(notes.url + "/mcp", cookies=browser.cookies) as wire:
            wire.value("add_note", text="<b>milk</b>")
        assert "&lt;b&gt;milk" in browser.get("/").text
