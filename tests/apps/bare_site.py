"""`asgi_app` and `wsgi_app`, each wrapped around the next as middleware."""

from mcp_asgi import asgi_app, wsgi_app
from tests.apps.common import MOUNTS, add_guarded, local, mcp


def login(request):
    return request.cookies.get("user")


async def admin(request):
    return login(request) == "alice" and "alice"


def page(path):
    cookie = f"user={path.removeprefix('/login/')}; Path=/"
    return [("set-cookie", cookie)] if path.startswith("/login/") else []


def wsgi(environ, start_response):
    start_response("200 OK", page(environ["PATH_INFO"]))
    return [b"page"]


async def asgi(scope, receive, send):
    if scope["type"] == "http":
        headers = [(name.encode(), value.encode()) for name, value in page(scope["path"])]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        await send({"type": "http.response.body", "body": b"page"})


add_guarded("login", login)
add_guarded("admin", admin)
mounts = [(path, server, login if auth else None, extra) for path, server, auth, extra in MOUNTS]
mounts += [
    ("/t/{tenant}/mcp", mcp, login, {}),
    ("/nested/mcp", mcp, None, {}),
    ("/guarded/login", mcp, login, {}),
    ("/guarded/admin", mcp, [login, admin], {}),
]
for path, server, auth, options in mounts:
    asgi = asgi_app(server, path, auth=auth, fallback=asgi, **options)
    wsgi = wsgi_app(server, path, auth=auth, fallback=wsgi, **options)


def tagged_wsgi(environ, start_response):
    local.tag = environ.get("HTTP_X_TAG")
    try:
        return wsgi(environ, start_response)
    finally:
        del local.tag
