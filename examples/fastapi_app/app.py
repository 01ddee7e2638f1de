"""A to-do list on SQLAlchemy. Its routes and its tools share their dependencies."""

import hashlib
import os
import secrets
import sys
from typing import Annotated

from fastapi import Depends, FastAPI, HTTPException
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import BaseModel
from sqlalchemy import ForeignKey, create_engine, func, select
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

from mcp_asgi import Server
from mcp_asgi_starlette import mount


class Base(DeclarativeBase):
    id: Mapped[int] = mapped_column(primary_key=True)


class User(Base):
    __tablename__ = "users"
    name: Mapped[str]
    is_admin: Mapped[bool]
    key_digest: Mapped[str] = mapped_column(unique=True)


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


def digest(key):
    return hashlib.sha256(key.encode()).hexdigest()


def database():
    """One transaction for each route or tool. One that fails leaves no writes behind."""
    with Session(engine) as session, session.begin():
        yield session


Database = Annotated[Session, Depends(database, scope="function")]


def current_user(key: Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]):
    # A short session of its own: a stream that stays open must not hold a connection.
    with Session(engine) as session:
        user = session.scalar(select(User).filter_by(key_digest=digest(key.credentials)))
    if user is None:
        raise HTTPException(401, "Unknown API key.", {"WWW-Authenticate": "Bearer"})
    return user


CurrentUser = Annotated[User, Depends(current_user)]


def admin(user: CurrentUser):
    if not user.is_admin:
        raise HTTPException(403, "Only for admins.")


app = FastAPI(title="Tasks")
mcp = Server("tasks")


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


mount(app, mcp, "/mcp", auth=Depends(current_user))


def add_user(name, is_admin):
    key = secrets.token_urlsafe(32)
    with Session(engine) as session, session.begin():
        session.add(User(name=name, is_admin=is_admin, key_digest=digest(key)))
    return key


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["add-user", name] | ["add-admin", name]:
            print(add_user(name, sys.argv[1] == "add-admin"))
        case _:
            sys.exit("Create an account and print its API key: add-user NAME, or add-admin NAME")
