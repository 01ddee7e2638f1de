from functools import wraps

from flask import Blueprint, Flask, abort, current_app, g, redirect, request, session, url_for
from flask_jwt_extended import JWTManager, create_access_token, jwt_required, set_access_cookies
from flask_login import LoginManager, UserMixin, current_user, login_required, login_user
from flask_sqlalchemy import SQLAlchemy
from flask_wtf import CSRFProtect
from pydantic import BaseModel
from sqlalchemy.orm import DeclarativeBase, Mapped, MappedAsDataclass, mapped_column

from mcp_asgi import Context, ToolError
from mcp_asgi_flask import mount
from tests.apps.common import (
    FOLDER,
    MOUNTS,
    add_guarded,
    add_session_tools,
    gated_async,
    local,
    mcp,
    note,
)

app = Flask(__name__)
app.config.update(
    SECRET_KEY="a key that is long enough for signing tokens",
    JWT_TOKEN_LOCATION=["cookies"],
    JWT_COOKIE_CSRF_PROTECT=False,
    SQLALCHEMY_DATABASE_URI=f"sqlite:///{FOLDER}/flask.sqlite3",
)
logins = LoginManager(app)
logins.login_view = "page"
JWTManager(app)
CSRFProtect(app)


class Base(DeclarativeBase):
    pass


db = SQLAlchemy(app, model_class=Base)


class Note(MappedAsDataclass, db.Model):
    text: Mapped[str] = mapped_column(primary_key=True)
    password: Mapped[str] = mapped_column(default="secret")


class User(UserMixin):
    def __init__(self, name):
        self.id = self.username = name


logins.user_loader(User)
with app.app_context():
    db.create_all()


@app.before_request
def before():
    g.tag = local.tag = request.headers.get("X-Tag")
    if request.path.startswith("/private") and not current_user.is_authenticated:
        return redirect("/page")
    return None


@app.after_request
def after(response):
    local.tag = None
    if request.headers.get("X-Replace"):
        return app.make_response(("replaced", 500))
    response.headers["X-Middleware"] = "ran"
    return response


@app.teardown_request
def torn_down(error):
    if g.get("tag"):
        note(f"{g.tag} torn down")


@app.route("/page", methods=["GET", "POST"])
def page():
    return "page"


@app.get("/login/<name>")
def log_in(name):
    login_user(User(name))
    response = app.make_response("page")
    set_access_cookies(response, create_access_token(name))
    return response


def admin_only(refuse):
    def decorator(view):
        @wraps(view)
        def wrapper(*args, **kwargs):
            if getattr(current_user, "username", "") != "alice":
                return refuse()
            return current_app.ensure_sync(view)(*args, **kwargs)

        return wrapper

    return decorator


class Public(BaseModel):
    text: str


@mcp.tool
def write(text: str, ctx: Context, fail: bool = False) -> int:
    db.session.add(Note(text))
    db.session.flush()
    ctx.progress(1)
    note(f"{g.tag} resumed")
    if fail:
        raise ToolError("Failed.")
    db.session.commit()
    return count(text)


@mcp.tool
def count(text: str) -> int:
    return db.session.query(Note).filter_by(text=text).count()


@mcp.tool
async def globals_async(ctx: Context) -> list:
    ctx.progress(1)
    return [g.tag, current_user.username, request.headers["X-Tag"]]


@mcp.tool
def row() -> Public:
    return Note("hello")


@mcp.tool
def row_undeclared():
    return {"rows": [Note("hello")]}


@mcp.tool
def refuse(status: int):
    abort(status, "Not today.")


@mcp.tool
def reverse() -> str:
    return url_for("t_tenant_mcp", tenant="acme")


GUARDS = {
    "login": login_required,
    "jwt": jwt_required(),
    "admin": admin_only(lambda: abort(403)),
    "tuple": admin_only(lambda: ({"error": "Administrators only."}, 403)),
    "redirecting": admin_only(lambda: redirect("/page")),
}
mcp.tool(login_required(gated_async), name="gated_behind_login")
add_session_tools(lambda ctx: session)
for name, guard in GUARDS.items():
    add_guarded(name, guard, guard)
    mount(app, mcp, f"/guarded/{name}", auth=guard)
for path, server, auth, options in MOUNTS:
    mount(app, server, path, auth=login_required if auth else None, **options)
mount(app, mcp, "/t/<tenant>/mcp", auth=login_required)
mount(app, mcp, "/private/mcp", auth=None, allowed_origins=["https://app.example"])
nested = Blueprint("nested", __name__)
mount(nested, mcp, "/mcp", auth=None)
app.register_blueprint(nested, url_prefix="/nested")
