from django import test
from django.contrib.auth.models import User

from mcp_asgi.testing import Client


class Agent:
    """A user's MCP client. No result of it may ever hold a marked value or a password's hash."""

    def __init__(self, user, path="/mcp", **options):
        self.browser = test.Client(enforce_csrf_checks=True)
        self.browser.force_login(User.objects.get(username=str(user)))
        self.client = Client(self.browser, path, **options)

    def call(self, tool, model=None, **arguments):
        if model is not None:
            arguments["model"] = model if "." in model else f"desk.{model}"
        result = self.client.call(f"admin_{tool}", **arguments)
        seen = str([result.raw, result.questions])
        assert "HIDDEN" not in seen and "md5$" not in seen, seen
        return result

    def __call__(self, *args, **arguments):
        return self.call(*args, **arguments).value

    def error(self, *args, **arguments):
        result = self.call(*args, **arguments)
        assert result.is_error, result.text
        return result.text

    def ids(self, model, **arguments):
        return [row["id"] for row in self("search", model, **arguments)["rows"]]
