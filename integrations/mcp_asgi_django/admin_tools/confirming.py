"""Show the user what will happen, and go on only with their consent to exactly that."""

from dataclasses import dataclass
from typing import Any

from django.utils.crypto import salted_hmac

from mcp_asgi import Ask, Confirm, Context, ToolError
from mcp_asgi.host import Json, issue_confirmation, run_blocking, use_confirmation
from mcp_asgi_django.admin_tools.access import SiteAccess
from mcp_asgi_django.admin_tools.rows import references, shortened

_NAMED_ROWS = 20


@dataclass
class Consent:
    ctx: Context
    confirmation: str | None

    def pending(self, preview: str, *details: Any) -> Json | None:
        """Return None once the user has agreed, or else the result that asks them to.

        `details` is all that the preview stands for without spelling it out.
        """
        # The client sees this digest, so it has a key: the details may name hidden rows.
        text = repr([preview, details])
        subject = salted_hmac("mcp-asgi.admin", text, algorithm="sha256").hexdigest()[:32]
        if self.ctx.can_ask(Ask(preview)):
            if not self.ctx.elicit(preview, Confirm, key=subject):
                raise ToolError("The user said no. Nothing was done.")
            return None
        if self.confirmation:
            run_blocking(use_confirmation(self.ctx, subject, self.confirmation))
            return None
        return {
            "done": False,
            "preview": preview,
            "confirmation": run_blocking(issue_confirmation(self.ctx, subject)),
            "next": "Show the user this preview. If they agree, call again with this confirmation.",
        }


def row_names(site: SiteAccess, rows: list[Any], total: int) -> str:
    """Each on one line and in quotes, so that a label cannot pass for the preview's own words."""
    named = references(site, rows[:_NAMED_ROWS])
    names = [f"{shortened(each['label'])!r} (id {each['id']!r})" for each in named]
    return ", ".join(names + ([f"and {total - len(names)} more"] if total > len(names) else []))
