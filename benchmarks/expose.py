"""What `expose` costs at start-up and in a call: `python -m benchmarks.expose [HOST...]`.

Each host runs in a process of its own. Its WSGI or ASGI app is called with ready-made bytes, so
all the CPU time is the server's.
"""

import asyncio
import base64
import io
import json
import os
import statistics
import subprocess
import sys
import time

from pydantic import create_model

from mcp_asgi import Server

RESOURCES = 100  # Of five routes each.
FIELDS = ("name", "email", "city", "street", "status", "note")
ROWS = [{field: f"{field} of row {n}" for field in FIELDS} for n in range(200)]
ROUNDS, ROUND_SECONDS = 9, 0.05
urlpatterns = []


def set_up_django(**settings):
    import django
    from django.conf import settings as django_settings

    names = ("sessions.middleware.Session", "auth.middleware.Authentication")
    django_settings.configure(
        SECRET_KEY="benchmark",
        ALLOWED_HOSTS=["localhost"],
        ROOT_URLCONF=__name__,
        INSTALLED_APPS=["django.contrib.auth", "django.contrib.contenttypes"],
        MIDDLEWARE=[f"django.contrib.{name}Middleware" for name in names],
        DATA_UPLOAD_MAX_MEMORY_SIZE=None,
        **settings,
    )
    django.setup()


def serve_django(mcp, api, patterns):
    from mcp_asgi_django import expose, get_wsgi_application, mcp_urls

    urlpatterns.extend([*mcp_urls(mcp, "mcp", auth=None), *patterns])
    return get_wsgi_application(), lambda: expose(mcp, api)


def rest_framework(mcp, schema="rest_framework.schemas.openapi.AutoSchema"):
    set_up_django(REST_FRAMEWORK={"DEFAULT_SCHEMA_CLASS": schema})
    from rest_framework import routers, serializers, viewsets
    from rest_framework.response import Response

    class Things(viewsets.GenericViewSet):
        def list(self, request):
            rows = ROWS[: int(request.query_params["limit"])]
            return Response(self.get_serializer(rows, many=True).data)

        def create(self, request):
            return Response(len(request.FILES["file"].read()))

        def retrieve(self, request, pk): ...
        def update(self, request, pk): ...
        def destroy(self, request, pk): ...

    router = routers.SimpleRouter(trailing_slash=False)
    for n in range(RESOURCES):
        fields = {field: serializers.CharField() for field in FIELDS}
        fields["file"] = serializers.FileField(write_only=True)
        serializer = type(f"Thing{n}Serializer", (serializers.Serializer,), fields)
        viewset = type(f"Things{n}", (Things,), {"serializer_class": serializer})
        router.register(f"things{n}", viewset, f"things{n}")
    return serve_django(mcp, router, router.urls)


def spectacular(mcp):
    return rest_framework(mcp, "drf_spectacular.openapi.AutoSchema")


def ninja(mcp):
    set_up_django()
    from django.urls import path
    from ninja import File, NinjaAPI, Schema, UploadedFile

    api = NinjaAPI()
    for n in range(RESOURCES):
        model = create_model(f"Thing{n}", __base__=Schema, **dict.fromkeys(FIELDS, (str, ...)))

        def index(request, limit: int):
            return ROWS[:limit]

        def create(request, file: File[UploadedFile]):
            return len(file.read())

        def get(request, id: int): ...
        def update(request, id: int, thing: model): ...
        def delete(request, id: int): ...

        api.get(f"/things{n}", response=list[model])(index)
        api.post(f"/things{n}")(create)
        api.get(f"/things{n}/{{id}}", response=model)(get)
        api.put(f"/things{n}/{{id}}", response=model)(update)
        api.delete(f"/things{n}/{{id}}")(delete)
    return serve_django(mcp, api, [path("", api.urls)])


def smorest(mcp):
    import flask
    import flask_smorest
    from marshmallow import Schema, fields

    from mcp_asgi_flask import expose, mount

    app = flask.Flask(__name__)
    app.config.update(API_TITLE="a", API_VERSION="1", OPENAPI_VERSION="3.1.0", SECRET_KEY="a")
    api = flask_smorest.Api(app)
    page = Schema.from_dict({"limit": fields.Int()}, name="Page")
    upload = Schema.from_dict({"file": flask_smorest.fields.Upload()}, name="Upload")
    for n in range(RESOURCES):
        model = Schema.from_dict({field: fields.Str() for field in FIELDS}, name=f"Thing{n}")
        things = flask_smorest.Blueprint(f"things{n}", __name__, url_prefix=f"/things{n}")

        @things.get("")
        @things.arguments(page, location="query")
        @things.response(200, model(many=True))
        def index(query):
            return ROWS[: query["limit"]]

        @things.post("")
        @things.arguments(upload, location="files")
        @things.response(200)
        def create(files):
            return len(files["file"].read())

        def get(id): ...
        def update(thing, id): ...
        def delete(id): ...

        things.get("/<int:id>")(things.response(200, model)(get))
        things.put("/<int:id>")(things.arguments(model)(update))
        things.delete("/<int:id>")(things.response(204)(delete))
        api.register_blueprint(things)
    mount(app, mcp, "/mcp", auth=None)
    return app, lambda: expose(app, mcp, api)


def fastapi(mcp):
    from fastapi import APIRouter, FastAPI, UploadFile

    from mcp_asgi_starlette import expose, mount

    app, api = FastAPI(), APIRouter()
    mount(app, mcp, "/mcp", auth=None)
    for n in range(RESOURCES):
        model = create_model(f"Thing{n}", **dict.fromkeys(FIELDS, (str, ...)))

        async def index(limit: int):
            return ROWS[:limit]

        async def create(file: UploadFile):
            return len(await file.read())

        async def get(id: int): ...
        async def update(id: int, thing: model): ...
        async def delete(id: int): ...

        things = APIRouter(prefix=f"/things{n}")
        things.get("", response_model=list[model])(index)
        things.post("")(create)
        things.get("/{id}", response_model=model)(get)
        things.put("/{id}", response_model=model)(update)
        things.delete("/{id}")(delete)
        api.include_router(things)
    app.include_router(api)
    return app, lambda: expose(app, mcp, api)


HOSTS = {each.__name__: each for each in (rest_framework, spectacular, ninja, smorest, fastapi)}


async def call_wsgi(app, method, target, headers, body):
    path, _, query = target.partition("?")
    environ = {f"HTTP_{name.upper().replace('-', '_')}": it for name, it in headers.items()}
    environ |= {"REQUEST_METHOD": method, "PATH_INFO": path, "QUERY_STRING": query}
    environ |= {"CONTENT_TYPE": environ.pop("HTTP_CONTENT_TYPE", ""), "SCRIPT_NAME": ""}
    environ |= {"CONTENT_LENGTH": str(len(body)), "SERVER_NAME": "localhost", "SERVER_PORT": "80"}
    environ |= {"wsgi.input": io.BytesIO(body), "wsgi.url_scheme": "http"}
    response = app(environ, lambda status, headers, error=None: None)
    data = b"".join(response)
    getattr(response, "close", bool)()
    return data


async def call_asgi(app, method, target, headers, body):
    path, _, query = target.partition("?")
    headers = headers | {"host": "localhost", "content-length": str(len(body))}
    scope = {"type": "http", "method": method, "path": path, "query_string": query.encode()}
    scope["headers"] = [(name.encode(), value.encode()) for name, value in headers.items()]
    messages, chunks = asyncio.Queue(), []
    messages.put_nowait({"type": "http.request", "body": body})

    async def send(message):
        chunks.append(message.get("body", b""))

    await app(scope, messages.get, send)
    return b"".join(chunks)


def tool_request(name, **arguments):
    version, key = "2026-07-28", "io.modelcontextprotocol/"
    meta = {f"{key}protocolVersion": version, f"{key}clientCapabilities": {}}
    params = {"name": name, "arguments": arguments, "_meta": meta}
    message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    headers = {"mcp-protocol-version": version, "mcp-method": "tools/call", "mcp-name": name}
    headers |= {"content-type": "application/json", "accept": "application/json, text/event-stream"}
    return "POST", "/mcp", headers, json.dumps(message).encode()


def cases():
    """Yield a label, the direct request, the tool's, and the answer that both must give."""
    for limit in (1, 20, 200):
        direct = ("GET", f"/things50?limit={limit}", {}, b"")
        yield f"{limit} rows", direct, tool_request("things50_list", limit=limit), ROWS[:limit]
    data = os.urandom(1_000_000)
    head = b'--edge\r\nContent-Disposition: form-data; name="file"; filename="a.bin"\r\n\r\n'
    headers = {"content-type": "multipart/form-data; boundary=edge"}
    direct = ("POST", "/things50", headers, head + data + b"\r\n--edge--\r\n")
    file = {"name": "a.bin", "base64": base64.b64encode(data).decode()}
    yield "1 MB upload", direct, tool_request("things50_create", file=file), len(data)


async def microseconds(call, app, request):
    start, count = time.process_time(), 0
    while (spent := time.process_time() - start) < ROUND_SECONDS:
        await call(app, *request)
        count += 1
    return spent / count * 1e6


def measure(host):
    app, expose = HOSTS[host](Server("benchmark"))
    start = time.process_time()
    expose()
    print(f"{host}: {RESOURCES * 5} routes in {time.process_time() - start:.2f} s")
    run, call = (asyncio.Runner().run, call_asgi) if host == "fastapi" else (step, call_wsgi)
    for label, direct, tool, expected in cases():
        assert json.loads(run(call(app, *direct))) == expected
        result = json.loads(run(call(app, *tool)))["result"]
        assert result.get("structuredContent") == {"result": expected}, result
        rounds = [
            [run(microseconds(call, app, it)) for it in (direct, tool)] for _ in range(ROUNDS)
        ]
        plain, exposed = map(statistics.median, zip(*rounds, strict=True))
        times = f"direct {plain:6.0f} µs   as a tool {exposed:6.0f} µs"
        print(f"  {label:<12} {times}   {exposed / plain:.1f} times", flush=True)


def step(coroutine):
    """Run a coroutine that never waits. A WSGI app must not find itself on an event loop."""
    try:
        coroutine.send(None)
    except StopIteration as stop:
        return stop.value


if __name__ == "__main__":
    if len(hosts := sys.argv[1:] or HOSTS) == 1:
        measure(*hosts)
    else:
        for each in hosts:
            subprocess.run([sys.executable, "-m", "benchmarks.expose", each], check=True)
