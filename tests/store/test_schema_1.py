"""What the first schema stored must open, whole, in every later release.

schema_1.sql is such a store, and schema_1.json has what its clients held. Never make them anew.
"""

import json
import sqlite3
import time
from contextlib import closing
from pathlib import Path

from tests.login.actors import text_of
from tests.login.conftest import make_site  # noqa: F401

HERE = Path(__file__).parent


def open_site(make):
    site = make(login={"guard": None, "password": lambda name, password: site.users[name]})
    return site


def test_logins_and_activity_go_on(make_site, tmp_path, monkeypatch):  # noqa: F811
    held = json.loads((HERE / "schema_1.json").read_text())
    with closing(sqlite3.connect(tmp_path / "store.sqlite3")) as database:
        database.executescript((HERE / "schema_1.sql").read_text())
    monkeypatch.setattr(time, "time", lambda: held["time"] + 10)
    site = open_site(make_site)
    browser, app = site.browser(), site.app(client_id=held["client_id"])
    browser.http.cookies["mcp_login"] = held["cookie"]
    assert "App Done" in text_of(browser.get("/pages/activity"))
    assert "App Read-only orders Last used" in text_of(browser.get("/pages/connections"))
    secret = {"client_secret": held["client_secret"]}
    renewed, redeemed = app.refresh(held["tokens"], **secret), app.redeem(held["code"], **secret)
    for token in (held["tokens"], held["personal"], renewed.json(), redeemed.json()):
        assert site.whoami(token)["user"] == "customer"
    assert site.tools(renewed.json()) == ["whoami"]
