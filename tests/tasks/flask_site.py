from functools import wraps

from flask import Flask, abort, g, request
from flask_login import LoginManager, current_user, login_required

from mcp_asgi_flask import mount
from tests.tasks import tools, users

app = Flask(__name__)
logins = LoginManager(app)
logins.user_loader(users.load_user)
logins.request_loader(lambda request: users.user_of(request.headers.get("X-Key")))


@app.before_request
def choose_tenant():
    g.tenant = request.host.partition(".")[0]


def unlocked(view):
    return wraps(view)(lambda **params: abort(403) if tools.is_set("locked") else view(**params))


mcp = tools.make_server(unlocked)
celery = tools.celery


@mcp.tool(task=True)
def whoami() -> str:
    return f"{current_user.id} at {g.tenant}"


mount(app, mcp, auth=tools.oauth(users.load_user) if tools.LOGIN == "oauth" else login_required)
