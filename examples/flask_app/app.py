"""A notebook on Flask-Login and Flask-SQLAlchemy. MCP clients log in on its own login page."""

import os
import re

import click
from flask import Flask, redirect, render_template, request
from flask_login import LoginManager, UserMixin, current_user, login_required, login_user
from flask_sqlalchemy import SQLAlchemy
from flask_wtf import CSRFProtect
from pydantic import BaseModel
from werkzeug.security import check_password_hash, generate_password_hash

from mcp_asgi import Server
from mcp_asgi.oauth import SiteLogin
from mcp_asgi_flask import mount

app = Flask(__name__, instance_path=os.getcwd())
app.config.update(SQLALCHEMY_DATABASE_URI="sqlite:///notes.sqlite3")
app.config.from_prefixed_env()
app.secret_key = os.environ["FLASK_SECRET_KEY"]
db = SQLAlchemy(app)
logins = LoginManager(app)
logins.login_view = "login"
CSRFProtect(app)


class User(UserMixin, db.Model):
    id = db.mapped_column(db.Integer, primary_key=True)
    name = db.mapped_column(db.String, unique=True, nullable=False)
    password_hash = db.mapped_column(db.String, nullable=False)


class Note(db.Model):
    id = db.mapped_column(db.Integer, primary_key=True)
    user_id = db.mapped_column(db.ForeignKey(User.id), nullable=False)
    text = db.mapped_column(db.Text, nullable=False)


def my_notes():
    return db.select(Note).filter_by(user_id=current_user.id).order_by(Note.id.desc())


@logins.user_loader
def load_user(id):
    return db.session.get(User, int(id))


def next_page():
    """Where the browser was going, such as the consent page. It must be a path on this site."""
    path = request.args.get("next", "")
    return path if re.fullmatch(r"/\w[!-~]*", path) else "/"


@app.route("/login", methods=["GET", "POST"])
def login():
    if request.method == "POST":
        user = db.session.scalar(db.select(User).filter_by(name=request.form["name"]))
        if user and check_password_hash(user.password_hash, request.form["password"]):
            login_user(user)
            return redirect(next_page())
    return render_template("page.html", failed=request.method == "POST")


@app.get("/")
@login_required
def index():
    return render_template("page.html", notes=db.session.scalars(my_notes()).all())


@app.cli.command("add-user")
@click.argument("name")
@click.password_option()
def add_user(name, password):
    """Create an account."""
    db.create_all()
    if db.session.scalar(db.select(User).filter_by(name=name)):
        raise click.ClickException("That name is taken.")
    db.session.add(User(name=name, password_hash=generate_password_hash(password)))
    db.session.commit()


# Everything above is an ordinary Flask app. This is all that MCP adds.

mcp = Server("notes")


class NoteOut(BaseModel):
    id: int
    text: str


@mcp.tool(read_only=True)
def search_notes(text: str = "") -> list[NoteOut]:
    """List the user's newest 50 notes that contain some text."""
    found = my_notes().where(Note.text.icontains(text, autoescape=True)).limit(50)
    return db.session.scalars(found).all()


@mcp.tool(destructive=False)
def add_note(text: str) -> NoteOut:
    """Save a note."""
    note = Note(user_id=current_user.id, text=text)
    db.session.add(note)
    db.session.commit()
    return note


@mcp.resource("notes://{id}")
def note(id: int) -> str:
    """The text of one of the user's notes."""
    return db.first_or_404(my_notes().filter_by(id=id)).text


mount(app, mcp, "/mcp", auth=SiteLogin(login_required))
