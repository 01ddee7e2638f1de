"""django-mcpz, with arguments and results typed as it recommends: msgspec structs."""

from typing import Literal

from django.http import HttpResponse
from django_mcpz.server import MCPServer, public
from django_mcpz.tokens import sha256_hex
from msgspec import Struct

from benchmarks.apps import offer


class Numbers(Struct):
    a: int
    b: int


class Search(Numbers):
    query: str = ""
    order: Literal["up", "down"] = "up"


class Sum(Struct):
    result: int


def add(request, numbers):
    return Sum(numbers.a + numbers.b)


def logged_in(request):
    return None if request.user.is_authenticated else HttpResponse(status=401)


def _token_auth(user):
    from django_mcpz.bearer_tokens.auth import token_auth
    from django_mcpz.bearer_tokens.models import Token

    Token.objects.create(name="bench", user=user, digest=sha256_hex(offer.TOKEN))
    return token_auth


def app(setup, host):
    auth = logged_in if setup["guarded"] else public
    if setup["tokens"]:
        auth = _token_auth(host.create_user())
    mcp = MCPServer(name="bench", version="0", auth=auth)
    for name, function, role in offer.tools(setup["tools"]):
        options = {"name": name, "description": function.__doc__, "permission": role}
        mcp.tool(input_schema=Search, output_schema=Sum, **options)(add)
    if not setup["tools"]:
        mcp.tool(description=offer.add.__doc__, input_schema=Numbers, output_schema=Sum)(add)
    return host.route(mcp)
