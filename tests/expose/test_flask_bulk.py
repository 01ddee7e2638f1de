import csv
import io
import json
import random
import re
from unittest.mock import ANY

import flask_restx
import flask_smorest
import marshmallow as ma
import pytest
import wtforms
from flask import (
    Blueprint,
    Flask,
    flash,
    get_flashed_messages,
    redirect,
    render_template_string,
    request,
    send_file,
)
from flask.views import MethodView
from flask_wtf import CSRFProtect, FlaskForm
from pydantic import BaseModel
from webargs.fields import DelimitedList
from webargs.flaskparser import use_args
from werkzeug.datastructures import FileStorage

from mcp_asgi import ConfigurationError, Server, Upload
from mcp_asgi.testing import Client
from mcp_asgi_flask import expose, mount

NOTE = {"name": "note.txt", "text": "hello"}
NDJSON = {"Content-Type": "application/x-ndjson"}
ROWS = [{"id": n, "text": 'a "b"\nc'} for n in range(50)]


@pytest.fixture
def app():
    app = Flask(__name__)
    app.config.update(SECRET_KEY="a", API_TITLE="a", API_VERSION="1")
    return app


def connect(app, *views, path="/mcp", at="/mcp", **options):
    server = Server("shop")
    expose(app, server, *views, **options)
    mount(app, server, path, auth=None)
    return Client(app.test_client(), at)


def schemas(client):
    return {name: tool["inputSchema"] for name, tool in client.tools().items()}


def error(result):
    assert result.is_error, result
    return result.text


def echo(**_):
    files = {name: [it.filename, it.read().decode()] for name, it in request.files.items()}
    return {"query": request.query_string.decode(), "form": request.form, "files": files} | {
        "json": request.get_json(silent=True)
    }


class Pet(ma.Schema):
    id = ma.fields.Int(dump_only=True)
    name = ma.fields.Str(required=True)
    owner = ma.fields.Nested(lambda: Pet(only=["name"]), data_key="ownedBy", allow_none=True)


class Query(ma.Schema):
    ids = DelimitedList(ma.fields.Int())
    tags = ma.fields.List(ma.fields.Str())


class Photo(ma.Schema):
    photo = flask_smorest.fields.Upload(required=True)


@pytest.mark.filterwarnings("ignore:Multiple schemas resolved")
@pytest.mark.parametrize("version", ["2.0", "3.0.3", "3.1.0"])
def test_smorest(app, version):
    app.config.update(OPENAPI_VERSION=version, OPENAPI_URL_PREFIX="/docs")
    api, pets = flask_smorest.Api(app), flask_smorest.Blueprint("pets", __name__)

    @pets.route("/pets")
    class Pets(MethodView):
        @pets.arguments(Query, location="query")
        @pets.response(200)
        @pets.paginate()
        def get(self, query, pagination_parameters):
            """Find pets."""
            pagination_parameters.item_count = 7
            return query

        @pets.arguments(Pet, location="form")
        @pets.arguments(Photo, location="files")
        @pets.doc(operationId="adopt")
        def post(self, pet, files):
            return [pet["name"], files["photo"].read().decode()]

    @pets.route("/pets/<int:id>")
    class PetsById(MethodView):
        @pets.etag
        @pets.response(200, Pet)
        def get(self, id):
            return {"name": "Rex"}

        @pets.etag
        @pets.arguments(Pet)
        @pets.response(200, Pet)
        def put(self, pet, id):
            pets.check_etag({"name": "Rex"}, Pet)
            return pet

        def delete(self, id):
            flask_smorest.abort(409, message="Remove the </collar> first.")

    api.register_blueprint(pets)
    client = connect(app, api)
    listed = schemas(client)
    assert listed.keys() == {"pets_list", "adopt", "pets_get", "pets_update", "pets_delete"}
    assert listed["pets_update"]["properties"].keys() == {"id", "name", "ownedBy", "etag"}
    assert "leave out may be cleared" in client.tools()["pets_update"]["description"]
    found = client.call("pets_list", ids=[1, 2], tags=["a", "b"], page=1)
    assert found.value == {"ids": [1, 2], "tags": ["a", "b"], "_notes": [ANY]}
    assert 'X-Pagination: {"total": 7' in found.text
    assert client.call("adopt", name="Rex", photo=NOTE).value == ["Rex", "hello"]
    # Some clients show a model only the structured content.
    etag = client.call("pets_get", id=1).value["_notes"][0].removeprefix("ETag: ")
    assert client.call("pets_update", id=1, name="Tom", etag=etag).value["name"] == "Tom"
    assert "pass the ETag" in error(client.call("pets_update", id=1, name="Tom"))
    assert "412" in error(client.call("pets_update", id=1, name="Tom", etag='"old"'))
    assert "header" in error(client.call("pets_update", id=1, name="Tom", etag="a\r\nb: c"))
    assert "Missing data" in error(client.call("pets_update", id=1, etag=etag))
    assert "Remove the </collar> first." in error(client.call("pets_delete", id=1))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_restx(app, caplog):
    blueprint = Blueprint("api", __name__, url_prefix="/api")
    api = flask_restx.Api(blueprint)
    todos, files, query = api.namespace("todos"), api.parser(), api.parser()
    base = api.model("Base", {"id": flask_restx.fields.Integer(readonly=True)})
    todo = api.inherit("Todo", base, {"task": flask_restx.fields.String(required=True)})
    files.add_argument("file", type=FileStorage, location="files")
    query.add_argument("ids", type=int, action="split")

    @todos.route("/")
    class TodoList(flask_restx.Resource):
        @todos.doc("all_todos")
        @todos.expect(query)
        def get(self):
            return echo()

        @todos.expect(todo)
        def post(self):
            """Add a task."""
            return echo()

        @todos.expect(files)
        def put(self):
            return echo()

        @todos.hide
        def delete(self): ...

    @todos.route("/broken")
    class Broken(flask_restx.Resource):
        @todos.expect(flask_restx.Model("Unregistered", {}))
        def post(self): ...

    app.register_blueprint(blueprint)
    client = connect(app, api)
    listed = schemas(client)
    assert listed.keys() == {"all_todos", "todo_create", "todo_update"}
    assert listed["todo_create"]["properties"] == {"task": {"type": "string"}}
    assert client.call("all_todos", ids=[1, 2]).value["query"] == "ids=1%2C2"
    assert client.call("todo_create", task="a").value["json"] == {"task": "a"}
    assert client.call("todo_update", file=NOTE).value["files"] == {"file": ["note.txt", "hello"]}
    [warning] = caplog.messages
    assert "POST /api/todos/broken is left out" in warning
    assert "Unregistered" in warning


def add_blueprints(app):
    for name in ("orders", "invoices"):
        blueprint = Blueprint(name, __name__, url_prefix=f"/v1/{name}")
        for rule, view, method in (
            ("/", "index", "GET"),
            ("/<int:id>", "delete", "DELETE"),
            ("/<int:id>/archive", "archive", "POST"),
        ):
            function = lambda **_: echo()  # noqa: E731
            function.__name__ = view
            blueprint.add_url_rule(rule, view, function, methods=[method])
        app.register_blueprint(blueprint)
    app.add_url_rule("/tokens", "issue", lambda: "SECRET", methods=["POST"])
    app.add_url_rule("/me", "change_password", lambda: "SECRET", methods=["POST"])


ORDERS = {"orders_list", "orders_delete", "orders_archive"}
INVOICES = {"invoices_list", "invoices_delete", "invoices_archive"}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, ORDERS | INVOICES),
        ({"include": ["*"]}, ORDERS | INVOICES),
        ({"include": ["orders"]}, ORDERS),
        ({"include": "/v1/inv*", "exclude": ["*_delete", "POST *"]}, {"invoices_list"}),
        ({"exclude": ["invoices.*"], "methods": ["get"], "prefix": "a"}, {"a_orders_list"}),
        ({"include": ["orders", "/tokens"]}, ORDERS | {"issue"}),
        ({"include": ["*password*"]}, {"change_password"}),
    ],
)
def test_choosing_routes(app, options, expected):
    add_blueprints(app)
    assert schemas(connect(app, app, **options)).keys() == expected


def test_a_view_that_was_exposed_by_itself_is_not_exposed_again(app):
    add_blueprints(app)
    server = Server("shop")
    expose(app, server, "orders.delete", name="drop", fixed={"id": 1})
    expose(app, server, app.blueprints["orders"])
    mount(app, server, "/mcp", auth=None)
    assert schemas(Client(app.test_client())).keys() == {"drop", "archive", "orders_list"}


@pytest.mark.parametrize(
    ("view", "options", "message"),
    [
        ("orders", {"body": Pet}, "body= is for one view"),
        ("orders.index", {"include": ["*"]}, "routes of a whole API"),
        (Blueprint("stray", __name__), {}, "none of its routes is in the app"),
    ],
)
def test_mistakes(app, view, options, message):
    add_blueprints(app)
    with pytest.raises(ConfigurationError, match=message):
        connect(app, view, **options)


def test_a_plain_view_gets_what_it_is_sent_but_never_another_tenant(app):
    app.add_url_rule("/orders", "orders", lambda: echo(), methods=["GET", "POST"])
    client = connect(app, app, path="/<tenant>/mcp", at="/acme/mcp")
    assert client.call("orders_list", page=2).value["query"] == "page=2"
    assert client.call("orders_create", body={"a": 1}).value["json"] == {"a": 1}
    for name in ("tenant", "tenant[]"):
        assert "cannot be chosen" in error(client.call("orders_list", {name: "other"}))
    assert "cannot be chosen" in error(client.call("orders_create", body={"tenant": "other"}))


@pytest.mark.parametrize("seed", range(5))
def test_any_api_gets_names_that_fit_and_never_collide(app, seed):
    pick = random.Random(seed).choice
    parts = ["orders", "order", "v1", "api", "delete", "<id>", "ü", "注", "a.b", "x" * 40, "list"]
    routes = {
        ("/" + "/".join(dict.fromkeys(pick(parts) for _ in range(3))), pick(["GET", "DELETE"]))
        for _ in range(150)
    }
    for number, (rule, method) in enumerate(sorted(routes)):
        view = lambda **_: ""  # noqa: E731
        view.__name__ = pick(["delete", "index", "orders_list", "order", "größe"])
        app.add_url_rule(rule, str(number), view, methods=[method])
    names = schemas(connect(app, app))
    assert len(names) == len(routes)
    assert all(re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]{0,63}", name) for name in names)
    assert "delete" not in names


@pytest.mark.parametrize(
    ("path", "class_name", "expected"),
    [
        ("/user_groups", "UserGroupViews", "user_group"),
        ("/memberships", "UserByGroupViews", "user_by_group"),
        ("/sensor_data", "SensorDataAPI", "sensor_data"),
        ("/v1/meter_readings", "Resource", "meter_readings"),
        ("/3d-models", "Api", "_3d_models"),
    ],
)
def test_a_collection_and_its_items_are_named_alike(app, path, class_name, expected):
    handlers = dict.fromkeys(("get", "delete"), lambda self, **_: "")
    for rule, name in ((f"{path}/", class_name), (f"{path}/<id>", f"{class_name}ById")):
        app.add_url_rule(rule, view_func=type(name, (MethodView,), handlers).as_view(name))
    listed = schemas(connect(app, app, methods=["GET"]))
    assert listed.keys() == {f"{expected}_list", f"{expected}_get"}
    assert list(listed[f"{expected}_list"]["properties"]) == ["skip_rows"]


def test_a_view_with_no_name_is_named_for_its_path(app):
    app.get("/orders")(lambda: ["a"])
    assert list(schemas(connect(app, app))) == ["orders_list"]


def test_a_long_list_of_choices_is_shortened_and_the_view_still_checks_it(app):
    zones = [f"Zone/{number}" for number in range(600)]
    schema = ma.Schema.from_dict({"zone": ma.fields.Str(validate=ma.validate.OneOf(zones))})
    app.add_url_rule("/clock", "clock", use_args(schema(), location="query")(lambda query: query))
    client = connect(app, app)
    text = 'One of 600 values, such as "Zone/0", "Zone/1", "Zone/599".'
    assert schemas(client)["clock"]["properties"]["zone"] == {"type": "string", "description": text}
    assert client.call("clock", zone="Zone/7").value == {"zone": "Zone/7"}
    assert client.call("clock", zone="Mars").is_error


def test_json_that_a_view_parses_itself_is_not_sent_as_a_string(app):
    app.config.update(OPENAPI_VERSION="3.1.0")
    api, data = flask_smorest.Api(app), flask_smorest.Blueprint("data", __name__)
    content = {"application/json": {"schema": {"type": "string", "format": "binary"}}}

    @data.post("/data")
    @data.doc(requestBody={"content": content})
    def load_data():
        return json.loads(request.data)

    api.register_blueprint(data)
    client = connect(app, api)
    assert client.call("load_data", body='{"a": 1}').value == {"a": 1}


@pytest.mark.parametrize("path", ["/tokens", "/auth/refresh", "/authenticate", "/me/credentials"])
def test_a_route_that_is_left_out_for_its_credentials_is_logged(app, caplog, path):
    caplog.set_level("INFO", "mcp_asgi")
    app.add_url_rule(path, "echo", echo, methods=["POST"])
    assert schemas(connect(app, app)) == {}
    assert f"POST {path} is left out, as it seems to handle credentials" in caplog.text


def test_the_parameters_that_a_plain_view_looks_up_are_listed(app):
    @app.get("/orders")
    def orders():
        return [request.args.get("page", 1, type=int), request.args["q"], request.headers.get("A")]

    client = connect(app, app)
    assert list(schemas(client)["orders"]["properties"]) == ["page", "q"]
    assert client.call("orders", page=2, q="a").value == [2, "a", None]


def test_the_form_fields_and_files_that_a_view_looks_up_are_listed(app):
    app.config.update(OPENAPI_VERSION="3.1.0")
    api, described = flask_smorest.Api(app), flask_smorest.Blueprint("described", __name__)

    def add_scan():
        scan = request.files.get("scan")
        return [request.form["title"], scan.filename, scan.read().decode(), len(request.form)]

    app.add_url_rule("/plain", view_func=add_scan, methods=["POST"])
    described.post("/described")(add_scan)
    api.register_blueprint(described)
    client = connect(app, app)
    listed = schemas(client)
    assert len(listed) == 2
    for name, schema in listed.items():
        assert schema["properties"]["title"] == {"type": "string"}
        assert "base64" in schema["properties"]["scan"]["properties"]
        sent = client.call(name, title="A", scan=NOTE, unlisted="b")
        assert sent.raw["structuredContent"]["result"] == ["A", "note.txt", "hello", 2]


def test_generated_names_fit_and_stay_apart(app):
    for number, name in enumerate(("a" * 74, "a" * 75, "größe", "注文")):
        app.add_url_rule(f"/{number}", name, lambda number=number: [number])
    client = connect(app, *(f"/{number}" for number in range(4)))
    listed = list(schemas(client))
    assert all(len(name) <= 64 and name.isascii() for name in listed)
    assert [client.call(name).value for name in listed] == [[0], [1], [2], [3]]


def test_marshmallow_as_an_option_and_in_webargs(app):
    app.add_url_rule("/a", "given", lambda: echo(), methods=["POST"])

    @app.get("/b")
    @use_args(Query(), location="query")
    def declared(query):
        return query

    server = Server("shop")
    expose(app, server, "given", body=Pet, query=Query())
    expose(app, server, "given", name="many", body=Pet(many=True))
    expose(app, server, declared)
    mount(app, server, "/mcp", auth=None)
    client = Client(app.test_client())
    assert schemas(client)["given"]["required"] == ["name"]
    sent = client.call("given", name="Rex", ownedBy={"name": "Ada"}, ids=[1, 2]).value
    assert (sent["query"], sent["json"]["ownedBy"]) == ("ids=1%2C2", {"name": "Ada"})
    assert client.call("many", body=[{"name": "a"}]).value["json"] == [{"name": "a"}]
    assert client.call("declared", ids=[1, 2]).value == {"ids": [1, 2]}


def test_input_schema_overrides(app):
    app.add_url_rule("/a/<int:id>", "save", lambda id: echo(), methods=["POST"])
    own = {"properties": {"size": {"type": "integer", "maximum": 9}}, "required": ["size"]}
    client = connect(app, "save", body=Pet, input_schema=own)
    assert schemas(client)["save"]["required"] == ["id", "size"]
    assert client.call("save", id=1, size=2).value["json"] == {"size": 2}
    assert "maximum" in error(client.call("save", id=1, size=10))
    assert "- name: Unknown argument" in error(client.call("save", id=1, size=1, name="a"))


def test_an_upload_in_a_users_own_model(app):
    class Letter(BaseModel):
        file: Upload
        copies: int = 2

    app.add_url_rule("/a", "send", lambda: echo(), methods=["POST"])
    client = connect(app, "send", form=Letter)
    sent = client.call("send", file={"name": '/etc/"x"\r\n.txt', "text": "a"}).value
    assert (sent["form"], sent["files"]) == ({"copies": "2"}, {"file": ['"x".txt', "a"]})
    assert "not base64" in error(client.call("send", file={"name": "a", "base64": "!"}))


def test_a_download_keeps_its_name_and_type(app):
    app.get("/a")(lambda: send_file(io.BytesIO(b"\xff"), None, True, "Größe.pdf"))
    [block] = connect(app, "/a", name="get").call("get").content
    assert block["resource"] == {
        "uri": "file:///Gr%C3%B6%C3%9Fe.pdf",
        "mimeType": "application/pdf",
        "blob": "/w==",
    }


class ProfileForm(FlaskForm):
    name = wtforms.StringField(validators=[wtforms.validators.Length(max=9)])
    about = wtforms.TextAreaField()
    public = wtforms.BooleanField()
    plan = wtforms.SelectField(choices=["free", "paid"])
    submit = wtforms.SubmitField()


PAGE = """{{ get_flashed_messages() }}<form><input name=q></form>
<form>{% for field in form %}{{ field }}
{% for each in field.errors %}<div class="invalid-feedback">{{ each }}</div>{% endfor %}
{% endfor %}</form>"""


def test_a_form_keeps_its_values_and_flashes_go_to_the_model(app):
    CSRFProtect(app)
    saved = {"name": "Ada", "about": "\n<b>Hi</b>", "public": True, "plan": "paid"}

    @app.route("/profile", methods=["GET", "POST"])
    def edit_profile():
        form = ProfileForm(data=saved)
        if not form.validate_on_submit():
            return render_template_string(PAGE, form=form)
        if form.name.data == "taken":
            flash("That name is taken.", "danger")
        else:
            saved.update({key: form.data[key] for key in saved})
            flash("Saved.")
        return redirect("/")

    app.add_url_rule("/greet", "greet", lambda: flash("Yours.") or "")
    app.add_url_rule("/next", "next", lambda: get_flashed_messages())
    server, browser, before = Server("shop"), app.test_client(), dict(saved)
    mount(app, server, "/mcp", auth=None)
    expose(app, server, app)
    client = Client(browser)
    assert schemas(client).keys() == {"profile_get", "profile_edit", "greet", "next"}
    browser.get("/greet")
    assert list(schemas(client)["profile_edit"]["properties"]) == list(saved)
    assert client.call("profile_edit", name="Bo").value == "Message: Saved."
    assert saved == before | {"name": "Bo"}
    client.call("profile_edit", public=False)
    assert saved == before | {"name": "Bo", "public": False}
    assert "Danger: That name is taken." in error(client.call("profile_edit", name="taken"))
    assert "longer than 9" in error(client.call("profile_edit", name="a" * 10))
    assert browser.get("/next").json == ["Yours."]


def test_a_form_that_is_declared_nowhere_is_filled_in_as_by_a_browser(app):
    page = """<form action=/search><input name=q value=no></form><form method=post>
    <input name=a value="x &amp; y"><input type=hidden name=b value=1><input name=c disabled>
    <input type=radio name=d value=no><input type=radio name=d value=yes checked>
    <input type=checkbox name=e><input type=checkbox name=f value=F><button name=drop>Drop</button>
    <select name=g><option> first <option>second</select><select name=h multiple><option>no</select>
    <select name=i multiple><option value=1 selected><option value=2 selected></select></form>"""

    @app.route("/edit", methods=["GET", "POST"])
    def note():
        form = request.form.to_dict(flat=False)
        return form if form.get("b") == ["2"] else page

    client = connect(app, app, methods=["POST"])
    assert client.call("note_create", body={"b": 2, "f": True, "a": None}).value == {
        "a": ["x & y"],
        "b": ["2"],
        "d": ["yes"],
        "f": ["F"],
        "g": ["first"],
        "i": ["1", "2"],
    }
    assert "did not accept" in error(client.call("note_create", body={"b": 3}))


def test_an_apis_message_survives(app):
    app.add_url_rule("/<int:code>", "fail", lambda code: ({"error": "<id> is </bad>"}, code))
    client = connect(app, "fail")
    assert error(client.call("fail", code=400)) == "<id> is </bad>"
    assert error(client.call("fail", code=503)) == "503 Service Unavailable: <id> is </bad>"


def as_csv(rows):
    out = io.StringIO()
    csv.writer(out).writerows([rows[0].keys(), *(row.values() for row in rows)])
    return out.getvalue()


def from_csv(text):
    return [row | {"id": int(row["id"])} for row in csv.DictReader(io.StringIO(text))]


@pytest.mark.parametrize(
    ("respond", "read"),
    [
        (lambda: ROWS, json.loads),
        (lambda: {"tags": [1], "page": {"rows": ROWS}}, lambda it: json.loads(it)["page"]["rows"]),
        (
            lambda: ("".join(json.dumps(row) + "\n" for row in ROWS), NDJSON),
            lambda text: [json.loads(line) for line in text.splitlines()],
        ),
        (lambda: (as_csv(ROWS), {"Content-Type": "text/csv"}), from_csv),
    ],
    ids=["list", "nested", "ndjson", "csv"],
)
def test_a_large_response_is_cut_at_a_row_and_the_rest_can_be_had(app, respond, read):
    app.add_url_rule("/rows", "rows", respond)
    client, rows, arguments, calls = connect(app, "/rows", name="rows", max_size=200), [], {}, 0
    while arguments is not None:
        part, *note = (block["text"] for block in client.call("rows", arguments).content)
        assert len(part) <= 200
        rows, calls = rows + read(part), calls + 1
        arguments = {"skip_rows": int(note[0].rpartition("=")[2][:-1])} if note else None
    assert rows == ROWS
    assert calls > 2


def test_what_cannot_be_cut_or_fetched_again(app):
    app.add_url_rule("/one", "one", lambda: [{"text": "a" * 300}])
    app.add_url_rule("/made", "made", lambda: ROWS, methods=["POST"])
    client = connect(app, "one", "made", max_size=200)
    assert "limit of 200 bytes" in error(client.call("one"))
    made = client.call("made")
    assert "do not repeat it" in made.raw["structuredContent"]["_notes"][0]
