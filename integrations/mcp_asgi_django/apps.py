from django.apps import AppConfig


class McpConfig(AppConfig):
    name = "mcp_asgi_django"
    verbose_name = "MCP"
