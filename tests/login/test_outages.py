"""A database that fails, or a worker that dies, half-way through a request."""

import sqlite3
import threading
from contextlib import contextmanager
from itertools import count
from unittest import mock

import pytest
import sqlalchemy

from mcp_asgi.oauth import Unavailable
from tests.login.actors import error_of

CUSTOMER = {"user": "customer", "scopes": ["orders"]}
STEPS = range(9)  # No request here uses the store more often.


@contextmanager
def before_each_use(site, action):
    """Call `action` with the number of each use that this thread's requests make of the store."""
    store, steps, own_thread = site.choice.open(), count(), threading.current_thread()

    def wrap(method):
        def use(*args, **options):
            if threading.current_thread() is own_thread:
                action(next(steps))
            return method(*args, **options)

        return use

    names = ("get", "add", "update", "delete", "delete_tagged", "find")
    with mock.patch.multiple(store, **{name: wrap(getattr(store, name)) for name in names}):
        yield


def down_from(first):
    def action(step):
        if step >= first:
            raise Unavailable("It is down.")

    return action


def repeated(site, request, action):
    """Send a request, and send it again after a 503, when the store is back."""
    with before_each_use(site, action):
        response = request()
    return request() if response.status_code == 503 else response


@pytest.mark.parametrize("step", STEPS)
def test_a_code_and_a_refresh_token_still_work_after_a_503(site, step, skip_ahead):
    app = site.app()
    code = app.code(site.customer)
    tokens = repeated(site, lambda: app.redeem(code), down_from(step)).json()
    assert site.whoami(tokens) == CUSTOMER
    with before_each_use(site, down_from(step)):
        response = app.refresh(tokens)
    skip_ahead(600)
    latest = tokens if response.status_code == 503 else response.json()
    assert site.whoami(app.refresh(latest).json()) == CUSTOMER


@pytest.mark.parametrize("kind", ["access_token", "refresh_token"])
def test_a_revocation_that_is_repeated_leaves_no_token_working(site, kind):
    app = site.app()

    def check(failing, racing):
        issued = [app.log_in(site.customer)]

        def refresh():
            if (response := app.refresh(issued[0])).status_code == 200:
                issued.append(response.json())

        def action(step):
            if step == racing:
                (other := threading.Thread(target=refresh)).start()
                other.join()
            down_from(failing)(step)

        form = {"token": issued[0][kind], "token_type_hint": kind}
        done = repeated(site, lambda: app.post("/oauth/revoke", **form), action)
        assert done.status_code == 200
        for tokens in issued:
            assert (site.whoami(tokens), app.refresh(tokens).status_code) == (401, 400)

    for failing in STEPS:
        check(failing, racing=failing - 1)


@pytest.mark.parametrize("error", [sqlite3.OperationalError, sqlalchemy.exc.TimeoutError])
def test_clients_are_told_to_wait_while_the_users_database_is_down(site, caplog, error):
    app = site.app()
    tokens = app.log_in(site.customer)
    users = mock.Mock(**{"get.side_effect": error("database is locked")})
    with mock.patch.object(site, "users", users):
        assert site.call(tokens, "whoami").status_code == 503
        assert error_of(app.refresh(tokens)) == (503, "temporarily_unavailable")
    assert "database is locked" in caplog.text
    assert site.whoami(app.refresh(tokens).json()) == CUSTOMER
