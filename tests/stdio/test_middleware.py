"""The commands' requests go through the app's middleware, and a stored principal's do too."""

import json
import os
import subprocess
import sys

import pytest

from tests.harness.wire import MODERN, text
from tests.stdio.peers import Child

SETTINGS = """
SECRET_KEY, ROOT_URLCONF, ALLOWED_HOSTS = "test", "urls", [".shop.example"]
SECURE_SSL_REDIRECT = True
INSTALLED_APPS = [f"django.contrib.{app}" for app in ("auth", "contenttypes", "sessions")]
INSTALLED_APPS += ["mcp_asgi_django"]
SQLITE = {"ENGINE": "django.db.backends.sqlite3", "ATOMIC_REQUESTS": True}
DATABASES = {"default": SQLITE | {"NAME": "db"}, "acme": SQLITE | {"NAME": "acme"}}
DATABASE_ROUTERS = ["tenants.Router"]
MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "tenants.middleware",
    "django.contrib.auth.middleware.LoginRequiredMiddleware",
]
"""
TENANTS = """
from contextvars import ContextVar
from django.http import HttpResponse, HttpResponseRedirect

tenant, seen = ContextVar("tenant", default=None), []

class Router:
    def db_for_read(self, model, **hints):
        return "acme" if tenant.get() == "acme" else "default"
    db_for_write = db_for_read

def middleware(get_response):
    def call(request):
        name = request.get_host().partition(".")[0]
        if name == "closed":
            return HttpResponse("This shop is closed.", status=403)
        if name == "moved":
            return HttpResponseRedirect("/login?next=/")
        token = tenant.set(name)
        request.member = request.user.get_username()
        response = get_response(request)
        tenant.reset(token)
        seen.append(response.status_code)
        return HttpResponse(status=500) if hasattr(request, "spoil") else response
    call.process_exception = lambda request, error: seen.append(repr(error))
    return call
"""
TOOLS = """
from mcp_asgi import Context, Server, ToolError

def build(describe, seen):
    mcp = Server("shop")

    @mcp.tool
    def where(ctx: Context) -> list:
        return [*describe(ctx.request), dict(ctx.path_params)]

    @mcp.tool
    def principal(ctx: Context) -> str:
        return ctx.principal.to_json()

    @mcp.tool
    def fail(crash: bool) -> str:
        seen.clear()
        raise RuntimeError("Oops.") if crash else ToolError("No.")

    @mcp.tool
    def spoil(ctx: Context) -> None:
        ctx.request.spoil = True

    @mcp.tool
    def history() -> list:
        return list(seen)

    return mcp
"""
URLS = """
from django.contrib.auth.decorators import login_required
from django.urls import include, re_path
from mcp_asgi_django import mcp_urls
from tenants import seen, tenant
from tools import build

describe = lambda request: [tenant.get(), request.member]
mcp, unmounted = build(describe, seen), build(describe, seen)

@mcp.tool
def visits(request) -> int:
    request.session["visits"] = request.session.get("visits", 0) + 1
    return request.session["visits"]

inner = mcp_urls(mcp, "mcp", auth=login_required)
urlpatterns = [re_path(r"^t/(?P<branch>\\w+)/", include((inner, "shop")))]
"""
DATA = """
from django.core.management import call_command
from django.contrib.auth.models import User
for alias, name in (("default", "bob"), ("acme", "ann")):
    call_command("migrate", database=alias, skip_checks=True, verbosity=0)
    User.objects.using(alias).create(username=name)
"""
FLASK_APP = """
import flask_login
from flask import Flask, g, redirect, request
from flask_wtf import CSRFProtect
from mcp_asgi_flask import expose, mount
from tools import build

app, seen = Flask(__name__), []
app.secret_key = "test"
CSRFProtect(app)
USERS = {"acme": {"ann"}}

class User(flask_login.UserMixin):
    def __init__(self, id):
        self.id = id

@flask_login.LoginManager(app).user_loader
def load(id):
    return User(id) if id in USERS.get(g.tenant, ()) else None

@app.before_request
def choose_tenant():
    g.tenant = request.environ["tenant"]
    if g.tenant == "closed":
        return "This shop is closed.", 403
    if g.tenant == "moved" or not request.is_secure:
        return redirect("/login?next=/")
    g.member = flask_login.current_user.get_id() or ""

@app.after_request
def after(response):
    seen.append(response.status_code)
    return app.make_response(("", 500)) if hasattr(request, "spoil") else response

app.teardown_request(lambda error: error and seen.append(repr(error)))
describe = lambda request: [g.tenant, g.member]
mcp, unmounted = build(describe, seen), build(describe, seen)
app.add_url_rule("/seen", "seen", lambda: request.environ["mcp_asgi.principal"].host)
expose(app, mcp, "seen", name="seen_by_view")
mount(app, mcp, "/t/<branch>/mcp", auth=flask_login.login_required)
inner = app.wsgi_app
app.wsgi_app = lambda env, start: inner(env | {"tenant": env["HTTP_HOST"].split(".")[0]}, start)
"""
WORKER = """
import asyncio, sys
from mcp_asgi import Principal
from mcp_asgi.host import RequestRefused

async def work(caller):
    user, scopes = caller.user, sorted(caller.scopes)
    return [*describe(caller.request), user.__class__.__name__, scopes, dict(caller.path_params)]

try:
    print(asyncio.run(opener.run(Principal.from_json(sys.stdin.read()), work)))
except RequestRefused as error:
    print(error.status, error)
"""
DJANGO_OPENER = """
import django
django.setup()
from mcp_asgi_django import DjangoOpener
from urls import describe
opener = DjangoOpener()
"""
FLASK_OPENER = """
from mcp_asgi_flask import FlaskOpener
from shop import app, describe
opener = FlaskOpener(app)
"""
ROLLBACK = """
import asyncio
from django.contrib.auth.models import Group
from mcp_asgi import Principal
from tenants import seen

async def work(caller):
    Group.objects.create(name="half done")
    raise KeyError("x")

try:
    asyncio.run(opener.run(Principal(), work))
except KeyError:
    print(Group.objects.count(), seen)
"""
COMMANDS = {
    "django": [sys.executable, "-m", "django", "mcp", "stdio"],
    "flask": [sys.executable, "-m", "flask", "--app", "shop", "mcp", "stdio"],
}
MODULES = {"django": "urls", "flask": "shop"}
OPENERS = {"django": DJANGO_OPENER, "flask": FLASK_OPENER}
ENV = {"DJANGO_SETTINGS_MODULE": "settings"}
ANN = ["--user=ann", "--host=acme.shop.example", "--param=branch=north"]
both = pytest.mark.parametrize("host", COMMANDS)


def run(project, command, input=""):
    env = os.environ | ENV
    return subprocess.run(
        command, cwd=project, env=env, input=input, capture_output=True, text=True
    )


def output_of(project, code, input=""):
    done = run(project, [sys.executable, "-c", code], input)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    files = {"settings": SETTINGS, "tenants": TENANTS, "tools": TOOLS, "urls": URLS}
    for name, code in (files | {"shop": FLASK_APP}).items():
        (folder / f"{name}.py").write_text(code)
    output_of(folder, "import django; django.setup()\n" + DATA)
    return folder


@both
def test_middleware_runs_around_each_message(project, host):
    with Child(MODERN, [*COMMANDS[host], *ANN], project, ENV) as child:
        assert child.value("where") == ["acme", "ann", {"branch": "north"}]
        assert text(child.call("fail", crash=False)) == "No."
        assert set(child.value("history")) == {"ToolError('No.')", 422}
        assert text(child.call("fail", crash=True)).startswith("Internal error")
        assert set(child.value("history")) == {"RuntimeError('Oops.')", 500}
        spoiled = child.until(child.send(child.tool("spoil")))
        assert "The app failed after the call had run" in json.dumps(spoiled)


def test_an_exposed_views_request_has_the_principal(project):
    with Child(MODERN, [*COMMANDS["flask"], *ANN], project, ENV) as child:
        assert text(child.call("seen_by_view")) == "acme.shop.example"


def test_djangos_session_lasts_as_long_as_the_process(project):
    with Child(MODERN, [*COMMANDS["django"], *ANN], project, ENV) as child:
        assert [child.value("visits") for _ in range(3)] == [1, 2, 3]


@both
def test_an_unmounted_server_with_no_user(project, host):
    command = [*COMMANDS[host], f"{MODULES[host]}:unmounted", *ANN[1:]]
    with Child(MODERN, command, project, ENV) as child:
        assert child.value("where") == ["acme", "", {"branch": "north"}]


@both
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([*ANN, "--host=closed.shop.example"], "with status 403 (This shop is closed.)"),
        ([*ANN, "--host=moved.shop.example"], "with a redirect to /login, from its middleware"),
        ([*ANN, "--host=other.shop.example"], "no active user 'ann'"),
        ([*ANN, "--host=https://acme.shop.example"], "--host takes a name"),
        ([*ANN, "--param=branch=a/b"], "no MCP endpoint at /t/a/b/mcp"),
        (ANN[:2], "mounted at /t/<branch>/mcp. Pass --param"),
        (["--param=north"], "--param takes NAME=VALUE"),
    ],
)
def test_a_refusal_stops_the_command_and_says_why(project, host, options, message):
    done = run(project, [*COMMANDS[host], *options])
    assert done.returncode and message in done.stderr
    assert done.stdout == "" and "Traceback" not in done.stderr


def test_django_names_a_host_that_is_not_allowed(project):
    done = run(project, [*COMMANDS["django"], *ANN, "--host=other.example"])
    assert done.returncode and "'other.example' is not in ALLOWED_HOSTS" in done.stderr


DJANGO_CLIENT = """
import django, sys
django.setup()
from django.contrib.auth.models import User
from django.test import Client
from tenants import tenant
client, _ = Client(), tenant.set("acme")
client.force_login(User.objects.get())

def post(body, **extra):
    options = {"secure": True, "content_type": "application/json", "headers": headers}
    return client.post("/t/north/mcp", body, **options, **extra)
"""
FLASK_CLIENT = """
import sys
from shop import app
client, url = app.test_client(), "https://acme.shop.example"
with client.session_transaction(base_url=url) as session:
    session["_user_id"] = "ann"

def post(body, **extra):
    options = {"base_url": url, "content_type": "application/json", "headers": headers}
    return client.post("/t/north/mcp", data=body, environ_overrides=extra, **options)
"""
CLIENTS = {"django": DJANGO_CLIENT, "flask": FLASK_CLIENT}
CALL = """
import json
headers = {"Host": "acme.shop.example", "Accept": "application/json"}
call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "principal"}}
"""


@both
def test_a_live_calls_principal_is_opened_in_another_process(project, host):
    take = "print(json.loads(post(json.dumps(call)).text)['result']['content'][0]['text'])"
    stored = json.loads(output_of(project, CLIENTS[host] + CALL + take))
    assert (stored["mount"], stored["path_params"]) == ("/t/north/mcp", {"branch": "north"})

    def opened(**changes):
        return output_of(project, OPENERS[host] + WORKER, json.dumps(stored | changes))

    assert opened(scopes=["orders"]) == "['acme', 'ann', 'User', ['orders'], {'branch': 'north'}]"
    assert opened(user_id="99") == "401 The app has no active user '99'."
    assert opened(user_type="Token").startswith("401 The principal names the Token")


def test_a_principal_has_the_host_that_djangos_proxy_forwards(project):
    take = """
from django.conf import settings
settings.USE_X_FORWARDED_HOST = True
headers |= {"Host": "app:8000", "X-Forwarded-Host": "acme.shop.example"}
print(post(json.dumps(call)).json()["result"]["content"][0]["text"])
"""
    stored = json.loads(output_of(project, DJANGO_CLIENT + CALL + take))
    assert stored["host"] == "acme.shop.example"


@both
def test_a_client_cannot_pose_as_an_opened_request(project, host):
    """Some servers let a proxy set any variable of the environ, but only to text."""
    pose = """
from mcp_asgi import Principal
keys = ["mcp_asgi.opened_request", "mcp_asgi.opened_view", "mcp_asgi.principal"]
claims = dict.fromkeys(keys, Principal(user_id="1").to_json())
headers |= claims
client.logout() if hasattr(client, "logout") else client.delete_cookie("session", domain=url[8:])
print(post(json.dumps(call), **claims).status_code)
"""
    assert output_of(project, CLIENTS[host] + CALL + pose) == "401"


def test_django_rolls_back_work_that_raises(project):
    assert output_of(project, DJANGO_OPENER + ROLLBACK) == """0 ["KeyError('x')", 500]"""


def test_a_django_project_with_no_website(project):
    middleware = ["django.middleware.common.CommonMiddleware"]
    bare = f"SECRET_KEY, INSTALLED_APPS, MIDDLEWARE = 'test', ['mcp_asgi_django'], {middleware}"
    (project / "bare.py").write_text(bare)
    (project / "alone.py").write_text(
        "import tools\nmcp = tools.build(lambda r: [r.get_host()], [])"
    )
    with Child(MODERN, [*COMMANDS["django"], "alone:mcp", "--settings=bare"], project) as child:
        assert child.value("where") == ["localhost", {}]
        assert text(child.call("fail", crash=False)) == "No."
        assert text(child.call("fail", crash=True)).startswith("Internal error")
