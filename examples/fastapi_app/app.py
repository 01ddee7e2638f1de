"""A to-do list on SQLAlchemy. Its routes and its tools share their dependencies."""

import hashlib
import os
import secrets
import sys
import time
from getpass import getpass
from typing import Annotated

import jwt
from fastapi import Depends, FastAPI, HTTPException
from fastapi.security import OAuth2PasswordBearer, OAuth2PasswordRequestForm
from pydantic import BaseModel
from sqlalchemy import ForeignKey, create_engine, func, select
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

from mcp_asgi import Server
from mcp_asgi.oauth import SiteLogin
from mcp_asgi_starlette import mount

SECRET_KEY = os.environ["TASKS_SECRET_KEY"]


class Base(DeclarativeBase):
    id: Mapped[int] = mapped_column(primary_key=True)


class User(Base):
    __tablename__ = "users"
    name: Mapped[str] = mapped_column(unique=True)
    is_admin: Mapped[bool]
    salt: Mapped[bytes]
    password_hash: Mapped[str]


class Task(Base):
    __tablename__ = "tasks"
    user_id: Mapped[int] = mapped_column(ForeignKey("users.id"))
    title: Mapped[str]
    done: Mapped[bool] = mapped_column(default=False)


class TaskOut(BaseModel):
    id: int
    title: str
    done: bool


engine = create_engine(os.environ.get("TASKS_DATABASE", "sqlite:///tasks.sqlite3"))
Base.metadata.create_all(engine)


def database():
    """One transaction for each route or tool. One that fails leaves no writes behind."""
    with Session(engine) as session, session.begin():
        yield session


Database = Annotated[Session, Depends(database, scope="function")]


def hash_password(password, salt):
    return hashlib.scrypt(password.encode(), salt=salt, n=2**14, r=8, p=5).hex()


def check_password(name: str, password: str, db: Database):
    user = db.scalar(select(User).filter_by(name=name))
    # An unknown name takes as long as a wrong password.
    hashed = hash_password(password, user.salt if user else b"")
    return user if user and secrets.compare_digest(hashed, user.password_hash) else None


def load_user(user_id: str):
    # A short session of its own: a stream that stays open must not hold a connection.
    with Session(engine) as session:
        return session.get(User, int(user_id))


def make_token(user):
    return jwt.encode({"sub": str(user.id), "exp": int(time.time()) + 3600}, SECRET_KEY, "HS256")


def current_user(token: Annotated[str, Depends(OAuth2PasswordBearer("token"))]):
    try:
        user = load_user(jwt.decode(token, SECRET_KEY, ["HS256"])["sub"])
    except jwt.InvalidTokenError:
        user = None
    if user is None:
        raise HTTPException(401, "The token is not valid.", {"WWW-Authenticate": "Bearer"})
    return user


CurrentUser = Annotated[User, Depends(current_user)]


def admin(user: CurrentUser):
    if not user.is_admin:
        raise HTTPException(403, "Only for admins.")


app = FastAPI(title="Tasks")
mcp = Server("tasks")


@app.post("/token")
def log_in(form: Annotated[OAuth2PasswordRequestForm, Depends()], db: Database) -> dict[str, str]:
    """The API's own login. MCP clients do not use it."""
    user = check_password(form.username, form.password, db)
    if user is None:
        raise HTTPException(400, "The name or the password is wrong.")
    return {"access_token": make_token(user), "token_type": "bearer"}


@mcp.tool(read_only=True)
@app.get("/tasks")
def list_tasks(user: CurrentUser, db: Database, done: bool = False) -> list[TaskOut]:
    """List the user's first 100 open tasks, or finished ones."""
    tasks = select(Task).filter_by(user_id=user.id, done=done).order_by(Task.id).limit(100)
    return [TaskOut.model_validate(task, from_attributes=True) for task in db.scalars(tasks)]


@mcp.tool(destructive=False)
def add_task(title: str, user: CurrentUser, db: Database) -> TaskOut:
    """Add a task."""
    task = Task(user_id=user.id, title=title)
    db.add(task)
    db.flush()
    return task


@mcp.tool(idempotent=True, destructive=False)
def finish_tasks(ids: list[int], user: CurrentUser, db: Database) -> str:
    """Mark tasks as done: all of them, or none if an id is wrong."""
    for id in ids:
        task = db.scalar(select(Task).filter_by(id=id, user_id=user.id))
        if task is None:
            raise HTTPException(404, f"There is no task {id}.")
        task.done = True
    return "Done."


@mcp.tool(read_only=True, guards=[Depends(admin)])
def count_tasks(db: Database) -> int:
    """Count everyone's tasks."""
    return db.scalar(select(func.count(Task.id)))


login = SiteLogin(
    password=check_password,  # The API has no login page, so the mount shows one.
    load_user=load_user,
    # Each call gets one of the API's own tokens, so that `CurrentUser` works unchanged.
    act_as=lambda user: {"Authorization": "Bearer " + make_token(user)},
)
mount(app, mcp, "/mcp", auth=login)


def add_user(name, is_admin):
    with Session(engine) as session, session.begin():
        if session.scalar(select(User).filter_by(name=name)):
            sys.exit("That name is taken.")
        salt = secrets.token_bytes(16)
        password_hash = hash_password(getpass(), salt)
        session.add(User(name=name, is_admin=is_admin, salt=salt, password_hash=password_hash))


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["add-user", name] | ["add-admin", name]:
            add_user(name, sys.argv[1] == "add-admin")
        case _:
            sys.exit("To create an account: add-user NAME, or add-admin NAME")
