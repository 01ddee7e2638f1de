"""The `mcp-asgi` command."""

import sys

_EXTRA = ("click", "rich", "uvicorn", "mcp", "mcp_types", "httpx2")


def main() -> None:
    try:
        from mcp_asgi.cli.commands import cli

        cli(prog_name="mcp-asgi")
    except ModuleNotFoundError as error:
        if (package := (error.name or "").partition(".")[0]) not in _EXTRA:
            raise
        sys.exit(f"This command needs {package}. Install it with: pip install 'mcp-asgi[cli]'")
