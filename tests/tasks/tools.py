"""The task tools that every host serves. Each run leaves a line in a file, for tests to count."""

import asyncio
import os
import time
from pathlib import Path
from typing import Annotated

from mcp_asgi import Ask, Confirm, Context, McpError, Server, ToolError
from mcp_asgi.extensions.tasks import CeleryTasks, ThreadTasks
from mcp_asgi.host import timers
from mcp_asgi.oauth import OAuth, Token, TokenVerifier

FOLDER = Path(os.environ["TASKS_FOLDER"])
LOGIN = os.environ.get("TASKS_LOGIN", "own")
timers.task_lease = float(os.environ.get("TASKS_LEASE", timers.task_lease))
celery = None


def backend(**options):
    global celery
    options |= {"wait": float(os.environ.get("TASKS_WAIT", 20)), "max_open": 250}
    name = os.environ.get("TASKS_BACKEND", "threads")
    if name == "celery":
        from celery import Celery

        celery = Celery("site", broker=os.environ["TASKS_BROKER"])
        return CeleryTasks(celery, **options)
    if name == "django":
        from mcp_asgi_django import DjangoTasks

        return DjangoTasks(**options)
    return ThreadTasks(int(os.environ.get("TASKS_THREADS", 4)), **options)


def note(event, label):
    with (FOLDER / "runs").open("a") as runs:
        runs.write(f"{event} {label}\n")


def is_set(flag):
    return (FOLDER / flag).exists()


class Verifier(TokenVerifier):
    """A token is "secret.<user>.<client>.<scope>", and the scope "look" makes it read-only."""

    def verify(self, token, resource):
        _, name, client, scope = token.split(".")
        return Token(
            subject=f"issuer|{name}",
            audience="https://site.example/mcp",
            client_id=client,
            scopes=scope,
            read_only=scope == "look",
            claims={"name": name, "row": Path(token)},
        )


def oauth(find_user, **options):
    def user(token):
        return find_user(token.claims["name"])

    verifier = Verifier("https://issuer.example")
    return OAuth("https://site.example/mcp", verifier, user=user, **options)


def make_server(guard, store=f"sqlite:///{FOLDER}/store.sqlite3", **options):
    """`guard` refuses while the flag "locked" is set."""
    mcp = Server("tasks", store=store, tasks=backend(**options), secret="tasks")

    @mcp.tool(task=True)
    def work(ctx: Context, label: str = "", seconds: float = 0, until: str = "") -> str:
        note("start", label)
        time.sleep(seconds)
        while until and not is_set(until):
            ctx.progress(1, 2, "Halfway")
            time.sleep(0.02)
        note("end", label)
        return f"Done {label}"

    mcp.tool(work, name="repeatable", task=True, idempotent=True)
    mcp.tool(work, name="guarded", task=True, guards=[guard])
    mcp.tool(work, name="scoped", task=True, scopes=["write"])
    mcp.tool(work, name="required", task="required")
    mcp.tool(work, name="brief", task=True, timeout=0.1)

    @mcp.tool(task=True)
    async def sleep(label: str) -> str:
        note("start", label)
        await asyncio.sleep(60)
        return "Slept"

    @mcp.tool(task=True, read_only=True)
    def access(ctx: Context) -> dict[str, object]:
        token = ctx.token
        return {"scopes": sorted(ctx.scopes), "client": token.client_id, "ro": token.read_only}

    @mcp.tool(task=True)
    def fail(how: str):
        raise {"tool": ToolError("No stock."), "rpc": McpError(-32050, "Odd.")}.get(
            how, RuntimeError("a secret")
        )

    @mcp.tool(task=True, rerun=True)
    def interview(ctx: Context, sure: Annotated[Confirm, Ask("Start?")]) -> str:
        first, last = ctx.ask(Ask("First?", str, key="name"), Ask("Last?", str))
        nickname = ctx.elicit("Nickname?", str, key="name")
        return f"{sure.yes} {first} {last} {nickname}"

    return mcp
