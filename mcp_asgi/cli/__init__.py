"""The `mcp-asgi` command."""

import sys


def main() -> None:
    try:
        from mcp_asgi.cli.commands import cli

        cli(prog_name="mcp-asgi")
    except ModuleNotFoundError as error:
        # Each command imports what it needs, so that `stdio` starts quickly.
        if (error.name or "").partition(".")[0] not in ("click", "rich", "uvicorn", "mcp"):
            raise
        sys.exit(f"This command needs {error.name}. Install it with: pip install 'mcp-asgi[cli]'")
