"""mypy accepts right calls of `expose` and `OAuth`, and refuses wrong ones."""

import os
import subprocess
import sys

import pytest

from tests.harness.processes import ROOT

# With --strict, mypy also reports each `ignore` that is not needed.
PROGRAM = """
from flask import Flask
from starlette.applications import Starlette
import mcp_asgi_django, mcp_asgi_flask, mcp_asgi_starlette
from mcp_asgi import Server
from mcp_asgi.oauth import JwtVerifier, OAuth

class Note: ...
def view() -> str: return ""

mcp, verifier = Server("a"), JwtVerifier("https://a.example")
mcp_asgi_django.expose(mcp, view, Note, "name", body=list[Note], fixed={"a": 1})
mcp_asgi_flask.expose(Flask("a"), mcp, view, body=Note | None, query=Note)
mcp_asgi_django.expose(mcp, [view])  # type: ignore[arg-type]
mcp_asgi_django.expose(mcp, view, method="GET")  # type: ignore[call-arg]
mcp_asgi_flask.expose(Flask("a"), mcp, view, body=Note())  # type: ignore[arg-type]
mcp_asgi_starlette.expose(Starlette(), mcp, 42)  # type: ignore[arg-type]
OAuth("u", verifier, act_as=lambda user: {"X-Key": "a"})
OAuth("u", verifier, act_as={"X-Key": "a"})  # type: ignore[arg-type]
"""


def test_mistakes_are_caught():
    pytest.importorskip("mypy")
    command = [
        sys.executable,
        "-m",
        "mypy",
        "--config-file=",
        "--strict",
        "--follow-imports=silent",
    ]
    env = os.environ | {"MYPYPATH": str(ROOT / "integrations")}
    done = subprocess.run(
        [*command, "-c", PROGRAM], cwd=ROOT, env=env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
