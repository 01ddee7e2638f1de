import itertools
import os
from functools import partial

from flask import Blueprint, Flask, Response, abort, g, redirect, request, session
from flask.views import MethodView
from flask_login import LoginManager, UserMixin, current_user, login_required, login_user
from flask_sqlalchemy import SQLAlchemy
from flask_wtf import CSRFProtect, FlaskForm
from wtforms import StringField, validators

from mcp_asgi import Server
from mcp_asgi_flask import expose, mount
from tests.expose.common import PAGES, Bearer, as_key, expose_plain, oauth, without_end, wsgi_prefix

app, mcp = Flask(__name__), Server("views")
app.secret_key = "views"
app.config["SQLALCHEMY_DATABASE_URI"] = f"sqlite:///{os.environ['VIEWS_FOLDER']}/db.sqlite3"
db = SQLAlchemy(app)
CSRFProtect(app)
logins = LoginManager(app)
logins.login_view = "/enter"
torn_down = []


class User(UserMixin, db.Model):
    id = db.Column(db.String, primary_key=True)
    motto = db.Column(db.String)


with app.app_context():
    db.create_all()
    db.session.add_all([User(id="ada"), User(id="bob")])
    db.session.commit()


@logins.user_loader
def find_user(name):
    return db.session.get(User, name)


@app.before_request
def staff_only():
    g.path, g.user = request.path, session.get("_user_id") and current_user
    if request.path.startswith("/staff") and current_user.get_id() != "ada":
        abort(403, "Staff only.")


@app.url_value_preprocessor
def take_tenant(endpoint, values):
    if endpoint == "tenant":
        g.tenant = values.pop("tenant")


@app.teardown_appcontext
def tear_down(error):
    torn_down.append([g.get("path"), type(error).__name__])


@app.get("/log-in/<name>")
def log_in(name):
    return str(login_user(find_user(name)))


@app.get("/whoami")
@login_required
def whoami():
    """Say who is calling."""
    return {"user": current_user.id, "path": request.script_root + request.path}


@app.get("/credentials")
def credentials():
    sent = [request.headers.get("Authorization"), request.cookies.get("key")]
    return {"user": g.user.id, "sent": sent}


@app.get("/items/all")
@app.get("/items/<name>/secret")
def secret(name=None):
    return "SECRET"


@app.get("/items/<name>")
def item(name):
    return {"name": name, "query": request.query_string.decode()}


@app.get("/files/<path:file>")
def download(file):
    return {"file": file}


@app.get("/staff")
def staff():
    return "Welcome."


@app.post("/remember/<word>")
def remember(word):
    session["word"] = word
    response = Response()
    response.set_cookie("flavour", word)
    return response


@app.get("/recall")
def recall():
    return {"word": session.get("word")}


@app.get("/boom")
def boom():
    raise RuntimeError("SECRET")


@app.get("/missing")
def missing():
    abort(404, "No such order.")


shop = Blueprint("shop", __name__, url_prefix="/t/<tenant>")


@shop.get("/orders/<int:number>")
def order(tenant, number):
    return {"tenant": tenant, "number": number}


@app.get("/t/<org>/invoices/<int:number>")
def invoice(org, number):
    return {"org": org, "number": number}


@app.get("/pair/<tenant>-<code>")
def pair(tenant, code):
    return {"tenant": tenant, "code": code}


@app.get("/page/<kind>")
def page(kind):
    status, content_type, body, headers = PAGES[kind]
    return Response(body, status, headers, content_type=content_type)


@app.post("/posted/<kind>")
def posted(kind):
    return page(kind)


@app.get("/endless/<kind>")
def endless(kind):
    status, content_type, chunks = without_end(kind)
    response = Response(chunks, status, content_type=content_type)
    response.set_cookie("flavour", kind)
    return response


@app.get("/stream/<int:lines>")
def stream(lines):
    numbers = range(lines) if lines else itertools.count()
    return Response((f"{n}\n" for n in numbers), mimetype="text/csv")


@app.post("/echo/<int:id>")
def echo(id):
    return {"id": id, "query": request.query_string.decode(), "body": request.data.decode()}


class SignupForm(FlaskForm):
    email = StringField(validators=[validators.Regexp(".+@.+")])


@app.post("/signup")
def signup():
    return redirect("/thanks") if SignupForm().validate_on_submit() else "<form></form>"


class Motto(MethodView):
    decorators = (login_required,)

    def get(self, text):
        return g.user.motto

    def put(self, text):
        current_user.motto = text
        db.session.commit()
        return "", 204


@app.get("/scale/<any(kg, lb):unit>/<float:amount>")
def scale(unit, amount):
    return [unit, amount]


@app.get("/walled")
def walled():
    return "SECRET"


def wall(inner):
    def middleware(environ, start_response):
        environ["PATH_INFO"] = environ["PATH_INFO"].replace("/items/every", "/items/all")
        refusal = Response("Walled off.", 409)
        return (refusal if environ["PATH_INFO"] == "/walled" else inner)(environ, start_response)

    return middleware


def only_under(prefix, inner, otherwise):
    """Strip a prefix, as apps do around `wsgi_app`. It knows nothing of SCRIPT_NAME."""

    def middleware(environ, start_response):
        if environ["HTTP_HOST"] != "prefixed":
            return inner(environ, start_response)
        if not environ["PATH_INFO"].startswith(prefix):
            return otherwise(environ, start_response)
        environ["SCRIPT_NAME"] += prefix
        environ["PATH_INFO"] = environ["PATH_INFO"].removeprefix(prefix)
        return inner(environ, start_response)

    return middleware


@mcp.tool
def own_credentials() -> list:
    return [str(request.authorization), request.cookies.to_dict()]


@mcp.tool
def teardowns() -> list:
    return torn_down


app.add_url_rule("/motto/<text>", view_func=Motto.as_view("motto"))
app.register_blueprint(shop)
expose_plain(partial(expose, app, mcp), globals(), login_required)
expose(app, mcp, Motto, scale, walled)
mount(app, mcp, "/acting/mcp", auth=oauth(find_user, as_key))
mount(app, mcp, "/mcp", auth=None)
mount(app, mcp, "/t/<tenant>/mcp", auth=None, name="tenant")
mount(app, mcp, "/token/mcp", auth=Bearer(find_user))
app.wsgi_app = only_under("/inner", wall(app.wsgi_app), Response("Another app."))
flask = wsgi_prefix(app)
