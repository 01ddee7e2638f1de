import time

from django.contrib.auth.decorators import login_required, user_passes_test
from django.contrib.auth.models import Group, User
from django.db import transaction

from mcp_asgi import ToolError
from mcp_asgi_django import mcp_urls
from tests.tasks import tools

mcp = tools.make_server(user_passes_test(lambda user: not tools.is_set("locked")), store=None)


@mcp.tool(task=True)
def whoami(request) -> str:
    return f"{request.user.username} at {request.tenant}"


@mcp.tool(task=True)
def add_group(name: str, fail: bool = False, seconds: float = 0) -> str:
    Group.objects.create(name=name)
    time.sleep(seconds)
    if fail:
        raise ToolError("Undone.")
    return name


@mcp.tool(task=True)
@transaction.non_atomic_requests
def outside() -> str:
    """It uses no database, and so outlasts a connection that breaks."""
    tools.note("start", "outside")
    while not tools.is_set("go"):
        time.sleep(0.02)
    return "Done outside"


@mcp.tool
def groups() -> list[str]:
    return list(Group.objects.values_list("name", flat=True))


by_token = tools.oauth(lambda name: User.objects.get(username=name))
urlpatterns = mcp_urls(mcp, auth=by_token if tools.LOGIN == "oauth" else login_required)
