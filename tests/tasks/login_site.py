"""The sites of tests/login, with task forms of the tools that use each host's own auth."""

from mcp_asgi import Context
from mcp_asgi.host import state_of
from tests.login.sites import FOLDER, app, mcp

__all__ = ["app"]

for name, tool in list(state_of(mcp).catalog.items["tools"].items()):
    if name in ("whoami", "app_user") and hasattr(tool, "signature"):
        mcp.tool(tool.signature.function, name=f"{name}_later", task=True, read_only=True)


@mcp.tool(task=True, rerun=True)
def pause(ctx: Context) -> str:
    ctx.elicit("Go on?")
    (FOLDER / "went-on").touch()
    return "Went on."
