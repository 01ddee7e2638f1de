"""`manage.py mcp` and `flask mcp`."""

import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from tests.harness.wire import MODERN, accept, text
from tests.stdio.peers import OLDER, Child

DJANGO_SETTINGS = """
SECRET_KEY, ROOT_URLCONF, ALLOWED_HOSTS = "test", "urls", [".shop.example"]
INSTALLED_APPS = ["django.contrib.auth", "django.contrib.contenttypes", "mcp_asgi_django"]
DATABASES = {
    "default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "db", "ATOMIC_REQUESTS": True}
}
"""
DJANGO_URLS = """
from django.contrib.auth.decorators import login_required, permission_required
from django.contrib.auth.models import Group
from django.db import connection
from mcp_asgi import Confirm, Context, Server, ToolError
from mcp_asgi_django import mcp_urls

print("loading")
mcp = Server("shop")

@mcp.tool
@login_required
def whoami(request) -> str:
    return f"{request.user} at {request.get_host()}"

@mcp.tool(guards=[permission_required("auth.add_group")])
async def groups(ctx: Context) -> str:
    ctx.progress(1)
    return f"{ctx.user.username} {await Group.objects.acount()}"

@mcp.tool(rerun=True)
def create(name: str, ctx: Context) -> str:
    Group.objects.create(name=name)
    if not ctx.elicit("Keep it?", Confirm).yes:
        raise ToolError("Dropped.")
    return name

@mcp.tool
def cut() -> None:
    connection.connection.close()

@mcp.tool(scopes=["orders"])
def scoped() -> str:
    return "granted"

urlpatterns = mcp_urls(mcp, auth=login_required)
"""
DJANGO_DATA = """
from django.core.management import call_command
call_command("migrate", skip_checks=True, verbosity=0)
from django.contrib.auth.models import User
User.objects.create(username="ann", is_superuser=True)
User.objects.create(username="cat")
"""
FLASK_APP = """
import os
import flask_login
from flask import Flask, g
from flask_jwt_extended import JWTManager, jwt_required
from mcp_asgi import Context, File, Server, ToolError, Upload
from mcp_asgi_flask import mount

print("loading")
app, mcp, torn_down = Flask(__name__), Server("shop"), []
app.secret_key = "a key that is long enough for HS256"
app.teardown_appcontext(torn_down.append)

class User(flask_login.UserMixin):
    def __init__(self, id):
        self.id = id

def load(id):
    return User(id) if id == "ann" and not deleted else None

deleted = []
mcp.tool(lambda: deleted.append(1), name="leave")

if os.environ["LOGIN"] == "jwt":
    JWTManager(app)
    guard = jwt_required()
elif os.environ["LOGIN"] == "own":
    guard = lambda view: lambda **kw: view(**kw) if g.get("user") else ("Who?", 401)
else:
    flask_login.LoginManager(app).user_loader(load)
    guard = flask_login.login_required

@mcp.tool(guards=[guard])
def whoami(ctx: Context) -> str:
    ctx.progress(1)
    return getattr(ctx.user, "id", ctx.user)

@mcp.tool
async def contexts() -> list[int]:
    g.seen = g.get("seen", 0) + 1
    return [g.seen, len(torn_down)]

@mcp.tool
def last_teardown(fail: bool) -> str:
    if fail:
        raise ToolError("No.")
    return repr(torn_down[-1])

@mcp.tool(guards=[guard])
def shout(file: Upload, ctx: Context) -> File:
    os.write(1, b"from the descriptor")
    return File(f"{ctx.user.id}-{file.name}", file.read().upper())

mount(app, mcp, auth=guard)
"""
MANAGE = [sys.executable, "-m", "django", "mcp", "stdio", "--settings=settings"]
FLASK = [sys.executable, "-m", "flask", "--app", "shop", "mcp", "stdio"]
LOADER = "--loader=shop:load"


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    for name, code in {"settings": DJANGO_SETTINGS, "urls": DJANGO_URLS, "shop": FLASK_APP}.items():
        (folder / f"{name}.py").write_text(code)
    command = [*MANAGE[:3], "shell", "--settings=settings", "-c", DJANGO_DATA]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return folder


def refusal(child, tool):
    return child.until(child.send(child.tool(tool)))["error"]["message"]


def test_django_with_a_user(project):
    with Child(OLDER, [*MANAGE, "--user=ann", "--scope=orders"], project) as child:
        assert child.value("whoami") == "ann at shop.example"
        assert child.value("scoped") == "granted"

        for name, yes in (("kept", True), ("dropped", False)):
            id = child.send(child.tool("create", name=name))
            question = child.until("elicitation/create")
            child.send({"jsonrpc": "2.0", "id": question["id"], "result": accept(yes=yes)})
            assert child.until(id)["result"].get("isError", False) is not yes
        child.call("cut")
        assert [child.value("groups") for _ in range(5)] == ["ann 1"] * 5

        with closing(sqlite3.connect(project / "db", isolation_level=None)) as database:
            database.execute("update auth_user set is_superuser = 0 where id = 1")
            assert text(child.call("groups")) == "Permission denied."
            database.execute("update auth_user set is_active = 0 where id = 1")
            assert refusal(child, "whoami") == "The app has no active user '1'."
        assert child.rest() == []
        assert child.process.wait(30) == 0


def test_django_with_no_user(project):
    with Child(MODERN, [*MANAGE, "urls:mcp"], project) as child:
        assert refusal(child, "whoami") == refusal(child, "groups") == "Authentication required."
        assert "scope" in refusal(child, "scoped")
        assert "loading" in child.log and "Serving with no user" in child.log


@pytest.mark.parametrize(
    ("login", "options"), [("session", []), ("jwt", []), ("jwt", [LOADER]), ("own", [LOADER])]
)
def test_flask_with_a_user(project, login, options):
    with Child(MODERN, [*FLASK, "--user=ann", *options], project, {"LOGIN": login}) as child:
        assert child.value("whoami") == "ann"
        seen, torn_down = zip(*(child.value("contexts") for _ in range(5)), strict=True)
        assert set(seen) == {1} and torn_down[-1] > torn_down[0]
        if login == "session" or options:
            child.call("leave")
            assert refusal(child, "whoami")


def test_flasks_teardown_sees_a_failure_before_the_client_does(project):
    with Child(MODERN, FLASK, project, {"LOGIN": "session"}) as child:
        assert child.call("last_teardown", fail=True)["isError"]
        assert child.value("last_teardown", fail=False) == "ToolError('No.')"
        assert child.value("last_teardown", fail=False) == "None"


def test_flask_with_no_user(project):
    with Child(OLDER, FLASK, project, {"LOGIN": "session"}) as child:
        assert refusal(child, "whoami") == "Authentication required."


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ([*MANAGE, "--user=bob"], "has no active user 'bob'"),
        ([*MANAGE, "urls:nothing"], "Cannot load 'urls:nothing'"),
        ([*FLASK, "--user=bob"], "has no active user 'bob'"),
    ],
)
def test_mistakes_are_named(project, command, message):
    env = os.environ | {"LOGIN": "session"}
    done = subprocess.run(command, cwd=project, env=env, input="", capture_output=True, text=True)
    assert done.returncode and message in done.stderr
    assert done.stdout == "" and "Traceback" not in done.stderr


def run(project, command, *words, input=""):
    """Run `list` or `call` where the command has `stdio`."""
    words = [each for each in command if each != "stdio"] + list(words)
    env = os.environ | {"LOGIN": "session"}
    return subprocess.run(words, cwd=project, env=env, input=input, capture_output=True, text=True)


def test_django_lists_what_the_user_may_see(project):
    done = run(project, MANAGE, "list", "--user=cat", "--json")
    names = {tool["name"] for tool in json.loads(done.stdout)["tools"]}
    assert "whoami" in names and "groups" not in names and "loading" in done.stderr


def test_a_call_in_django_has_its_transaction(project):
    for name, answer, status in (("saved", "y", 0), ("undone", "n", 1)):
        words = ("call", "urls:mcp", "create", "--user=cat", f"name={name}")
        done = run(project, MANAGE, *words, input=answer)
        assert done.returncode == status and "Keep it?" in done.stderr
        with closing(sqlite3.connect(project / "db", isolation_level=None)) as database:
            removed = database.execute("delete from auth_group where name = ?", [name]).rowcount
        assert (removed, done.stdout) == ((1, "saved\n") if status == 0 else (0, ""))


def test_a_file_goes_through_flask(project, tmp_path):
    (project / "a.txt").write_text("hello")
    done = run(project, FLASK, "call", "shout", "file=@a.txt", "--user=ann", f"--output={tmp_path}")
    assert (done.returncode, done.stdout) == (0, "") and "from the descriptor" in done.stderr
    assert (tmp_path / "ann-a.txt").read_text() == "HELLO"


@pytest.mark.parametrize(
    ("command", "words", "status", "message"),
    [
        (MANAGE, "call groups --user=cat", 1, "Permission denied."),
        (MANAGE, "call scoped --user=cat", 1, "orders. Pass --scope"),
        (MANAGE, "call", 2, "Name the tool"),
        (FLASK, "call whoami", 1, "Pass --user"),
        (FLASK, "list --user=bob", 2, "no active user 'bob'"),
    ],
)
def test_a_failed_command_says_why(project, command, words, status, message):
    done = run(project, command, *words.split())
    assert (done.returncode, done.stdout) == (status, "")
    assert message in done.stderr and "Traceback" not in done.stderr


def test_only_list_and_call_need_the_extra(project):
    code = "import sys; sys.modules['rich'] = sys.modules['mcp'] = None; import flask.__main__"
    command = [sys.executable, "-c", code, *FLASK[3:]]
    assert run(project, command, "stdio").returncode == 0
    assert "pip install 'mcp-asgi[cli]'" in run(project, command, "list").stderr
