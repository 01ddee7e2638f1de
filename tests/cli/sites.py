"""What the commands are pointed at: an open endpoint, one with a key, and one with OAuth."""

import json
import os

from mcp_asgi import Context, asgi_app, wsgi_app
from mcp_asgi.oauth import OAuth, TokenVerifier
from tests.stdio.app import build

ORIGIN = os.environ.get("SITE_ORIGIN", "http://127.0.0.1")
ISSUER = ORIGIN + "/issuer"

mcp = build()


@mcp.tool
def dump(size: int, ctx: Context) -> str:
    ctx.progress(1)
    return "x" * size


@mcp.middleware
def report(ctx):
    print("served", ctx.method, flush=True)
    yield


def key(request):
    return "ann" if request.headers.get("authorization") == "Bearer key" else None


class Nobody(TokenVerifier):
    def verify(self, token, resource):
        return None


async def rest(scope, receive, send):
    if scope["type"] != "http":
        return
    found = scope["path"] == "/.well-known/oauth-authorization-server/issuer"
    body = {"issuer": ISSUER, "code_challenge_methods_supported": ["S256"]} if found else {}
    await send({"type": "http.response.start", "status": 200 if found else 404})
    await send({"type": "http.response.body", "body": json.dumps(body).encode()})


app = asgi_app(
    mcp,
    "/oauth",
    auth=OAuth(ORIGIN + "/oauth", Nobody(ISSUER), user=lambda token: None),
    fallback=rest,
)
app = asgi_app(mcp, "/keyed", auth=key, fallback=app)
app = asgi_app(mcp, "/mcp", auth=None, fallback=app)
wsgi = wsgi_app(mcp, auth=None)
