"""Flask-SQLAlchemy with a commit in each kind of hook, a thread-local tenant, and Sentry."""

import asyncio
import threading

from flask import Flask, abort, g, got_request_exception, request
from flask_sqlalchemy import SQLAlchemy
from sentry_sdk.integrations.flask import FlaskIntegration
from sqlalchemy import text
from sqlalchemy.orm import Session

from mcp_asgi_flask import mount
from tests.parity import common

common.start_sentry([FlaskIntegration()])
flask = Flask(__name__)
flask.config["SQLALCHEMY_DATABASE_URI"] = common.DATABASE_URL
db, local = SQLAlchemy(flask), threading.local()


@flask.before_request
def choose_schema():
    g.ledger = Session(db.engine)
    g.tenant = getattr(local, "tenant", None)
    if g.tenant:
        db.session.execute(text("SELECT set_config('search_path', :it, true)"), {"it": g.tenant})


@flask.after_request
def commit_on_a_good_status(response):
    db.session.commit() if response.status_code < 400 else db.session.rollback()
    return response


@flask.teardown_request
def commit_unless_raised(error):
    with g.ledger:
        g.ledger.commit() if error is None else g.ledger.rollback()


@got_request_exception.connect_via(flask)
def note_signal(*_, **__):
    common.note(request.headers["X-Mark"], "signal")


class Site:
    def write(self, what):
        db.session.execute(text("INSERT INTO entries VALUES (:what)"), {"what": what})
        common.insert(g.ledger, what)

    def tenant(self):
        schema = db.session.scalar(text("SELECT current_schema()"))
        # An async view runs on another thread, and so has only `g`.
        return schema if getattr(local, "tenant", g.tenant) == schema else "another"

    def refuse(self):
        abort(403)


flask.post("/view/<mark>/<ending>", endpoint="view")(lambda **kw: common.body(Site(), **kw))
flask.get("/page", endpoint="page")(lambda: "")
common.add_tools(Site(), asyncio.to_thread)
mount(flask, common.mcp, "/open", auth=None)
mount(flask, common.mcp, "/audited", auth=None, audit=True, name="audited")


def surround(inner):
    def middleware(environ, start_response):
        if not (mark := environ.get("HTTP_X_MARK")):
            return inner(environ, start_response)
        local.tenant = environ["HTTP_HOST"].partition(".")[0]
        try:
            with common.traced(mark, local.tenant), common.locked(mark):
                return inner(environ, start_response)
        finally:
            local.tenant = None

    return middleware


flask.wsgi_app = surround(flask.wsgi_app)
