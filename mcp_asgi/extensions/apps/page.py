"""Turn a file or a template into the contents of a `ui://` resource."""

import json
import os
import re
from functools import cache
from pathlib import Path

from mcp_asgi.extensions.ui import Ui
from mcp_asgi.handlers.context import Context
from mcp_asgi.protocol.content import Contents

MIME_TYPE = "text/html;profile=mcp-app"

# The sandbox loads no script by default, so this tag is replaced by the script itself.
_SCRIPT_TAG = re.compile(r"""<script\s+src=(["']?)mcp-app\.js\1\s*>\s*</script>""")


class Page:
    def __init__(self, ui: Ui, uri: str, prefix: str) -> None:
        """`prefix` is what `include` has put before the names of the tools that the page calls."""
        self._ui, self._uri, self._prefix = ui, uri, prefix

    def read(self, ctx: Context) -> Contents:
        html = _SCRIPT_TAG.sub(self._script, self._html(ctx), count=1)
        return Contents(self._uri, html, mime_type=MIME_TYPE, meta={"ui": self._ui.settings()})

    def _html(self, ctx: Context) -> str:
        page = self._ui.page
        if isinstance(page, os.PathLike):
            return Path(page).read_text("utf-8")
        try:
            return ctx._call.caller.render_template(page)
        except Exception as error:
            error.add_note(
                f"ui={page!r} names no file beside the tool's module, so it is taken as a template."
            )
            raise

    def _script(self, tag: re.Match[str]) -> str:
        prefix = json.dumps(self._prefix).replace("<", r"\u003c")
        return f"<script>\n{_client()}mcp.prefix = {prefix};\n</script>"


@cache
def _client() -> str:
    return Path(__file__).with_name("mcp-app.js").read_text("utf-8")
