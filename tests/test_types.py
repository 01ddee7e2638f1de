"""A user's type checker catches mistakes in calls to us, and accepts what the manual shows."""

import re
import subprocess
import sys
from dataclasses import dataclass

from mcp_asgi import Context, Server
from mcp_asgi.testing import Client
from tests.harness.processes import ROOT

PROGRAM = """
from typing import assert_type

from django.contrib.auth.decorators import login_required
from fastapi import Depends, FastAPI
from fastmcp import FastMCP
from flask import Flask
from mcp import StdioServerParameters
from mcp.server import MCPServer

import mcp_asgi_django
import mcp_asgi_flask
import mcp_asgi_starlette
from mcp_asgi import Context, Server, asgi_app, serve_stdio, wsgi_app
from mcp_asgi.oauth import JwtVerifier, OAuth
from mcp_asgi.testing import Client
from mcp_asgi_django import mcp_urls

mcp, other = Server("a"), Server("b")
oauth = OAuth("https://a.example/mcp", JwtVerifier("https://login.example"))

asgi_app(mcp, "/mcp", auth=None)
asgi_app(MCPServer("sdk"), auth=lambda request: "ada", rate_limit="1/second")
wsgi_app(FastMCP("fast"), auth=oauth)
mcp_urls(mcp, "mcp", auth=[oauth, login_required])
mcp_asgi_starlette.mount(FastAPI(), mcp, auth=Depends(lambda: None))
Client(Flask("a").test_client())
mcp.include(other, "x", guards=[login_required])
mcp.include("https://b.example/mcp", "x", timeout=3, headers={"a": "b"})
mcp.include(["npx", "server"], "x", env={"a": "b"})
mcp.include(StdioServerParameters(command="server"), "x")

asgi_app(mcp, "/mcp", auth=42)  # wrong
asgi_app(mcp, "/mcp")  # wrong
asgi_app("/mcp", auth=None)  # wrong
wsgi_app(mcp, auth=None, rate_limt="1/second")  # wrong
mcp_urls(mcp, "mcp", auth="login_required")  # wrong
mcp_asgi_flask.mount(Flask("a"), Flask("a"), auth=None)  # wrong
mcp_asgi_starlette.mount(FastAPI(), mcp, auth=True)  # wrong
serve_stdio("shop")  # wrong
mcp.include(other, "x", timout=3)  # wrong
mcp.include(42)  # wrong
Client(42)  # wrong
mcp.tool(guards=["staff"])  # wrong
mcp.hub  # wrong
mcp.watchdog  # wrong
mcp.unchecked  # wrong


class User:
    name: str


def view() -> str:
    return ""


mcp_asgi_django.expose(mcp, view, User, "name", body=list[User], fixed={"a": 1})
mcp_asgi_flask.expose(Flask("a"), mcp, view, body=User | None, query=User)
mcp_asgi_django.expose(mcp, [view])  # wrong
mcp_asgi_django.expose(mcp, view, method="GET")  # wrong
mcp_asgi_flask.expose(Flask("a"), mcp, view, body=User())  # wrong
mcp_asgi_starlette.expose(FastAPI(), mcp, 42)  # wrong
OAuth("u", JwtVerifier("u"), act_as=lambda user: {"X-Key": "a"})
OAuth("u", JwtVerifier("u"), act_as={"X-Key": "a"})  # wrong


@mcp.tool
def typed(ctx: Context[User]) -> str:
    assert_type(ctx.user, User)
    ctx.user.nmae  # wrong
    return ctx.user.name


@mcp.tool
def untyped(ctx: Context) -> None:
    ctx.user.anything
"""


def test_mypy_finds_exactly_the_mistakes(tmp_path):
    (program := tmp_path / "program.py").write_text(PROGRAM)
    # From the repository's root, so that it shares the settings and the cache of `make lint`.
    command = [sys.executable, "-m", "mypy", "--strict", program]
    report = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    found = {int(line) for line in re.findall(r"program\.py:(\d+): error", report)}
    wrong = {n for n, line in enumerate(PROGRAM.split("\n"), 1) if line.endswith("# wrong")}
    assert found == wrong, report


def test_a_context_with_the_users_type_is_still_injected():
    @dataclass
    class User:
        name: str

    mcp = Server("typed")

    @mcp.tool
    def whoami(context: Context[User], optional: Context[User] | None = None) -> str:
        return context.user.name + optional.user.name

    assert Client(mcp, user=User("ada")).call("whoami").value == "adaada"
