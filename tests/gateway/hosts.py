"""A server object and a command, on the hosts that `django_site` does not cover."""

from fastapi import FastAPI
from flask import Flask

import mcp_asgi_flask
import mcp_asgi_starlette
from mcp_asgi.gateway import current_request
from tests.gateway.support import SDK_COMMAND, crude, including
from tests.gateway.upstreams import sdk_server

upstream = sdk_server()
upstream.add_tool(lambda: current_request().headers["x-name"], name="name")
mcp = including(upstream)
mcp.include(crude("lingers"), "crude", max_sessions=1)
mcp.include(SDK_COMMAND, "sdk", wait=60)
mcp.include(["./absent"], "absent")

flask, fastapi = Flask(__name__), FastAPI()
mcp_asgi_flask.mount(flask, mcp, "/mcp", auth=None)
mcp_asgi_starlette.mount(fastapi, mcp, "/mcp", auth=None)
