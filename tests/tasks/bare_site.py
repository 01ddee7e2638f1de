from mcp_asgi import Request, asgi_app
from tests.tasks import tools, users

mcp = tools.make_server(lambda request: not tools.is_set("locked"), load_user=users.load_user)


@mcp.tool(task=True)
async def whoami(request: Request) -> str:
    return f"{request.user.id} at {request.headers['host'].partition('.')[0]}"


def own_login(request):
    return users.user_of(request.headers.get("X-Key"))


app = asgi_app(mcp, auth=tools.oauth(users.load_user) if tools.LOGIN == "oauth" else own_login)
