from django.contrib.auth import login
from django.contrib.auth.decorators import (
    login_not_required,
    login_required,
    permission_required,
    user_passes_test,
)
from django.contrib.auth.models import Group, User
from django.core.exceptions import PermissionDenied
from django.db import connection, transaction
from django.http import Http404, HttpRequest, HttpResponse, StreamingHttpResponse
from django.urls import include, path, reverse
from django.utils import translation
from django.utils.translation import gettext, gettext_lazy
from django.views.decorators.csrf import csrf_exempt
from pydantic import BaseModel
from rest_framework.authentication import BaseAuthentication, SessionAuthentication
from rest_framework.permissions import IsAdminUser, IsAuthenticated
from rest_framework.throttling import UserRateThrottle

from mcp_asgi import Context, Server, ToolError, ToolResult
from mcp_asgi_django import mcp_urls
from tests.apps.common import MOUNTS, add_guarded, add_session_tools, mcp, note


@login_not_required
@transaction.non_atomic_requests
def log_in(request, name):
    boss = name == "alice"
    defaults = {"is_superuser": boss, "is_staff": boss, "password": "secret"}
    login(request, User.objects.get_or_create(username=name, defaults=defaults)[0])
    return HttpResponse("page")


class KeyAuthentication(BaseAuthentication):
    def authenticate(self, request):
        user = User.objects.filter(username=request.headers.get("X-Key")).first()
        return user and (user, None)

    def authenticate_header(self, request):
        return "Key"


class Twice(UserRateThrottle):
    rate = "2/hour"


class Public(BaseModel):
    username: str


class Label(BaseModel):
    text: str


@mcp.tool
def write(text: str, ctx: Context, fail: bool = False) -> int:
    Group.objects.create(name=text)
    try:
        ctx.progress(1)
    except BaseException:
        note(f"{text} unwound")
        raise
    if fail:
        raise ToolError("Failed.")
    return count(text)


@mcp.tool
async def write_async(text: str, ctx: Context, fail: bool = False) -> int:
    await Group.objects.acreate(name=text)
    ctx.progress(1)
    if fail:
        raise RuntimeError
    return await Group.objects.filter(name=text).acount()


@mcp.tool(rerun=True)
def write_then(text: str, what: str, ctx: Context):
    Group.objects.create(name=text)
    if what == "query":
        connection.cursor().execute("SELECT * FROM nowhere")
    if what == "ask":
        return ctx.elicit("Sure?").yes
    return ToolResult("No.", is_error=True) if what == "error" else object()


@mcp.tool
@transaction.non_atomic_requests
def database_tenant(ctx: Context) -> str:
    ctx.progress(1)
    return (
        connection.cursor().execute("SELECT current_setting('app.tenant', true)").fetchone()[0]
        or ""
    )


@mcp.tool
def connection_tenant(ctx: Context) -> str:
    ctx.progress(1)
    return getattr(connection, "tenant", "nobody")


@mcp.tool
def count(text: str) -> int:
    return Group.objects.filter(name=text).count()


@mcp.tool
async def globals_async(request: HttpRequest, ctx: Context) -> list:
    ctx.progress(1)
    return [str(gettext_lazy("Yes")), request.user.username, (await request.auser()).username]


@mcp.tool
def row(request) -> Public:
    return request.user


@mcp.tool
async def rows(request) -> list[Public]:
    return User.objects.filter(pk=request.user.pk)


class Named(BaseModel):
    name: str


class Member(Public):
    groups: list[Named]


@mcp.tool
def join(request, name: str) -> Member:
    group = Group(name=name)
    group.full_clean()
    group.save()
    request.user.groups.add(group)
    return request.user


@mcp.tool
def row_undeclared(request):
    return {"rows": User.objects.filter(pk=request.user.pk)}


@mcp.tool
def values(request):
    return User.objects.filter(pk=request.user.pk).values("username")


@mcp.tool(description=gettext_lazy("Yes"))
def lazy() -> list[Label]:
    return [{"text": gettext_lazy("Yes")}]


@mcp.tool
def lazy_untyped(nested: bool):
    return {"text": gettext_lazy("Yes")} if nested else gettext_lazy("Yes")


@mcp.tool
def refuse(status: int):
    raise {403: PermissionDenied, 404: Http404}[status]("Not today.")


mcp.tool(lambda: reverse("t_tenant_mcp", args=["acme"]), name="reverse")

GUARDS = {
    "login": login_required,
    "admin": permission_required("auth.add_group"),
    "raising": permission_required("auth.add_group", raise_exception=True),
    "test": user_passes_test(lambda user: user.is_staff),
}
speaking = Server("speaking")
mcp.include(speaking)


@speaking.middleware
async def in_french(ctx):
    with translation.override("fr"):
        yield


@speaking.tool
def yes() -> str:
    return str(gettext_lazy("Yes"))


@speaking.tool
async def yes_async() -> str:
    return yes()


add_session_tools(lambda ctx: ctx.request.session)
add_guarded("drf", IsAdminUser)
urlpatterns = [
    path("lazy", csrf_exempt(lambda request: StreamingHttpResponse(map(gettext, ["Yes"])))),
    path("login/<name>", log_in),
    path("page", login_not_required(lambda request: HttpResponse("page"))),
    path("nested/", include((mcp_urls(mcp, "mcp", auth=None), "nested"))),
    *mcp_urls(mcp, "t/<slug:tenant>/mcp", auth=login_required),
    *mcp_urls(mcp, "private/mcp", auth=None, allowed_origins=["https://app.example"]),
    *mcp_urls(mcp, "guarded/drf", auth=[SessionAuthentication, IsAdminUser & IsAuthenticated]),
    *mcp_urls(mcp, "key", auth=[KeyAuthentication, login_required]),
    *mcp_urls(mcp, "throttled", auth=[KeyAuthentication, Twice]),
]
for name, guard in GUARDS.items():
    add_guarded(name, guard, guard)
    urlpatterns += mcp_urls(mcp, f"guarded/{name}", auth=guard)
for route, server, auth, options in MOUNTS:
    urlpatterns += mcp_urls(server, route, auth=login_required if auth else None, **options)
